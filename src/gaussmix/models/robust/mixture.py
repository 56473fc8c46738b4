"""A mixture of Student's t components, or with a uniform one for noise, or both."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from gaussmix._types import Column, Floats, Rows, Seed
from gaussmix.data import RowBlock, on_device, positions, shaped_like, with_gaps_filled
from gaussmix.errors import column_label
from gaussmix.models import checks, factoring, record
from gaussmix.models.algebra.drawing import choose_components, draw_within
from gaussmix.models.algebra.gradients import gradients
from gaussmix.models.algebra.slices import Slices
from gaussmix.models.base import floats_like, normalised
from gaussmix.models.conditional import Conditional
from gaussmix.models.display import Line, counted, moments_line, side_by_side, title
from gaussmix.models.mixture import Mixture, as_mixture
from gaussmix.models.model import WeightedSum, read_only, row_wise
from gaussmix.models.robust import student
from gaussmix.models.robust.conditional import RobustConditional, RobustSlices
from gaussmix.models.robust.noise import Noise
from gaussmix.models.scoring import score
from gaussmix.stats import TAILS, Components, Scores

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from gaussmix.models.robust.lines import Lines


class RobustMixture(WeightedSum["RobustMixture"]):
    """An immutable mixture of k Student's t components, or with one more for noise, or both.

    The verbs are those of :class:`Mixture`. Noise has the label −1, and the last column of ``posterior``.

    Args:
        weights: (k,). With ``noise_weight``, they add up to 1.
        means: (k, d). The centres, which are means where there is more than 1 degree of freedom.
        scales: (k, d, d). The covariances of Gaussians. A t's covariance is dof / (dof − 2) times this.
        dof: The degrees of freedom, one number or (k,). None means Gaussians.
        noise_box: (2, d). The low and the high corner of the box in which the noise is uniform.

    >>> model = RobustMixture([0.3, 0.6], [0, 10], [1, 4], dof=5, noise_weight=0.1, noise_box=[-50, 50])
    >>> model.predict([1, 9, 40])
    array([ 0,  1, -1])
    """

    # The Gaussians that have the scale matrices for covariances, under weights that leave the noise out.
    _base: Mixture
    _dof: Floats | None
    _noise: Noise | None
    _components: Components

    def __init__(
        self,
        weights: ArrayLike,
        means: ArrayLike,
        scales: ArrayLike,
        dof: ArrayLike | None = None,
        *,
        noise_weight: float = 0.0,
        noise_box: ArrayLike | None = None,
        names: Iterable[str] | None = None,
    ) -> None:
        share, noise = checks.one_value(noise_weight, "noise_weight"), None
        if not 0 <= share < 1 or (share > 0) != (noise_box is not None):
            raise ValueError(
                "Noise needs a noise_weight above 0 and below 1, and a noise_box. Give both or neither."
            )
        own = checks.mixing_weights(np.append(checks.vector(weights, "weights"), share))[:-1]
        base = Mixture(own / own.sum(), means, scales, names)
        if noise_box is not None:
            box = checks.finite(noise_box, "noise_box")
            box = box[:, None] if box.ndim == 1 else box
            if box.shape != (2, base._d) or not (box[0] < box[1]).all():
                raise ValueError(
                    f"noise_box needs shape (2, {base._d}): a low corner, and then a higher one."
                )
            noise = Noise(box.mean(axis=0), box[1] - box[0], float(np.log(share / (1 - share))))
        self._hold(base, None if dof is None else checks.finite(dof, "dof"), noise)

    def _hold(self, base: Mixture, dof: Floats | None, noise: Noise | None) -> Self:
        components = base._components
        if dof is not None:
            if dof.shape not in ((), (len(base),)) or dof.min() <= 0:
                raise ValueError(f"dof must be a positive number, or one for each of {len(base)} components.")
            dof = read_only(dof * np.ones(len(base)))
            components = replace(components, extras={TAILS: dof[None]})
        elif noise is None:
            raise ValueError("There is neither dof nor noise. Give one of them, or make it a Mixture.")
        vars(self).update(
            _base=base, _dof=dof, _noise=noise, _components=components, _names=base.names, _d=base._d
        )
        vars(self).update(_weights=base._weights * (noise.shares[0] if noise else 1))
        return self

    @classmethod
    def _of(cls, base: Mixture, dof: Floats | None, noise: Noise | None) -> Self:
        return cls.__new__(cls)._hold(base, dof, noise)

    def _record(self) -> record.Fields:
        noise = self._noise and self._noise._asdict()
        return self._base._record() | {"version": 2, "kind": "robust", "dof": self._dof, "noise": noise}

    @classmethod
    def _from_record(cls, fields: record.Fields) -> Self:
        record.only(fields, ["names", "weights", "log_weights", *record.GAUSSIAN_KEYS, "dof", "noise"])
        base = Mixture._from_record(fields)
        dof = None if fields.get("dof") is None else record.numbers(fields, "dof", (len(base),))
        return cls._of(
            base, dof, None if fields.get("noise") is None else Noise.from_record(fields["noise"], base._d)
        )

    @property
    def means(self) -> Floats:
        """The components' centres: (k, d)."""
        return self._base.means

    @property
    def scales(self) -> Floats:
        """The scale matrices: (k, d, d)."""
        return self._base.covs

    @property
    def dof(self) -> Floats:
        """The degrees of freedom: (k,). A Gaussian's are infinite."""
        return read_only(np.full(len(self), np.inf)) if self._dof is None else self._dof

    @property
    def covs(self) -> Floats:
        """(k, d, d). They are not finite with 2 degrees of freedom or fewer."""
        with np.errstate(invalid="ignore"):
            return read_only(self.scales * student.variance_ratio(self.dof)[:, None, None])

    @property
    def noise_weight(self) -> float:
        """What ``weights`` lack of 1."""
        return self._noise.shares[1] if self._noise else 0.0

    @property
    def noise_box(self) -> Floats | None:
        """The low and the high corner, (2, d), or None. The noise's density is 1 over this box's volume."""
        return None if self._noise is None else self._noise.centre + np.outer([-0.5, 0.5], self._noise.widths)

    @property
    def _box(self) -> Noise:
        """The noise, or one without weight."""
        return self._noise or Noise(np.zeros(self._d), np.ones(self._d), -np.inf)

    @property
    def _whole(self) -> RobustSlices:
        """The model, as the one slice that nothing was given for."""
        gaussians = Slices(self._weights[:, None], self.means[..., None], self._base._covariances)
        return RobustSlices(
            gaussians, self.dof[:, None], np.ones((len(self), 1)), np.full(1, self.noise_weight), self._box
        )

    @property
    def mean(self) -> Floats:
        """The overall mean: (d,)."""
        return read_only(self._whole.mean()[0])

    @property
    def cov(self) -> Floats:
        """The overall covariance: (d, d)."""
        return read_only(self._whole.cov()[0])

    def _component(self, c: int) -> Any:
        """A t as a mixture of one, or a Gaussian."""
        return (
            self._base[c] if self._dof is None else self._of(as_mixture(self._base[c]), self._dof[[c]], None)
        )

    def _rows(self, X: Any) -> Rows:
        if on_device(rows := self._base._rows(X)):
            raise ValueError(
                "The GPU back end does not score t components or noise. Copy the rows to the host."
            )
        return np.asarray(rows)

    def _score(self, rows: Rows, first_row: int = 0, **wanted: bool) -> Scores:
        scores = score(rows, self._components, self._names, first_row, **wanted)
        return self._noise.added_to(scores, rows) if self._noise else scores

    def _evaluate(self, X: Any, **wanted: bool) -> Scores:
        return self._score(self._rows(X), 0, **wanted)

    @row_wise
    def logpdf(self, X: Any, *, error_cov: Any = None) -> Any:
        """The log density of each row: (n, d) to (n,). A row's gaps are marginalised out."""
        return self._scores(X, error_cov).logpdf

    @row_wise
    def grad_logpdf(self, X: Any) -> Any:
        """The gradient of ``logpdf`` in each row's cells: (n, d), laid out as X is. A gap gets NaN."""
        return floats_like(X, self._names, self._gradients(self._rows(X)))

    def _gradients(self, rows: Rows) -> Floats:
        return gradients(rows, self._score, self.means, self._base._covariances, self._dof)

    def sample(self, n: int, seed: Seed = None, return_labels: bool = False) -> Any:
        """Draw n rows in random order, (n, d), and on request the component of each, (n,)."""
        rows, labels = self._base._draw(n, rng := checks.generator(seed))
        if self._dof is not None:
            centres = self.means[labels]
            rows = centres + student.stretches(self._dof[labels], rng)[:, None] * (rows - centres)
        if self._noise:
            noisy = np.flatnonzero(rng.random(len(rows)) < self.noise_weight)
            rows[noisy], labels[noisy] = self._noise.draw(len(noisy), rng), -1
        return (rows, labels) if return_labels else rows

    def _draw_gaps(self, rows: Rows, rng: np.random.Generator) -> Floats:
        drawn, scales = np.array(rows, np.float64, order="C"), self._base._covariances
        posterior, gappy = (
            self._score(rows, posterior=True).posterior,
            np.flatnonzero(np.isnan(rows).any(axis=1)),
        )
        labels = choose_components(posterior[gappy], rng.random(len(gappy)))
        noisy, own, labels = gappy[labels == len(self)], gappy[labels < len(self)], labels[labels < len(self)]
        part = draw_within(RowBlock(drawn[own]), labels, self.means, scales, rng)
        if self._dof is not None:
            student.stretch_gaps(part, rows[own], labels, self.means, scales, self._dof, rng)
        drawn[own], drawn[noisy] = (
            part,
            np.where(np.isnan(rows[noisy]), self._box.draw(len(noisy), rng), rows[noisy]),
        )
        return drawn

    def marginal(self, columns: Column | Iterable[Column]) -> Self:
        """The distribution of some columns, in the order asked for."""
        kept = positions(columns, self._names, self._d)
        return self._of(self._base.marginal(kept), self._dof, self._noise and self._noise.marginal(kept))

    def condition(self, values: Mapping[Any, Any]) -> Self:
        """The distribution of the other columns given ``{column: value}``. NaN or None is unknown.

        A t gains a degree of freedom for each value, and grows wider if they are unusual.

        >>> given = RobustMixture([1], [[0, 0]], [np.eye(2)], dof=3).condition({0: 3.0})
        >>> given.dof, given.scales.ravel()
        (array([4.]), array([3.]))
        """
        given, listed = checks.assignments(values, self._names, self._d)
        x = {
            j: checks.one_value(value, column_label(j, self._names))
            for j, value in zip(given, listed, strict=True)
        }
        free, known = (
            checks.left_free(given, self._d),
            {j: value for j, value in x.items() if not np.isnan(value)},
        )
        if not known:
            return self.marginal(free)
        seen, row, dof = self.marginal(list(known)), np.array([list(known.values())]), self._dof
        means, scales, names, evidence = self._base._given(known, free)
        if dof is not None:
            own = seen._base._covariances
            dof, ratios = (
                part[:, 0] for part in student.given(dof, own, student.completed(seen.means, own, row), row)
            )
            evidence = np.concatenate([component.logpdf(row) for component in seen])
            ratios = ratios.reshape(-1, *[1] * (scales.factors.ndim - 1))
            scales = factoring.of_factors(scales.factors / np.sqrt(ratios), scales.covs * ratios)
        logs = self._components.log_weights[0] + evidence
        weights, exact = normalised(logs)
        noise = self._noise and self._noise.marginal(free)
        if noise:
            noise = noise._replace(
                log_odds=float(noise.log_odds + seen._box.log_density(row)[0] - np.logaddexp.reduce(logs))
            )
        return self._of(Mixture._of(weights, means, scales, names, exact), dof, noise)

    def conditional(self, given: Column | Iterable[Column]) -> Conditional:
        """The other columns as a function of these, factored once to serve many rows."""
        return RobustConditional(self, given)  # type: ignore[arg-type]

    def _given_others(self, column: int, rows: Rows) -> tuple[Any, Rows]:
        others = [j for j in range(self._d) if j != column]
        return self.conditional(others), rows[:, others]

    @row_wise
    def impute(self, X: Any, draws: int | None = None, seed: Seed = None, *, return_std: bool = False) -> Any:
        """Return a copy of X with each gap at its conditional mean, with the options of :meth:`Mixture.impute`."""
        rows = self._rows(X)
        if draws is not None:
            if return_std:
                raise ValueError("draws does not go with return_std. Leave one of them out.")
            draws, rng = checks.draws(draws, rows.size), checks.generator(seed)
            return [with_gaps_filled(X, self._names, rows, self._draw_gaps(rows, rng)) for _ in range(draws)]
        filled = with_gaps_filled(X, self._names, rows, self._score(rows, fill=True).filled)
        if not return_std:
            return filled
        stds, missing = np.zeros(rows.shape), np.isnan(rows)
        for j in np.flatnonzero(missing.any(axis=0)).tolist():
            if self._d == 1:
                stds[missing] = self._line("impute").std()
            else:
                conditional, others = self._given_others(j, rows[missing[:, j]])
                stds[missing[:, j], j] = conditional.std(others)[:, 0]
        return filled, shaped_like(X, self._names, stds)

    @row_wise
    def explain(self, X: Any) -> Any:
        """Each cell's two-sided tail probability given the other cells of its row: (n, d), laid out as X is."""
        checks.no_infinite(rows := self._rows(X), self._names)
        if self._d == 1:
            return floats_like(
                X, self._names, self._line("explain").two_sided(rows[:, 0].astype(float))[:, None]
            )
        tails = np.empty(rows.shape)
        for j in range(self._d):
            conditional, others = self._given_others(j, rows)
            tails[:, j] = conditional._two_sided(others, rows[:, j].astype(float))
        return floats_like(X, self._names, tails)

    def _line(self, what: str) -> Lines:
        if self._d > 1:
            raise ValueError(
                f"{what} needs one column, and the model has {self._d}. Take its marginal first."
            )
        return self._whole.line(0)

    def quantile(self, q: ArrayLike) -> Any:
        """The quantiles of a one-column model, in the shape of q."""
        line, levels = self._line("quantile"), checks.probabilities(q, "q")
        return np.reshape([line.quantile(level) for level in levels.ravel().tolist()], levels.shape)[()]

    def cdf(self, upper: Any, lower: Any = None) -> Floats:
        """The probability of lower < x ≤ upper under a one-column model: (n,). A missing bound is no bound."""
        line = self._line("cdf")
        low, high = (self._rows(np.nan if x is None else x)[:, 0].astype(float) for x in (lower, upper))
        low, high = np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
        if (low > high).any():
            raise ValueError(
                f"lower is above upper in row {(low > high).argmax()}. The upper corner comes first."
            )
        passed = line.below(low)
        return np.where(passed > 0.5, line.above(low) - line.above(high), line.below(high) - passed)

    def _table(self, *, whole: bool) -> str:
        columns = zip(
            self.means.T, np.broadcast_to(self._base._covariances.variances, self.means.shape).T, strict=True
        )
        blocks = [[moments_line(title(j, self._names), *column)] for j, column in enumerate(columns)]
        if self._dof is not None:
            blocks[0].insert(0, Line("degrees of freedom", "{:.3g}".format, [self._dof]))
        lines = [side_by_side(self._weights, len(self), blocks, whole=whole)]
        lines += ["Each t is given as centre ± scale."] * (self._dof is not None)
        return "\n".join(
            lines + [f"Noise (label -1) has weight {self.noise_weight:.4g}."] * bool(self._noise)
        )

    def _text(self, *, whole: bool) -> str:
        size = counted(len(self), "Gaussian" if self._dof is None else "t component") + " and noise" * bool(
            self._noise
        )
        return f"RobustMixture of {size} in {counted(self._d, 'column')}\n{self._table(whole=whole)}"
