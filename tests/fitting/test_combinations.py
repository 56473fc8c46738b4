"""Every pair of options gives a fit whose numbers agree with each other, or is refused as the manual says."""

import re
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from making import never_falls

import gaussmix as gx

RNG = np.random.default_rng(0)
GROUP = np.arange(150) % 2
TABLE = pd.DataFrame(
    RNG.normal(size=(150, 4)) + RNG.normal(size=(150, 1)) + 10 + 6 * GROUP[:, None], columns=list("abcd")
)
TABLE = TABLE.mask(RNG.random(TABLE.shape) < 0.05).assign(
    kind=np.where(RNG.random(150) < 0.2 + 0.6 * GROUP, "x", "y"),
    low=lambda t: np.floor(t.d),
    high=lambda t: np.ceil(t.d),
)
OPTIONS = {
    "categorical": "kind",
    "transform": {"a": "box-cox"},
    "labels": np.where(np.arange(150) < 20, GROUP, np.nan),
    "tails": "t",
    "noise": True,
    "rank": 1,
    "error_cov": np.full((150, 4), 0.1),
    "intervals": {"d": ("low", "high")},
    "prior": True,
    "fixed": {"weights": [0.5, 0.5]},
    "method": "variational",
    "sample_weight": 1.0 + np.arange(150) % 3,
    "checkpoint": "checkpoint.json",
}
MANUAL = (Path(__file__).parents[2] / "docs" / "options.md").read_text(encoding="utf-8")
NOT_WITH = {
    option: re.findall(r"\w+", others)
    for option, others in re.findall(r"^\| `(\w+)` \|.*\|(.*)\|$", MANUAL, re.MULTILINE)
}


@pytest.mark.parametrize("pair", list(combinations(OPTIONS, 2)), ids="+".join)
def test_a_pair_works_or_is_refused_by_name(pair, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    listed = [b in NOT_WITH.get(a, ()) for a, b in (pair, pair[::-1])]
    options = {name: OPTIONS[name] for name in pair}
    try:
        fit = gx.fit(TABLE, 2, columns=[*"abcd"] + ["kind"] * ("categorical" in pair), effort=0.05, **options)
    except ValueError as error:
        refusal = str(error)
    else:
        assert not any(listed)
        agreement = (fit.model.predict(TABLE) == GROUP).mean()
        assert max(agreement, 1 - agreement) > 0.9
        assert never_falls(fit.history[1:])
        if "labels" not in pair:
            scores = fit.model.logpdf(
                TABLE, **{name: options[name] for name in {"error_cov", "intervals"} & set(pair)}
            )
            assert fit.loglik == pytest.approx((scores * options.get("sample_weight", 1)).sum(), rel=1e-9)
        return
    assert all(name in refusal for name in pair)
    assert all(listed)
