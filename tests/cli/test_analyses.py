import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gaussmix as gx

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


@pytest.mark.parametrize(
    "option", ["--tails 5", "--categorical sex", "--transform log", "--weight-column year"]
)
def test_the_ratio_test_takes_the_fits_options(cli, option):
    found = json.loads(cli(f"{FIT} -k 1 --test 3 --json --weight-kind sampling {option}").out)
    assert found["test"]["loglik"] == pytest.approx(found["loglik"], abs=0.05)


def test_the_ratio_test_refuses_labels(cli):
    assert "Leave out --labels." in cli(f"{FIT} -k 3 --test 9 --labels species", status=1).err


def test_the_tables_for_a_paper(cli):
    line = "fit penguins.csv -k 1-2 --categorical island,sex,year --outcomes body_mass_g,year --relate sex"
    found = json.loads(cli(f"{line} --covariance diag --tables out.csv --test 3 --json --report r.html").out)
    assert found["columns"] == ["island", "bill_length_mm", "bill_depth_mm", "flipper_length_mm"]
    assert [row["p_value"] for row in found["enumeration"]] == [None, 0.25]
    assert [row["term"] for row in found["relations"]][1:] == [
        None,
        *[2007, 2008, 2009] * 2,
        "intercept",
        "sex=male",
    ]
    for name in "enumeration", "estimates", "classification", "relations":
        assert list(pd.read_csv(f"out-{name}.csv")) == list(found[name][0])
    assert "Three-step estimates" in Path("r.html").read_text("utf-8")
    assert "Fit to the tables of counts" in cli("fit penguins.csv -k 2 --categorical auto --estimates").out


def test_groups_take_the_fits_options(cli):
    found = json.loads(
        cli(f"{FIT} -k 1 --by species --transform log --weight-column year --weight-kind sampling --json").out
    )
    rows = pd.read_csv("penguins.csv").query("species == 'Gentoo'")
    expected = gx.fit(
        rows, columns=found["columns"], transform="log", sample_weight="year", weight_kind="sampling"
    )
    assert found["groups"][2]["bic"] == pytest.approx(expected.bic)
