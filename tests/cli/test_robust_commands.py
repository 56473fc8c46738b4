"""``--tails`` and ``--noise``, and the commands that read such a model."""

import json

import pandas as pd
from numpy.testing import assert_allclose

import gaussmix as gx


def test_a_model_with_both_serves_every_command(cli):
    table = pd.read_csv("penguins.csv")
    table.loc[0, "bill_depth_mm"] = -999
    table.to_csv("wild.csv", index=False)
    assert "--tails t or --noise" in cli("fit wild.csv -k 3 --exclude year").err
    found = json.loads(cli("fit wild.csv -k 3 --exclude year --tails 8 --noise -o robust.json --json").out)
    model = gx.load("robust.json")
    assert (found["dof"], found["noise_weight"]) == ([8] * 3, model.noise_weight)
    assert "degrees of freedom" in cli("show robust.json --covariances").out

    cli("predict robust.json wild.csv --probabilities --explain -o out.csv")
    out = pd.read_csv("out.csv")
    assert out.cluster[0] == -1
    assert_allclose(out.probability_noise, model.posterior(table)[:, -1], atol=1e-6)

    cli("impute robust.json wild.csv --sd -o filled.csv")
    assert_allclose(pd.read_csv("filled.csv").body_mass_g, model.impute(table).body_mass_g, rtol=1e-3)
    answer = json.loads(cli("condition robust.json --given bill_length_mm=40 --json").out)["columns"]
    assert_allclose(answer["body_mass_g"]["mean"], model.condition({"bill_length_mm": 40}).mean[-1])
    assert len(cli("sample robust.json -n 5 --given bill_length_mm=40 --labels").out.splitlines()) == 6


def test_a_list_of_tails_is_a_choice(cli):
    found = json.loads(
        cli("fit penguins.csv -k 3 --covariance full --exclude year --tails none,t --json").out
    )
    assert [row["tails"] for row in found["selection"]] == [None, "t"]
