"""Partitions that agree with the rows whose component is known. ``known`` is (n,), with −1 for the others."""

import numpy as np

from gaussmix._types import Floats, Ints


def agreeing(partition: Ints, known: Ints, k: int) -> Ints:
    """The partition numbered so that most labelled rows are in their own part, and with the others moved there."""
    from scipy.optimize import linear_sum_assignment

    has = known >= 0
    shared = np.bincount(partition[has] * k + known[has], minlength=k * k).reshape(k, k)
    # Each class has one vote, however few its labels. Where they say nothing, the numbers stay.
    votes = shared / np.maximum(shared.sum(axis=0), 1) + 1e-9 * np.eye(k)
    numbers = linear_sum_assignment(votes, maximize=True)[1]
    return np.where(has, known, numbers[partition]).astype(np.int32)


def around_labels(rows: Floats, known: Ints, k: int, rng: np.random.Generator) -> Ints:
    """Each row with its nearest class mean. Parts with no class begin at rows far from those, as in k-means++."""
    nearest, partition = np.full(len(rows), np.inf), np.zeros(len(rows), np.int32)
    for part in range(k):
        if (own := known == part).any():
            centre = rows[own].mean(axis=0)
        else:
            chances = np.where(known < 0, np.where(np.isinf(nearest), 1, nearest), 0) + 1e-300
            centre = rows[rng.choice(len(rows), p=chances / chances.sum())]
        squares = np.square(rows - centre).sum(axis=1)
        partition[squares < nearest], nearest = part, np.minimum(squares, nearest)
    return np.where(known < 0, partition, known)
