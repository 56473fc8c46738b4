import json

import numpy as np

import gaussmix as gx
from gaussmix.cli import run


def test_a_low_rank_model_is_chosen_saved_and_drawn(capsys):
    fit = ["fit", "penguins.csv", "-k", "1", "--exclude", "year", "--json", "-o", "low.json"]
    assert run([*fit, "--rank", "1,2"]) == 0
    printed, model = json.loads(capsys.readouterr().out), gx.load("low.json")
    assert {row["rank"] for row in printed["selection"]} == {1, 2}
    assert np.array_equal(printed["loadings"], model.loadings)
    assert run(["plot", "low.json", "penguins.csv", "-o", "low.png"]) == 0
