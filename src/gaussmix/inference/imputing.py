"""Choosing the recipe that imputes best, by hiding cells of rows that were left out of the fit."""

from collections.abc import Sequence

import numpy as np

from gaussmix._types import Floats, Rows
from gaussmix.data import RowBlock
from gaussmix.search.shrinkage import Recipe, ShrunkFits
from gaussmix.sources.base import ArraySource

SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
SHRINKAGES = tuple(4.0**power for power in range(-4, 6))

_FOLDS = 5
# Once this many rows have been left out in all, further folds change little.
_ENOUGH_LEFT_OUT = 800
_MOST_ROWS = 8000
_MOST_COPIES = 10
# A candidate must cut the squared error by this share to unseat the leader.
_MARGIN = 0.005
_PATIENCE = 2
_TOLERANCE = 1e-2


class _Fold:
    """Each row that is left out is copied, and each of its cells is hidden in one of the copies."""

    def __init__(self, kept: Floats, left_out: Floats, most: int, rng: np.random.Generator) -> None:
        # The rare values of a sparse column may all have been left out.
        kept[0, np.isnan(kept).all(axis=0)] = 0
        self.fits = ShrunkFits(ArraySource(RowBlock(kept)), most, _TOLERANCE, rng)
        copies = min(left_out.shape[1], _MOST_COPIES)
        turn = rng.random(left_out.shape).argsort(axis=1) % copies
        self.hidden = np.concatenate([(turn == copy) & ~np.isnan(left_out) for copy in range(copies)])
        self.rows = np.tile(left_out, (copies, 1))
        self.truth = self.rows[self.hidden]
        self.rows[self.hidden] = np.nan

    def error(self, recipe: Recipe) -> float:
        return float(np.square(self.fits.model(recipe).impute(self.rows)[self.hidden] - self.truth).sum())


def best_recipe(
    source: ArraySource,
    sizes: Sequence[int],
    families: Sequence[str],
    shrinkages: Sequence[float],
    rng: np.random.Generator,
) -> Recipe:
    """Tune the shrinkage, climb through the sizes while that helps, and tune the shrinkage again."""
    best = Recipe(sizes[0], families[0], shrinkages[len(shrinkages) // 2])
    n = source.survey.n_rows
    if len(sizes) * len(families) * len(shrinkages) == 1 or n < 2 * _FOLDS * sizes[0]:
        return best
    sizes = [k for k in sizes if 2 * _FOLDS * k <= n]
    folds, errors = _folds(source, sizes[-1], rng), dict[Recipe, float]()

    def challenge(recipe: Recipe) -> bool:
        nonlocal best
        for candidate in (c for c in (best, recipe) if c not in errors):
            errors[candidate] = sum(fold.error(candidate) for fold in folds)
        if wins := errors[recipe] < (1 - _MARGIN * (recipe.k > best.k)) * errors[best] - 1e-9 * n:
            best = recipe
        return wins

    def tune_shrinkage() -> None:
        place = shrinkages.index(best.shrinkage)
        for ladder in (shrinkages[place + 1 :], shrinkages[:place][::-1]):
            for shrinkage in ladder:
                if not challenge(best._replace(shrinkage=shrinkage)):
                    break

    tune_shrinkage()
    idle = 0
    for k in sizes[sizes[0] == 1 :]:
        wins = [challenge(best._replace(k=k, covariance=family)) for family in families]
        idle = 0 if any(wins) else idle + 1
        if idle > _PATIENCE:
            break
    tune_shrinkage()
    return best


def _folds(source: ArraySource, most: int, rng: np.random.Generator) -> list[_Fold]:
    """The rows are standardised, so that every column's errors count alike."""
    survey = source.survey
    rows: Rows = source.rows.values
    used = rng.permutation(np.flatnonzero(source.rows.used))[:_MOST_ROWS]
    varying = survey.variance > np.square(1e-15 * survey.mean)
    scaled = (rows[used] - survey.mean) / np.where(varying, np.sqrt(survey.variance), np.inf)
    fold_of = np.arange(len(used)) % _FOLDS
    wanted = min(_FOLDS, -(-_ENOUGH_LEFT_OUT * _FOLDS // len(used)))
    return [_Fold(scaled[fold_of != fold], scaled[fold_of == fold], most, rng) for fold in range(wanted)]
