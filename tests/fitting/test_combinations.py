"""Every pair of options, and some larger sets, gives a fit that is right, or is refused as the manual says."""

import json
import pickle
import re
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from making import never_falls
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import gaussmix as gx
from gaussmix.fitting.combinations import REFUSED

RNG = np.random.default_rng(0)
N = 120
GROUP = np.arange(N) % 2
TABLE = pd.DataFrame(
    RNG.standard_t(8, size=(N, 4)) + RNG.normal(0, 1.5, (N, 1)) + 14 + 9 * GROUP[:, None],
    columns=list("abcd"),
)
TABLE.iloc[-3:] = RNG.uniform(2, 38, (3, 4))
TABLE = TABLE.mask(RNG.random(TABLE.shape) < 0.05).assign(
    kind=np.where(RNG.random(N) < 0.2 + 0.6 * GROUP, "x", "y"),
    low=lambda t: np.floor(t.d).where(np.arange(N) % 3 > 0, t.d),
    high=lambda t: np.ceil(t.d).where(np.arange(N) % 3 > 0, t.d),
    x=lambda t: RNG.normal(size=N) + t.b.fillna(18) - 9 * GROUP,
    z=RNG.normal(size=N) + GROUP,
)
OPTIONS = {
    "categorical": "kind",
    "transform": {"a": "box-cox", "d": "log"},
    "tails": "t",
    "noise": True,
    "rank": 1,
    "labels": np.where(np.arange(N) < 20, GROUP, np.nan),
    "error_cov": np.full((N, 4), 0.1),
    "intervals": {"d": ("low", "high")},
    "prior": True,
    "fixed": {"weights": [0.5, 0.5]},
    "checkpoint": "checkpoint.json",
    "sample_weight": 1.0 + np.arange(N) % 3,
    "method": "variational",
    "covariates": "z",
    "predictors": "x",
}
NARROWED = {"method": "method:variational", "transform": "transform:a power", "fixed": "fixed:weights"}


def is_refused(names):
    names = [NARROWED.get(name, name) for name in names] + list(names)
    return any((a, b) in REFUSED or (b, a) in REFUSED for a, b in combinations(names, 2))


def larger_sets(count):
    drawn = (tuple(RNG.choice(list(OPTIONS), RNG.integers(3, 9), replace=False).tolist()) for _ in range(500))
    return [names for names in drawn if not is_refused(names)][:count]


def log_terms(model, options):
    """(n, k + 1). The log of weight × density, by SciPy, from the parameters that a user can read."""
    rows, terms = TABLE[[*"abcd", "low", "high"]].to_numpy(copy=True), TABLE.assign(intercept=1)
    centres = terms[list(model.predictor_terms)].to_numpy() @ model.coefficients.mT
    weights = special.softmax(terms[list(model.covariate_terms)].to_numpy() @ model.logit.T, axis=1)
    rough = (rows[:, 4] < rows[:, 5]) & ("intervals" in options)
    rows[rough, 3], shared = np.nan, np.zeros(N)
    for name, transform in model.transforms.items():
        own = [3, 4, 5] if name == "d" else ["abcd".index(name)]
        shared += np.nan_to_num(transform.log_jacobian(rows[:, own[0]]))
        rows[:, own] = transform.forward(rows[:, own])
    terms = np.full((N, len(model) + 1), -np.inf)
    patterns = np.c_[~np.isnan(rows[:, :4]), rough]
    for pattern in np.unique(patterns, axis=0):
        members, seen, is_rough = (patterns == pattern).all(axis=1), pattern[:4], pattern[4]
        x, ends = rows[members, :4][:, seen], rows[members, 4:]
        scales = model.scales + np.eye(4) * 0.1 * ("error_cov" in options)
        for c, (mean, scale, dof) in enumerate(zip(centres, scales, model.dof, strict=True)):
            own, apart = scale[np.ix_(seen, seen)], x - mean[members][:, seen]
            terms[members, c] = np.log(weights[members, c] * (1 - model.noise_weight))
            terms[members, c] += stats.multivariate_t(None, own, dof).logpdf(apart)
            if is_rough:
                gain = np.linalg.solve(own, scale[3, seen])
                z = (ends.T - mean[members, 3] - apart @ gain) / np.sqrt(scale[3, 3] - gain @ scale[3, seen])
                terms[members, c] += np.log(np.ptp(special.ndtr(np.where(z[0] < 0, z, -z)), axis=0) + 1e-300)
        if model.noise_weight:
            box = model.gaussians.noise_box
            covered = np.ptp(ends.clip(*box[:, 3]), axis=1) / np.ptp(box[:, 3]) if is_rough else 1
            terms[members, -1] = np.log(model.noise_weight * covered / np.ptp(box, axis=0)[seen].prod())
    if model.levels:
        is_y = (TABLE.kind == "y").to_numpy(int)
        shares = np.bincount(is_y, options.get("sample_weight"))
        terms += np.log(np.vstack([model.probabilities["kind"], shares / shares.sum()]))[:, is_y].T
    return terms + shared[:, None]


def check_likelihood(fit, options):
    known = {name: options[name] for name in ("error_cov", "intervals") if name in options}
    terms = log_terms(fit.model, options)
    assert_allclose(fit.model.logpdf(TABLE, **known), special.logsumexp(terms, axis=1), rtol=1e-9)
    posterior = fit.model.posterior(TABLE, **known)
    assert_allclose(posterior, special.softmax(terms, axis=1)[:, : posterior.shape[1]], atol=1e-9)
    if "labels" in options:
        terms[:20][np.arange(3) != GROUP[:20, None]] = -np.inf
    assert_allclose(fit.loglik, (special.logsumexp(terms, axis=1) * options.get("sample_weight", 1)).sum())


def check_verbs(model):
    """One cell given the rest of its row, by every way there is."""
    inputs = [*model.covariate_terms[1:], *model.predictor_terms[1:]]
    row = TABLE[[*model.names, *inputs]].dropna().iloc[[0]]
    rest = row.drop(columns="a")
    many, one = model.conditional(list(rest)), model.condition(rest.iloc[0].to_dict())
    assert_allclose(one.logpdf(row), model.logpdf(row) - model.marginal(model.names[1:]).logpdf(rest))
    assert_allclose(many.logpdf(rest, row[["a"]]), one.logpdf(row))
    filled, std = model.impute(row.assign(a=np.nan), return_std=True)
    for mean, sd in (many.mean(rest), many.std(rest)), (filled.a, std.a):
        assert_allclose([np.ravel(mean), np.ravel(sd) ** 2], [one.mean, one.cov[0]], rtol=1e-7)
    assert_allclose(one.cdf(many.quantile(rest, [0.05, 0.7]).ravel()), [0.05, 0.7])
    ends = many.interval(rest, 0.8)[0]
    assert_allclose(one.cdf(ends[:, 1], lower=ends[:, 0]).sum(), 0.8, rtol=1e-6)
    assert_allclose(model.explain(row).a, 2 * min(below := one.cdf(row)[0], 1 - below))
    slope = model.logpdf(row.assign(a=row.a + 1e-5)) - model.logpdf(row.assign(a=row.a - 1e-5))
    assert_allclose(model.grad_logpdf(row).a, slope / 2e-5, atol=1e-6)
    assert stats.kstest(many.sample(rest.iloc[[0] * 300], seed=0).ravel(), one.cdf).pvalue > 1e-4
    model = model.condition(row[inputs].iloc[0].to_dict()) if inputs else model
    assert (
        stats.kstest(pd.DataFrame(model.sample(300, seed=0)).iloc[:, 0], model.marginal("a").cdf).pvalue
        > 1e-4
    )


@pytest.mark.parametrize("names", [*combinations(OPTIONS, 2), *larger_sets(16)], ids="+".join)
def test_options_combine_or_are_refused_by_name(names, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = {name: OPTIONS[name] for name in names}
    options["columns"] = [*"abcd"] + ["kind"] * ("categorical" in names)
    if is_refused(names):
        with pytest.raises(ValueError, match=r"(?=.*{})(?=.*{})".format(*names)):
            gx.fit(TABLE, 2, **options)
        return
    # By the variational bound, this table is one cluster and its wild rows.
    fit = gx.fit(TABLE, 2, effort=0.05, init=GROUP if "method" in names else None, **options)
    model = fit.model
    assert max(np.mean(model.predict(TABLE) == groups) for groups in (GROUP, 1 - GROUP)) > 0.85
    assert never_falls(fit.history[1:])
    check_likelihood(fit, options)
    check_verbs(model)
    fit.save("model.json")
    for copy in gx.load("model.json"), pickle.loads(pickle.dumps(fit)).model:
        assert (type(copy), copy.summary()) == (type(model), model.summary())
        assert_array_equal(copy.logpdf(TABLE), model.logpdf(TABLE))
    if "method" not in names:
        again = gx.fit(TABLE, **options | {"init": model, "max_iter": 0, "checkpoint": None})
        assert again.loglik == pytest.approx(fit.loglik, rel=1e-9)


def test_loadings_beside_held_means_are_at_a_maximum():
    rows, means = TABLE[[*"abcd"]][:-3].to_numpy(), [[14.5, 13.5, 14, 14], [23, 23, 22, 23.5]]
    fit = gx.fit(rows, 2, rank=1, fixed={"means": means}, effort=0.05, tol=1e-12)
    products = fit.model.loadings @ fit.model.loadings.mT
    for step in -0.01, 0.01:
        assert (
            gx.Mixture(fit.model.weights, means, fit.model.covs + step * products).logpdf(rows).sum()
            < fit.loglik
        )


def test_the_manual_lists_what_is_refused():
    manual = (Path(__file__).parents[2] / "docs" / "awkward-tables.md").read_text(encoding="utf-8")
    listed = {}
    for line in re.findall(r"^\| `.*", manual.partition("## Refused")[2], re.MULTILINE):
        first, *others = (":".join(filter(None, own)) for own in re.findall(r"`(\w+)`(?: \((.*?)\))?", line))
        listed |= {(first, other): line.split("|")[3].strip() for other in others}
    assert listed == REFUSED


def test_t_components_with_a_category(shared_data):
    case, table = reference(shared_data, "t_categorical", "pima_dof_4")
    columns = [*case["columns"], case["categorical"]]
    fit = gx.fit(table, 2, columns=columns, categorical=case["categorical"], tails=4, reg=0)
    assert (fit.loglik, fit.n_parameters) == (pytest.approx(case["loglik"], abs=1e-3), case["n_parameters"])
    for name in "weights", "means", "scales":
        assert_allclose(getattr(fit.model, name), case[name], rtol=5e-3)
    assert_allclose(fit.model.probabilities["diabetes"], case["probabilities"], atol=1e-3)


@pytest.mark.parametrize("k", [1, 2])
def test_logs_with_a_detection_limit(shared_data, k):
    case, table = reference(shared_data, "lognormal_censored", f"bili_censored_k{k}")
    fit = gx.fit(table, k, columns=case["columns"], intervals=case["intervals"], transform="log")
    assert (fit.loglik, fit.n_parameters) == (pytest.approx(case["loglik"], abs=1e-3), case["n_parameters"])
    for name in "weights", "means", "covs":
        assert_allclose(getattr(fit.model.gaussians, name), case[name], atol=5e-3)


def reference(shared_data, section, name):
    case = json.loads((shared_data / "related" / "references.json").read_text())[section][name]
    return case, pd.read_csv(shared_data / "related" / case["file"])
