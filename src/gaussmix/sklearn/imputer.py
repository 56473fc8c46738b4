"""``MixtureImputer``: conditional means from a mixture that was chosen for imputing."""

from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from narwhals.dependencies import is_into_dataframe
from sklearn import get_config
from sklearn.base import OneToOneFeatureMixin, TransformerMixin

from gaussmix.backends.threads import blas_kept_aside
from gaussmix.covariance import Form
from gaussmix.data import RowBlock
from gaussmix.data.frames import any_frame, build
from gaussmix.inference.imputing import SHRINKAGES, SIZES, best_recipe
from gaussmix.search.problem import require_room
from gaussmix.search.shrinkage import ShrunkFits
from gaussmix.sklearn.estimator import Interval, RandomSeed, StrOptions, fitting
from gaussmix.sklearn.learned import LearningEstimator
from gaussmix.sources.base import ArraySource

_TOLERANCE = 1e-4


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
        sizes = SIZES if self.n_components is None else (self.n_components,)
        self._require_rows(sizes[0], source.survey.n_rows)
        families = ("tied", "full") if self.covariance_type is None else (self.covariance_type,)
        shrinkages = SHRINKAGES if self.shrinkage is None else (self.shrinkage,)
        require_room(sizes[0], d, Form.DIAGONAL if families[0] in ("diag", "spherical") else Form.FULL)
        with blas_kept_aside(d):
            recipe = best_recipe(source, sizes, families, shrinkages, rng)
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
            if (wanted := config.get("transform", get_config()["transform_output"])) in (
                "default",
                frame.container,
            ):
                return filled
            return build(
                wanted, dict(zip(frame.names, map(frame.column, range(len(frame.names))), strict=True))
            )
        rows = self._fitted_rows(X)
        return np.asarray(self.model_.impute(rows), rows.dtype)
