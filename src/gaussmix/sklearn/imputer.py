"""``MixtureImputer``: conditional means from a mixture that was chosen for imputing."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from narwhals.dependencies import is_into_dataframe
from sklearn import get_config
from sklearn.base import OneToOneFeatureMixin, TransformerMixin

from gaussmix._types import Floats, Rows
from gaussmix.backends.threads import blas_kept_aside
from gaussmix.covariance import Form
from gaussmix.data import RowBlock
from gaussmix.data.frames import any_frame, build
from gaussmix.search.problem import require_room
from gaussmix.search.shrinkage import Hyperparameters, ShrunkFits
from gaussmix.sklearn.estimator import Interval, RandomSeed, StrOptions, fitting
from gaussmix.sklearn.learned import LearningEstimator, varying
from gaussmix.sources.base import ArraySource

_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
_SHRINKAGES = tuple(4.0**power for power in range(-4, 6))

_FOLDS = 5
# Once this many rows have been left out in all, further folds change little.
_ENOUGH_LEFT_OUT = 800
_MOST_ROWS = 8000
_MOST_COPIES = 10
# A candidate must cut the squared error by this share to unseat the leader.
_MARGIN = 0.005
_PATIENCE = 2
# Of the fits that are compared, and of the one that is kept.
_ROUGH_TOLERANCE, _TOLERANCE = 1e-2, 1e-4


@dataclass(eq=False, repr=False)
class MixtureImputer(OneToOneFeatureMixin, TransformerMixin, LearningEstimator):  # type: ignore[misc]
    """Fills each gap with its expected value given the rest of its row. Observed cells stay as they are.

    Each argument that is None is chosen by cross-validation, for the least squared error in standardised cells.

    Args:
        n_components: The number of components.
        covariance_type: "full", "tied", "diag" or "spherical". None tries the first two.
        shrinkage: How many rows of uncorrelated columns the covariances are averaged with.
        random_state: An integer, a RandomState, a Generator or None.
        learn: Whether to use :func:`gaussmix.learn` in place of one mixture. A frame may then hold text and dates.

    Attributes:
        model_: The Mixture, or with ``learn`` the TableModel. Its ``impute`` also gives draws.
        n_components_: As given or chosen, like ``covariance_type_`` and ``shrinkage_``. Not with ``learn``.

    >>> x = np.linspace(0, 10, 100)
    >>> MixtureImputer().fit(np.column_stack([x, 2 * x])).transform([[3, np.nan]]).round(1)
    array([[3., 6.]])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = LearningEstimator._parameter_constraints | {
        "n_components": [None, Interval(Integral, 1, None, closed="left")],
        "covariance_type": [None, StrOptions({"full", "tied", "diag", "spherical"})],
        "shrinkage": [None, Interval(Real, 0, None, closed="neither")],
    }

    n_components: int | None = None
    _: KW_ONLY
    covariance_type: str | None = None
    shrinkage: float | None = None
    random_state: RandomSeed = 0
    learn: bool = False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @fitting
    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to (n, d) rows, with or without gaps."""
        self._forget()
        if self.learn:
            table = self._table(X, reset=True)
            if empty := [name for name in table.column_names if table[name].null_count == len(table)]:
                raise ValueError(f"Column {empty[0]!r} has no value to impute from. Leave it out.")
            self.model_ = self._learn(table)
            return self
        rows, rng = self._read(X, reset=True), self._generator()
        source, d = ArraySource(RowBlock(rows), self._names), rows.shape[1]
        sizes = _SIZES if self.n_components is None else (self.n_components,)
        self._require_rows(sizes[0], source.survey.n_rows)
        families = ("tied", "full") if self.covariance_type is None else (self.covariance_type,)
        shrinkages = _SHRINKAGES if self.shrinkage is None else (self.shrinkage,)
        require_room(sizes[0], d, Form.DIAGONAL if families[0] in ("diag", "spherical") else Form.FULL)
        with blas_kept_aside(d):
            recipe = _best_recipe(source, sizes, families, shrinkages, rng)
            self.model_ = ShrunkFits(source, recipe.k, _TOLERANCE, rng).model(recipe)
        self.n_components_, self.covariance_type_, self.shrinkage_ = recipe
        return self

    def transform(self, X: Any) -> Any:
        """A copy of the (n, d) rows, with no gaps. With ``learn``, a frame stays a frame."""
        if self._learned:
            self._table(X)
            filled = self.model_.impute(X if is_into_dataframe(X) else self._fitted_rows(X))
            # scikit-learn would make the table that set_output asks for through one array of objects.
            frame, config = any_frame(filled), getattr(self, "_sklearn_output_config", {})
            wanted = config.get("transform", get_config()["transform_output"])
            if wanted in ("default", frame.container):
                return filled
            return build(wanted, {name: frame.column(j) for j, name in enumerate(frame.names)})
        rows = self._fitted_rows(X)
        return np.asarray(self.model_.impute(rows), rows.dtype)


class _Fold:
    """Each row that is left out is copied, and each of its cells is hidden in one of the copies."""

    def __init__(self, kept: Floats, left_out: Floats, most: int, rng: np.random.Generator) -> None:
        # The rare values of a sparse column may all have been left out.
        kept[0, np.isnan(kept).all(axis=0)] = 0
        self.fits = ShrunkFits(ArraySource(RowBlock(kept)), most, _ROUGH_TOLERANCE, rng)
        copies = min(left_out.shape[1], _MOST_COPIES)
        turn = rng.random(left_out.shape).argsort(axis=1) % copies
        self.hidden = np.concatenate([(turn == copy) & ~np.isnan(left_out) for copy in range(copies)])
        self.rows = np.tile(left_out, (copies, 1))
        self.truth = self.rows[self.hidden]
        self.rows[self.hidden] = np.nan

    def error(self, recipe: Hyperparameters) -> float:
        return float(np.square(self.fits.model(recipe).impute(self.rows)[self.hidden] - self.truth).sum())


def _best_recipe(
    source: ArraySource,
    sizes: Sequence[int],
    families: Sequence[str],
    shrinkages: Sequence[float],
    rng: np.random.Generator,
) -> Hyperparameters:
    """Tune the shrinkage, climb through the sizes while that helps, and tune the shrinkage again."""
    best = Hyperparameters(sizes[0], families[0], shrinkages[len(shrinkages) // 2])
    n = source.survey.n_rows
    if len(sizes) * len(families) * len(shrinkages) == 1 or n < 2 * _FOLDS * sizes[0]:
        return best
    sizes = [k for k in sizes if 2 * _FOLDS * k <= n]
    folds, errors = _folds(source, sizes[-1], rng), dict[Hyperparameters, float]()

    def beats_best(recipe: Hyperparameters) -> bool:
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
                if not beats_best(best._replace(shrinkage=shrinkage)):
                    break

    tune_shrinkage()
    idle = 0
    for k in sizes[sizes[0] == 1 :]:
        wins = [beats_best(best._replace(k=k, covariance=family)) for family in families]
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
    scaled = (rows[used] - survey.mean) / np.where(varying(survey), np.sqrt(survey.variance), np.inf)
    fold_of = np.arange(len(used)) % _FOLDS
    wanted = min(_FOLDS, -(-_ENOUGH_LEFT_OUT * _FOLDS // len(used)))
    return [_Fold(scaled[fold_of != fold], scaled[fold_of == fold], most, rng) for fold in range(wanted)]
