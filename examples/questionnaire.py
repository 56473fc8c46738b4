"""Simulate questionnaire.sav: 800 people of three kinds, who say what they did last month."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat

ITEMS = ["sport", "walking", "cinema", "concert", "reading", "museum"]
# The chance of a yes, for those who stay in, go out, and keep fit.
YES = np.array(
    [[0.1, 0.3, 0.15, 0.05, 0.4, 0.05], [0.3, 0.6, 0.85, 0.8, 0.9, 0.8], [0.9, 0.95, 0.3, 0.1, 0.2, 0.1]]
)
REFUSED = 9

rng = np.random.default_rng(0)
age, sex = rng.integers(18, 80, 800), rng.integers(1, 3, 800)
logits = np.column_stack([0 * age, -0.7 + 0.7 * (sex == 1), 1.5 - 0.04 * age])
kind = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
answers = np.where(rng.random((800, 6)) < 0.02, REFUSED, rng.random((800, 6)) < YES[kind])
wellbeing = rng.normal(np.take([50, 56, 59], kind), 10).round()
pyreadstat.write_sav(
    pd.DataFrame(answers, columns=ITEMS).assign(age=age, sex=sex, wellbeing=wellbeing),
    Path(__file__).with_suffix(".sav"),
    variable_value_labels=dict.fromkeys(ITEMS, {0: "no", 1: "yes", REFUSED: "refused"})  # noqa: RUF024
    | {"sex": {1: "female", 2: "male"}},
    missing_ranges={item: [REFUSED] for item in ITEMS},
    row_compress=True,
)
