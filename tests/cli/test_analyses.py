import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

FIT = "fit penguins.csv --exclude year --covariance tied --effort 0.1"


def test_merged_clusters_reach_predict(cli):
    merged = json.loads(cli(f"{FIT} -k 5 --merge auto --json -o merged.json").out)["merged"]
    assert merged["suggested"] == len(merged["groups"]) == 3
    cli("predict merged.json penguins.csv --probabilities -o out.csv")
    out = pd.read_csv("out.csv")
    shares = np.column_stack([sum(out[f"probability_{j}"] for j in group) for group in merged["groups"]])
    np.testing.assert_allclose(out.merged_probability, shares.max(axis=1), rtol=1e-5)
    assert pd.crosstab(out.species, out.merged_cluster).max(axis=1).sum() > 330
    assert "merged_clusters" in cli("show merged.json").out

    record = json.loads(Path("merged.json").read_text())
    record["fit"]["merged_clusters"] = [[0, 1], [7]]
    Path("merged.json").write_text(json.dumps(record))
    assert "each of its 5 components once" in cli("predict merged.json penguins.csv", status=1).err


@pytest.mark.parametrize("more", ["", "--labels species", "--categorical sex --transform log"])
def test_merging_and_stability_are_printed(cli, more):
    out = cli(f"{FIT} -k 3 --merge 2 --stability 2 {more}").out
    assert "3 components merged into 2 clusters" in out
    assert "Stability in 2 resamples" in out


@pytest.mark.parametrize("wrong", ["--merge 4", "--merge some", "--merge 0", "--stability 0"])
def test_mistakes(cli, wrong):
    assert wrong.split()[0] in cli(f"{FIT} -k 3 {wrong}", status=2).err


def test_the_ratio_test_is_of_the_chosen_model(cli):
    found = json.loads(cli(f"{FIT} -k 1-2 --test 19 --json").out)
    assert (found["test"]["k"], found["test"]["p_value"]) == (2, 0.05)
    assert found["test"]["loglik"] == pytest.approx(found["loglik"], abs=0.05)
    assert "test of 1 against 2 components (tied)" in cli(f"{FIT} -k 1 --test 3").out


@pytest.mark.parametrize("option", ["--tails t", "--categorical sex", "--reg 0", "--noise", "--rank 1"])
def test_the_ratio_test_refuses_other_models(cli, option):
    assert f"Leave out {option.split()[0]}." in cli(f"{FIT} -k 2 --test 9 {option}", status=1).err
