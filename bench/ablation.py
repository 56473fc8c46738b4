"""What each mechanism and constant of the search earns.

Each row makes one change, and fits the kind of table that the change is for. A fit is worse or better if it ends two
nats from the default's, or 0.02 in adjusted Rand index where the classes are known. An unsound fit is the worse one.
``search`` turns mechanisms off, and is in the manual. ``constants`` halves and doubles every number in turn.
"""

import time
from functools import cache
from unittest.mock import patch

import numpy as np
import pandas as pd
from common import QUICK, SHARED, Shape, overlapping, real_table
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score

import gaussmix as gx
from gaussmix.fitting.selection import tournament
from gaussmix.search import (
    doubling,
    lines,
    moves,
    nested,
    race,
    rare,
    sample,
    scales,
    shapes,
    soundness,
    starts,
    steadying,
    tuning,
)


def mixture(rng, d, k, apart=5.0, unlike=0.5):
    """Clusters of unequal weights, sizes and shapes."""
    roots = (np.eye(d) + 0.6 * unlike * rng.normal(size=(k, d, d))) * np.exp(
        unlike * rng.normal(size=(k, 1, 1))
    )
    roots += 0.2 * np.eye(d)
    means = rng.normal(size=(k, d)) * apart * k ** (1 / d) / d**0.5
    return gx.Mixture(rng.dirichlet(np.full(k, 2.0)) * 0.8 + 0.2 / k, means, roots.mT @ roots)


def labelled(_):
    """All but the two that take longer than the others together."""
    for path in sorted((SHARED / "league/labelled").glob("*.csv")):
        if path.stem not in ("digits", "vowel"):
            classes = (table := pd.read_csv(path)).pop("label")
            for seed in range(3):
                yield table.to_numpy(float), classes.nunique(), {"seed": seed, "classes": classes}


def real(_):
    """Small tables with several good optima, under many seeds."""
    ais = pd.read_csv(SHARED / "league/labelled/ais.csv").drop(columns="label").to_numpy(float)
    for rows, k in (real_table("diabetes"), 3), (real_table("iris"), 4), (real_table("mcycle"), 4), (ais, 2):
        for seed in range(20):
            yield rows, k, {"seed": seed}


def few_clusters(rng):
    """As they are, beside noise in small units, in skewed axes, beside correlated noise, and of very unlike sizes."""
    for turn in range(120):
        d, k, kind = rng.choice([1, 2, 4, 8]), rng.choice([2, 3, 4]), turn % 5
        rows = mixture(rng, d, k, unlike=1.5 if kind == 4 else 0.4).sample(n := k * (60 + 12 * d), seed=rng)
        if kind == 1:
            rows = np.c_[rows, 0.1 * rng.normal(size=(n, 12))]
        elif kind == 2:
            rows = rows @ (rng.normal(size=(d, d)) * np.exp(rng.normal(size=(d, 1))))
        elif kind == 3:
            rows = np.c_[rows, 30 * rng.normal(size=(n, 1)) + 6 * rng.normal(size=(n, 10))]
        yield rows, k, {}


def many_clusters(rng):
    for d, k in ((2, 6), (4, 8), (2, 10), (12, 3), (3, 16), (2, 25)) * 3:
        yield mixture(rng, d, k).sample(k * (50 + 15 * d), seed=rng), k, {"tol": 1e-5}


def costly(rng):
    for n, d, k in (6000, 20, 24), (8000, 10, 40), (5000, 30, 16):
        yield mixture(rng, d, k, unlike=0.2).sample(n, seed=rng), k, {"max_iter": 3}


def sampled(rng):
    for d, k, apart in ((2, 4, 2), (4, 6, 1.5), (8, 4, 1.5), (3, 8, 4), (6, 3, 1)) * 2:
        yield mixture(rng, d, k, apart, 0.2).sample(30_000, seed=rng), k, {}


def rare_clusters(rng):
    """Two far ones, or a tight one amid the rest."""
    for d in 2, 4, 8:
        rows = rng.normal(size=(200_000, d)) + 8 * rng.integers(2, size=(200_000, 1))
        yield np.r_[rows[:60_000], rows[:20] + 60, rows[20:40] - 45], 4, {}
        yield np.r_[rows, 0.5 + rng.normal(size=(150, d)) / 300], 3, {}


def overlapping_rows(_):
    for d, k, seed in (4, 6, 1), (8, 12, 2), (8, 16, 0):
        yield overlapping(Shape(0, d, k), 0.1, seed).sample(250_000, seed=1), k, {}


def very_many_rows(_):
    for d, k, unlike, seed in (6, 8, 0.0, 3), (6, 8, 0.15, 4), (8, 10, 0.1, 5):
        yield overlapping(Shape(0, d, k), unlike, seed).sample(600_000, seed=1), k, {}


def likeliest(rng):
    for name in ("faithful", "iris", "diabetes", "mcycle", "watermelon"):
        for k in 3, 4, 5:
            yield real_table(name), k, {"choose": "likelihood", "seed": rng.integers(100)}
    for turn in range(40):
        rows = (3 * mixture(rng, 2, 2, 1).sample(30, seed=rng)).round(turn % 2)
        yield rows, 3, {"choose": "likelihood", "effort": 0.5}


def regressions(rng):
    """Lines that cross, that run side by side, and that differ in their noise."""
    for turn in range(120):
        k, q, kind = 2 + turn % 2, 1 + turn // 2 % 2 * 2, turn // 4 % 3
        x, own, slopes = rng.uniform(-3, 3, (300, q)), rng.integers(k, size=300), 2 * rng.normal(size=(k, q))
        slopes = (slopes - slopes.mean(axis=0), 3 * slopes[[0] * k], slopes[0] + 0.1 * slopes)[kind]
        noise = np.where(own, 1, 0.01) if kind == 2 else 0.2
        y = np.vecdot(x, slopes[own]) + own * (kind == 1) + noise * rng.normal(size=300)
        yield pd.DataFrame(x).add_prefix("x").assign(y=y), k, {"predictors": [f"x{j}" for j in range(q)]}


def guided(rng):
    """With a few labels, with held weights, or beside wild rows."""
    for turn in range(48):
        rows = (truth := mixture(rng, 3, k := 3 + turn % 2, 3)).sample(400, seed=rng)
        if turn % 3 == 0:
            yield rows, k, {"labels": np.where(np.arange(400) < 12, truth.predict(rows), np.nan)}
        elif turn % 3 == 1:
            yield rows, k, {"fixed": {"weights": truth.weights}}
        else:
            yield np.r_[rows, 1e4 * rng.normal(size=(8, 3))], k, {"tails": 4}


def selections(rng):
    """The score is half the winner's BIC, with its sign turned."""
    for name in "faithful", "iris", "diabetes", "watermelon", "mcycle", "penguins":
        for seed in range(2):
            yield real_table(name), None, {"seed": seed}
    for d, k in (2, 3), (3, 5), (5, 4), (2, 7):
        yield mixture(rng, d, k).sample(100 * k, seed=rng), None, {}


def any_shape(rng):
    """The suite's small sets without noise, and labelled tables, on which plain Gaussians should be kept."""
    for path in sorted((SHARED / "league/published/shapes").glob("*.npz")):
        with np.load(path) as arrays:
            if len(classes := arrays["y"]) <= 800 and classes.min() > 0:
                yield arrays["X"].astype(float), int(classes.max()), {"shape": "any", "classes": classes}
    yield from (
        (rows, k, options | {"shape": "any"}) for rows, k, options in labelled(rng) if not options["seed"]
    )
    cancer, digits = load_breast_cancer(), load_digits()
    for columns in [0, 1, 4], [20, 21, 27, 24], [3, 23, 7, 13, 26, 6]:
        yield cancer.data[:, columns], 2, {"shape": "any", "classes": cancer.target}
    for own in (np.isin(digits.target, pair) for pair in ((1, 7), (3, 8))):
        yield PCA(5).fit_transform(digits.data[own]), 2, {"shape": "any", "classes": digits.target[own]}


def tuned(module=tuning, **values):
    return patch.dict(vars(module), values)


def without_start(space):
    return tuned(STARTS=tuple(own for own in tuning.STARTS if own != space))


CHANGES = {
    "No pull to the pooled covariance": (tuned(PULL=0.01), labelled),
    "Twice that pull": (tuned(PULL=2 * tuning.PULL), labelled),
    "No pull to equal weights": (tuned(WEIGHT_PULL=0.0), labelled),
    "No shrinking of correlations": (tuned(DECORRELATION=1e-3), labelled),
    "No standardised starts": (without_start("standardised"), labelled, few_clusters),
    "No whitened starts": (without_start("whitened"), labelled, few_clusters),
    "No starts in raw units": (without_start("raw"), few_clusters),
    "No starts from one column": (without_start("column"), few_clusters),
    "Two steps of k-means": (tuned(LLOYD_STEPS=2), labelled, many_clusters),
    "No random centres": (tuned(ROUGH_STEPS=tuning.LLOYD_STEPS), real, many_clusters),
    "Only k starts": (tuned(MORE_STARTS=0), real, few_clusters),
    "Three times the starts": (tuned(MORE_STARTS=3 * tuning.MORE_STARTS), real, few_clusters),
    "At most 8 starts": (tuned(MOST_STARTS=8), many_clusters),
    "A first round of 3 steps": (tuned(RACE=((1, 3, 1e-4), tuning.RACE[1])), labelled),
    "Races to ten times the tolerance": (tuned(RACE=((1, 8, 1e-3), (4, 40, 1e-3))), real),
    "No dropping of those far behind": (tuned(FAR_BEHIND=np.inf), real, few_clusters),
    "No moves": (tuned(TURNS=0), many_clusters, sampled, likeliest),
    "Moves for any k": (tuned(MOVED_FROM=2), few_clusters),
    "No relocations": (
        patch.object(moves.Moves, "_relocation", lambda own: own._splits(1)[0]),
        few_clusters,
        likeliest,
    ),
    "Two splits a turn": (tuned(SPLITS=0), many_clusters),
    "No moves past the budget": (tuned(BRIEF_TURNS=0), costly),
    "No starts past the budget": (tuned(FEWEST_ENTRANTS=1), costly),
    "No larger sample": (tuned(LARGER_STEPS=0), overlapping_rows),
    "No runners-up": (tuned(FINALISTS=1), likeliest),
    "Half the starts for the likeliest": (tuned(LIKELIEST_STARTS=36), likeliest),
    "No rival for tight clusters": (tuned(TIGHT=0.0), few_clusters),
    "No scan for rare clusters": (tuned(RARE_CLUSTERS=0), rare_clusters),
    "No components held alike": (tuned(SHRINKAGES=()), very_many_rows),
    "No doubling": (tuned(DOUBLINGS=0), very_many_rows),
    "No starts from lines": (patch.object(lines.Lines, "starts", lambda *_: []), regressions),
    "No starts from labels or held values": (patch.object(starts.Starts, "_informed", lambda *_: []), guided),
    "No starts without wild rows": (patch.object(starts.Starts, "without_wild_rows", None), guided),
    "No blur of common values": (tuned(scales, _SPIKE_ROWS=10**9), labelled),
    "No check for thin components": (tuned(soundness, _THIN_OF_ALL=0.0), likeliest),
    "No fine grids for rare clusters": (tuned(rare, _TIGHT=(2,)), rare_clusters),
    "`select` with one start": (tuned(tournament, _STARTS=1), selections),
    "`select` with one contender": (tuned(tournament, _CONTENDERS=1), selections),
    "Valleys without finer fits": (tuned(shapes, _FINER=(1.0,) * 6), any_shape),
    "Valleys whatever they gain": (tuned(shapes, _GAIN=-np.inf), any_shape),
    "Valleys that fits disagree on": (tuned(shapes, _AGREEMENT=-1.0), any_shape),
    "Valleys around stray rows": (tuned(shapes, _ENTROPY=0.0), any_shape),
    "Valleys in few rows": (tuned(shapes, _FEWEST_ROWS=1), any_shape),
}
# The tables on which each module's numbers are tried. Those of ``tuning`` have rows of their own above.
MODULES = {
    doubling: very_many_rows,
    nested: overlapping_rows,
    race: many_clusters,
    rare: rare_clusters,
    sample: sampled,
    scales: labelled,
    shapes: any_shape,
    soundness: real,
    starts: guided,
    steadying: labelled,
    tournament: selections,
}


@cache
def tables(kind):
    return list(kind(np.random.default_rng(0)))[: 1 if QUICK else None]


def score(rows, k, classes=None, **options):
    if k is None:
        return -gx.select(rows, threads=1, **options).best.bic / 2
    fit = gx.fit(rows, k, threads=1, **options)
    if classes is not None:
        return adjusted_rand_score(classes, fit.model.predict(rows))
    return np.nan if "unsound" in {note.code for note in fit.notes} else fit.loglik


def measure(kind):
    """Each table's score, and the processor time of all."""
    cases, began = tables(kind), time.process_time()
    return np.array([score(rows, k, **options) for rows, k, options in cases]), time.process_time() - began


by_default = cache(measure)


def effect(change, kind):
    before, usual = by_default(kind)
    with change:
        after, spent = measure(kind)
    gains, mean = np.nan_to_num(after, nan=-1e9) - np.nan_to_num(before, nan=-1e9), np.nanmean(after - before)
    least = 0.02 if (known := kind in (labelled, any_shape)) else 2
    return {
        "Tables": f"{len(gains)} {kind.__name__.replace('_', ' ')}",
        "Worse": int(np.count_nonzero(gains < -least)),
        "Better": int(np.count_nonzero(gains > least)),
        "Mean change": f"{mean:+.3f} ARI" if known else f"{mean:+,.1f} nats",
        "Time": f"{spent / usual:.1f}×",
    }


def search():
    for name, (change, *kinds) in CHANGES.items():
        yield from ({"Change": name} | effect(change, kind) for kind in kinds)


def constants():
    for module, kind in MODULES.items():
        for name, value in list(vars(module).items()):
            if name.isupper() and type(value) in (int, float):
                for other in type(value)(value / 2), 2 * value:
                    label = f"{module.__name__.rpartition('.')[2]}.{name}: {value:g} to {other:g}"
                    yield {"Change": label} | effect(tuned(module, **{name: other}), kind)
