"""What a fit returns."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gaussmix._stored import stored
from gaussmix._types import ColumnKey, Seed
from gaussmix.inference.record import FitRecord
from gaussmix.models import model_file

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from gaussmix.inference.bootstrap import MixedErrors, StandardErrors
    from gaussmix.inference.stability import Stability
    from gaussmix.inference.table import ResultTable
    from gaussmix.progress import ProgressOption


@stored
@dataclass(frozen=True, eq=False, repr=False)
class Fit(FitRecord):
    """A fitted model, with how well it fits and how the fit went. It holds none of the data.

    Attributes:
        model: The Mixture, a MixedMixture if there are categories or transforms, or a RobustMixture.
        covariance: The family's name.
        n_rows: The rows that were used: those with a positive weight and an observed cell.
        n_missing: The gaps in those rows.
        loglik: The total log-likelihood of ``model``.
        n_parameters: The number of free parameters.
        n_iter: The steps of the final run.
        converged: Whether that run met its stopping rule.
        history: (n_iter + 1,). Its objective at the start and after each step: the log-likelihood, plus
            the log prior if there is one, or the steadied objective, or the variational bound. Steps over
            shortlists repeat the last exact value.
        notes: What was assumed, left out or found wanting, a sentence each.
        classes: The sorted ``labels``, if any were given. Component j is the j-th.
        weight_kind: "counts" or "sampling". Under sampling weights, ``loglik`` is that of ``effective_rows`` rows.

    >>> import gaussmix as gx
    >>> fit = gx.fit([1.0, 2.0, 3.0, 6.0])
    >>> fit.model.mean, round(fit.bic, 3)
    (array([3.]), 19.135)
    """

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model with the record of this fit, atomically. :func:`gaussmix.load` gives the model back."""
        model_file.write(self.model, path, self._record())

    def report(
        self,
        path: str | os.PathLike[str],
        data: Any,
        *,
        sample_weight: ArrayLike | str | None = None,
        labels: ArrayLike | str | None = None,
        error_cov: Any = None,
        tables: Iterable[ResultTable] = (),
    ) -> None:
        """Write one self-contained HTML page about this fit, atomically, as in ``fit.report("out.html", data)``.

        ``data`` is what was fitted. ``tables`` are any results to show, such as those of :meth:`estimates`.
        The other arguments are needed only if the fit had them as arrays.
        """
        from gaussmix.report import write_fit

        write_fit(
            self, path, data, sample_weight=sample_weight, labels=labels, error_cov=error_cov, tables=tables
        )

    def standard_errors(
        self,
        data: Any,
        resamples: int = 200,
        seed: Seed = 0,
        *,
        sample_weight: ArrayLike | str | None = None,
        **arrays: Any,
    ) -> StandardErrors | MixedErrors:
        """Bootstrap standard errors, given the data and weights that were fitted.

        With categories, the result has a fourth field, ``probabilities``, laid out as the model's.
        For t components, ``covs`` holds the errors of the scale matrices. ``arrays`` are ``labels`` and
        ``error_cov``, if the fit had them as arrays.

        >>> import gaussmix as gx
        >>> rows = gx.Gaussian(0, 1).sample(100, seed=0)
        >>> gx.fit(rows).standard_errors(rows).means.round(1)
        array([[0.1]])
        """
        from gaussmix.inference.bootstrap import standard_errors

        return standard_errors(self, data, resamples, seed, arrays | {"sample_weight": sample_weight})

    def estimates(
        self,
        data: Any,
        *,
        probability: float = 0.95,
        resamples: int | None = None,
        seed: Seed = 0,
        **arrays: Any,
    ) -> ResultTable:
        """Every parameter with its standard error and interval, given the data that was fitted.

        Each row has ``part``, ``component``, ``column``, ``term``, ``estimate``, ``stderr``, ``low``, ``high``,
        ``p_value`` (for logits and coefficients) and ``method``: "observed information", "sandwich" under sampling
        weights, or "bootstrap" where neither applies, where the classes overlap too much for them, or where
        ``resamples`` is given. ``resamples=0`` keeps the first two at any overlap. ``arrays`` are ``sample_weight``,
        ``labels`` and ``error_cov``, if the fit had them as arrays.

        >>> import gaussmix as gx
        >>> rows = gx.Gaussian(0, 1).sample(100, seed=0)
        >>> mean = gx.fit(rows).estimates(rows)[0]
        >>> mean["part"], round(mean["stderr"], 1), mean["method"]
        ('mean', 0.1, 'observed information')
        """
        from gaussmix.inference.estimates import estimates

        return estimates(self, data, probability, resamples, seed, arrays)

    def relate(
        self,
        data: Any,
        *,
        outcomes: ColumnKey | Iterable[ColumnKey] | None = None,
        covariates: ColumnKey | Iterable[ColumnKey] | None = None,
        categorical: ColumnKey | Iterable[ColumnKey] | None = None,
        probability: float = 0.95,
        resamples: int | None = None,
        seed: Seed = 0,
        **arrays: Any,
    ) -> ResultTable:
        """Relate the classes to other columns of the data that was fitted, correcting for misassigned rows.

        The rows are as in :meth:`estimates`. Each also has ``wald``, ``wald_dof`` and ``wald_p``: the test that the
        classes do not differ in its ``column``.

        Args:
            outcomes: Columns whose ``mean``, or each level's ``probability``, is wanted in each class (BCH).
            covariates: Columns that predict the class, together, by a ``logit`` against class 0 (ML correction).
            categorical: Those of them whose numbers are codes. Text and truth values are categories already.

        >>> import gaussmix as gx
        >>> fit = gx.fit("examples/penguins.csv", 2, columns="flipper_length_mm")
        >>> [round(row["estimate"], -2) for row in fit.relate("examples/penguins.csv", outcomes="body_mass_g")]
        [3600.0, 5000.0]
        """
        from gaussmix.inference.three_step import relate

        return relate(self, data, outcomes, covariates, categorical, probability, resamples, seed, arrays)

    def classification(self, data: Any, **arrays: Any) -> ResultTable:
        """For the rows that are assigned to each ``class``: their ``size``, ``share`` and average posteriors.

        >>> import gaussmix as gx
        >>> rows = gx.Mixture([0.5, 0.5], [0, 20], [1, 1]).sample(100, seed=0)
        >>> [round(row["posterior_0"]) for row in gx.fit(rows, 2).classification(rows)]
        [1, 0]
        """
        from gaussmix.inference.goodness_of_fit import classification

        return classification(self, data, arrays)

    def residuals(self, data: Any, **arrays: Any) -> ResultTable:
        """For latent classes: G², Pearson's X², and the bivariate residual of each pair of categorical columns.

        Each row has ``statistic`` ("G2", "X2" or "bivariate"), ``column``, ``term``, ``value``, ``dof`` and
        ``p_value``.

        >>> import gaussmix as gx
        >>> rows = [[0, 0], [0, 1], [1, 0], [1, 1]]
        >>> fit = gx.fit(rows, categorical="all", sample_weight=[3, 1, 1, 3])
        >>> [round(row["value"], 2) for row in fit.residuals(rows, sample_weight=[3, 1, 1, 3])]
        [2.09, 2.0, 2.0]
        """
        from gaussmix.inference.goodness_of_fit import residuals

        return residuals(self, data, arrays)

    def stability(
        self,
        data: Any,
        resamples: int = 100,
        seed: Seed = 0,
        *,
        sample_weight: ArrayLike | str | None = None,
        progress: ProgressOption = None,
        **arrays: Any,
    ) -> Stability:
        """How well each cluster comes back under the bootstrap, given the data and weights that were fitted.

        Each resample gets a whole search with the fit's options, and so takes about as long as the fit did.

        >>> import gaussmix as gx
        >>> rows = gx.Mixture([0.5, 0.5], [0, 10], [1, 1]).sample(100, seed=0)
        >>> gx.fit(rows, 2).stability(rows, 5).jaccard
        array([1., 1.])
        """
        from gaussmix.inference.stability import stability

        return stability(self, data, resamples, seed, arrays | {"sample_weight": sample_weight}, progress)

    def impute(
        self,
        data: Any,
        draws: int | None = None,
        seed: Seed = None,
        *,
        sample_weight: ArrayLike | str | None = None,
        **arrays: Any,
    ) -> Any:
        """Fill the gaps of an array or frame, as ``model.impute`` does; with ``draws``, by proper multiple imputation.

        That takes the data that was fitted, and gives a list of completed tables. Each comes from a model refitted
        under bootstrap weights, so they differ by the doubt about the parameters too. Analyse each, and combine
        the answers with :func:`gaussmix.pool`.
        """
        if draws is None:
            return self.model.impute(data, **self._intervals)
        from gaussmix.inference.bootstrap import completed_tables

        return completed_tables(self, data, draws, seed, arrays | {"sample_weight": sample_weight})
