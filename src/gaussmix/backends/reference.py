"""The algorithm in plain NumPy: slow, readable, and the oracle that other back ends are tested against."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gaussmix._types import Floats, Ints, Mask
from gaussmix.backends.base import Backend
from gaussmix.backends.joint import accumulate_jointly, evaluate_jointly
from gaussmix.covariance import LOG_2PI, Form
from gaussmix.data import RowBlock
from gaussmix.stats import (
    EVERY_FEATURE,
    GATE,
    LEVELS,
    LOADINGS,
    NOISE,
    SLOPES,
    TAILS,
    Components,
    Request,
    Scores,
    Stats,
    Survey,
    blank_sums,
    log_weights,
)

# Where a density has fallen by exp(−_FALL), what lies beyond is below rounding.
_FALL = 38
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(44)
_MOST_SWEEPS, _SETTLED = 100, 1e-10


class _Completion(NamedTuple):
    """The rows as one component sees them."""

    score: Floats  # (n,) log of weight × density of the observed cells
    rows: Floats  # (n, d) with conditional means in the gaps
    gaps: list[tuple[Ints, Ints, Floats]]  # for each pattern: its rows, its columns and Λmm⁻¹
    tails: Floats | None  # (n, 4) the terms of a t's sums, of which u is the first


def _student(squares: Floats, p: Ints, dof: float) -> tuple[Floats, Floats]:
    """What a t's log density has in place of a Gaussian's −δ / 2, and the terms of its sums."""
    from scipy.special import digamma, gammaln, polygamma

    a, b, stretch, u = dof / 2, (dof + p) / 2, np.log1p(squares / dof), (dof + p) / (dof + squares)
    slope = (digamma(b) - digamma(a) - stretch + 1 - u) / 2
    bend = (polygamma(1, b) - polygamma(1, a)) / 4 + (squares / dof - 1 + u) / (dof + squares) / 2
    terms = np.column_stack([u, np.full(len(u), dof), slope, bend])
    return gammaln(b) - gammaln(a) - p / 2 * np.log(a) - b * stretch, terms


def _complete(
    rows: Floats, log_weight: float, mean: Floats, factor: Floats, dof: float | None
) -> _Completion:
    missing = np.isnan(rows)
    deviations = np.where(missing, 0.0, rows - mean)
    # A column whose pivot is 0 has no density of its own.
    pivots = factor.diagonal()[own := factor.diagonal() != 0]
    score = np.full(len(rows), log_weight + np.log(pivots).sum() - len(pivots) / 2 * LOG_2PI)
    gaps: list[tuple[Ints, Ints, Floats]] = []
    for pattern in np.unique(missing[missing.any(axis=1)], axis=0):
        members, columns = np.flatnonzero((missing == pattern).all(axis=1)), np.flatnonzero(pattern)
        precision = factor[columns] @ factor.T
        block = precision[:, columns]
        deviations[np.ix_(members, columns)] = -np.linalg.solve(block, precision @ deviations[members].T).T
        score[members] += (len(columns) * LOG_2PI - np.linalg.slogdet(block)[1]) / 2
        gaps.append((members, columns, np.linalg.inv(block)))
    with np.errstate(over="ignore", invalid="ignore"):
        squares = np.square(deviations @ factor).sum(axis=1)
        fall, tails = (
            (-squares / 2, None) if dof is None else _student(squares, (own & ~missing).sum(axis=1), dof)
        )
        score += fall
    score[missing.all(axis=1)] = log_weight
    return _Completion(score, np.where(missing, mean + deviations, rows), gaps, tails)


class _Truncated(NamedTuple):
    """With z = (x − peak) / sd, the density is in proportion to exp(−slope z − z² / 2). The rest are in z."""

    peak: float
    sd: float
    slope: float
    area: float
    mean: float
    variance: float

    @staticmethod
    def of(centre: float, sd: float, low: float, high: float) -> "_Truncated":
        """By quadrature, since the closed forms cancel in a far tail and in a narrow interval."""
        peak = min(max(centre, low), high)
        slope = (peak - centre) / sd
        reach = 2 * _FALL / (abs(slope) + np.sqrt(slope * slope + 2 * _FALL))
        start, stop = max((low - peak) / sd, -reach), min((high - peak) / sd, reach)
        z = (start + stop) / 2 + (stop - start) / 2 * _NODES
        mass = _NODE_WEIGHTS * np.exp(-z * (slope + z / 2))
        mean = mass @ z / mass.sum()
        variance = max(mass @ (z - mean) ** 2 / mass.sum(), 1e-100)
        return _Truncated(peak, sd, slope, mass.sum() * (stop - start) / 2, mean, variance)


def _within(
    row: Floats, bounds: Floats, mean: Floats, precision: Floats
) -> tuple[Floats, Ints, Floats, float]:
    """For one row and its ``RowBlock.bounds``, under one component.

    Given its exact cells, a row's other cells are a Gaussian cut to a box. Expectation propagation stands a Gaussian
    q in for that (Cunningham, Hennig and Lacoste-Julien 2011). For each interval in turn, it takes that interval's
    effect out of q, which leaves the *cavity*, cuts the cavity to the interval, and gives q the resulting mean and
    variance. With one interval in a row, or independent ones, the first sweep is exact.

    Returns:
        The row with expected values in its intervals and gaps, those columns, their covariance, and what to add
        to the filled row's log density to get the row's own.
    """
    ends = {int(column): (low, high) for column, low, high in bounds if column >= 0}
    unknown = np.union1d(np.flatnonzero(np.isnan(row)), list(ends))
    block, x = precision[np.ix_(unknown, unknown)], row.copy()
    x[unknown] = mean[unknown]
    cov, log_det = np.linalg.inv(block), -np.linalg.slogdet(block)[1]
    x[unknown] -= cov @ precision[unknown] @ (x - mean)
    sites: dict[int, _Truncated] = {}
    for _ in range(_MOST_SWEEPS):
        moved = 0.0
        for a, j in enumerate(unknown.tolist()):
            if j not in ends:
                continue
            # The usual 1 / cov[a, a] − (the site's precision) would cancel for a narrow interval.
            cavity = cov[a, a] / (block[a] @ cov[a])
            site = sites[a] = _Truncated.of(x[j] - precision[j] @ (x - mean) * cavity, cavity**0.5, *ends[j])
            step, ratio = site.peak + site.sd * site.mean - x[j], site.variance * cavity / cov[a, a]
            moved = max(moved, abs(step) / site.sd, abs(site.variance - cov[a, a] / cavity))
            own = cov[a].copy()
            x[unknown] += own / own[a] * step
            cov += (ratio - 1) * np.outer(own, own / own[a])
            cov[a] = cov[:, a] = own * ratio
            log_det += np.log(ratio)
        if not moved > _SETTLED:
            break
    # −KL(q ‖ the Gaussian), and for each interval its log probability under the cavity plus KL(q ‖ cavity).
    correction = (log_det - (block * cov).sum() + (len(unknown) - len(sites)) * (LOG_2PI + 1)) / 2
    for a, site in sites.items():
        z, variance = (x[unknown[a]] - site.peak) / site.sd, cov[a, a] / site.sd**2
        correction += np.log(site.area / variance**0.5) + z * (site.slope + z / 2) + variance / 2
    return x, unknown, cov, correction


def _confine(rows: Floats, bounds: Floats, log_weight: float, mean: Floats, factor: Floats) -> _Completion:
    """A row with an interval is a pattern of its own, and is scored at its expected values."""
    rows, corrections, patterns = rows.copy(), np.zeros(len(rows)), []
    for i in np.flatnonzero((bounds[..., 0] >= 0).any(axis=1)):
        rows[i], columns, cov, corrections[i] = _within(rows[i], bounds[i], mean, factor @ factor.T)
        patterns.append((np.array([i]), columns, cov))
    found = _complete(rows, log_weight, mean, factor, None)
    return found._replace(score=found.score + corrections, gaps=found.gaps + patterns)


def _deconvolve(rows: Floats, errors: Floats, log_weight: float, mean: Floats, factor: Floats) -> _Completion:
    """The error-free values are unobserved in every cell, and each row is a pattern of its own."""
    cov, columns = np.linalg.inv(factor @ factor.T), np.arange(len(mean))
    found = _Completion(np.full(len(rows), log_weight), np.empty(rows.shape), [], None)
    for i, (row, error) in enumerate(zip(rows, errors, strict=True)):
        seen = ~np.isnan(row)
        total = (cov + (np.diag(error) if error.ndim == 1 else error))[np.ix_(seen, seen)]
        apart, gain = (row - mean)[seen], np.linalg.solve(total, cov[seen]).T
        squares = apart @ np.linalg.solve(total, apart)
        found.score[i] -= (squares + np.linalg.slogdet(total)[1] + len(apart) * LOG_2PI) / 2
        found.rows[i] = mean + gain @ apart
        found.gaps.append((np.array([i]), columns, cov - gain @ cov[seen]))
    return found


def _indicators(codes: Ints, n_levels: int) -> Mask:
    """(n, L): which levels each row has. A gap has none, which leaves its column out of the density."""
    has: Mask = (codes[:, :, None] == np.arange(n_levels)).any(axis=1)
    return has


def _noise_score(block: RowBlock, noise: Floats) -> Floats:
    d = block.values.shape[1]
    log_widths, centres, levels = np.split(noise[1:], [d, 2 * d])
    logs = np.where(np.isnan(block.values), 0, -log_widths)
    for row, slot in () if block.bounds is None else np.argwhere(block.bounds[..., 0] >= 0):
        j = int(block.bounds[row, slot, 0])
        inside = ((block.bounds[row, slot, 1:] - centres[j]) / np.exp(log_widths[j])).clip(-0.5, 0.5)
        logs[row, j] = log_weights(np.diff(inside))[0]
    score: Floats = noise[0] + logs.sum(axis=1)
    if block.codes is not None:
        score += np.append(levels, 0)[block.codes].sum(axis=1)
    return score if block.labels is None else np.where(block.labels < 0, score, -np.inf)


def _gate(block: RowBlock, components: Components, model: int) -> tuple[Floats, Floats]:
    """(n, 1 + q) terms, and (n, k) log probabilities."""
    own, q = components.extras[GATE][model], block.covariates.shape[1]
    terms = np.column_stack([np.ones(len(block)), block.covariates - own[0, q + 2 :]])
    logits = np.where(components.log_weights[model] > -np.inf, terms @ own[:, 1 : q + 2].T, -np.inf)
    return terms, logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


def _gate_sums(block: RowBlock, components: Components, model: int, shares: Floats) -> Floats:
    terms, logs = _gate(block, components, model)
    expected = shares.sum(axis=1, keepdims=True) * np.exp(logs)
    bends = np.einsum("nk,ni,nj->kij", -2 * expected * np.expm1(logs), terms, terms)
    logits = components.extras[GATE][model, :, 1 : terms.shape[1] + 1]
    return np.dstack([bends, (shares - expected).T @ terms, shares.sum(axis=0)[:, None] * logits])


def _expect(
    block: RowBlock, components: Components, model: int, noise: Floats | None = None
) -> tuple[list[_Completion], Floats, Floats]:
    """The E-step of one model: each component's completion, the log densities, the responsibilities.

    With ``noise``, those have one more column.
    """
    logs, means = components.log_weights[model], components.means[model]
    factors = components.form.dense(components.factors[[model]], len(means))[0]
    exact = block.values.astype(np.float64)
    dofs = components.extras[TAILS][model] if TAILS in components.extras else [None] * len(means)
    completions = [
        _confine(exact, block.bounds, *component[:3])
        if block.bounds is not None
        else _complete(exact, *component)
        if block.errors is None
        else _deconvolve(exact, block.errors, *component[:3])
        for component in zip(logs, means, factors, dofs, strict=True)
    ]
    scores = np.stack([completion.score for completion in completions], axis=1)
    if LEVELS in components.extras:
        logs = components.extras[LEVELS][model]
        scores += np.where(_indicators(block.codes, logs.shape[1])[:, None], logs, 0).sum(axis=2)
    if GATE in components.extras:
        scores += components.extras[GATE][model, :, 0] + _gate(block, components, model)[1]
    if block.labels is not None:
        known = block.labels[:, None]
        scores[(known >= 0) & (known != np.arange(len(means)))] = -np.inf
    if noise is not None:
        scores = np.column_stack([scores, _noise_score(block, noise)]) - np.logaddexp(0, noise[0])
    with np.errstate(invalid="ignore"):
        top = scores.max(axis=1, keepdims=True)
        # A row that no component can give has no shares.
        shares = np.where(top == -np.inf, 0, np.exp(scores - top))
        total = np.maximum(shares.sum(axis=1, keepdims=True), 1)
        return completions, (top + np.log(total))[:, 0], shares / total


def _counted(block: RowBlock) -> RowBlock:
    """The block with values of 0 where a row is not used, and with a weight for every row."""
    return replace(block, values=np.where(block.used[:, None], block.values, 0), weights=block.frequencies)


class ReferenceBackend(Backend):
    features = EVERY_FEATURE

    def accumulate(self, block: RowBlock, request: Request) -> Stats:
        components, centres, labels = request[:3]
        centres = components.means if centres is None else centres
        if request.ranges is not None:
            return self._accumulate_ranges(block, components, centres, labels, request.ranges)
        m, k, d = centres.shape
        if SLOPES in components.extras or LOADINGS in components.extras:
            return accumulate_jointly(self, block, request)
        extras = blank_sums(components.extras)
        sums = map(np.zeros, [(m, k), (m, k, d), (m, k, d, d), (m,), (m,)])
        stats = Stats(centres, components.form, *sums, extras=extras)
        used, block = block.used, _counted(block)
        # A partition's moments are those of the rows as they were measured.
        block = block if labels is None else replace(block, errors=None)
        weights = block.weights
        for model in range(m):
            noise = components.extras[NOISE][model, 0] if NOISE in extras else None
            completions, logpdf, posterior = _expect(block, components, model, noise)
            if labels is None:
                stats.loglik[model] = weights[used] @ logpdf[used]
                stats.log_certainty[model] = weights @ np.log(
                    np.where(posterior.any(axis=1), posterior.max(axis=1), 1)
                )
            else:
                posterior = np.eye(k)[labels[model]]
            if LEVELS in extras:
                counts = extras[LEVELS][model]
                counts[:] = (weights * posterior[:, :k].T) @ _indicators(block.codes, counts.shape[1])
            if GATE in extras:
                extras[GATE][model] = _gate_sums(
                    block, components, model, weights[:, None] * posterior[:, :k]
                )
            if NOISE in extras:
                extras[NOISE][model] = weights @ posterior[:, -1]
            for j, completion in enumerate(completions):
                shares = pulls = weights * posterior[:, j]
                if completion.tails is not None:
                    extras[TAILS][model, j] = shares @ completion.tails
                    pulls = shares * completion.tails[:, 0]
                deviations = completion.rows - centres[model, j]
                stats.counts[model, j] = shares.sum()
                stats.first[model, j] = pulls @ deviations
                stats.scatter[model, j] = (pulls * deviations.T) @ deviations
                for members, columns, cov in completion.gaps:
                    stats.scatter[model, j][np.ix_(columns, columns)] += shares[members].sum() * cov
        if components.form is Form.DIAGONAL:
            stats.scatter = Form.FULL.diagonals(stats.scatter).copy()
        elif components.form is Form.TIED:
            stats.scatter = stats.scatter.sum(axis=1, keepdims=True)
        return stats

    def _accumulate_ranges(
        self, block: RowBlock, components: Components, centres: Floats, labels: Ints | None, ranges: Ints
    ) -> Stats:
        each = []
        for i, (start, stop) in enumerate(ranges):
            model, known = slice(i, i + 1), None if labels is None else labels[:, start:stop]
            each.append(
                self.accumulate(block[start:stop], Request(components.pick(model), centres[model], known))
            )
        sums = [own.sums() for own in each]
        extras = {name: np.concatenate([own.extras[name] for own in each]) for name in each[0].extras}
        return Stats(centres, components.form, *map(np.concatenate, zip(*sums, strict=True)), extras=extras)

    def evaluate(
        self,
        block: RowBlock,
        components: Components,
        *,
        labels: bool = False,
        posterior: bool = False,
        fill: bool = False,
    ) -> Scores:
        if SLOPES in components.extras or LOADINGS in components.extras:
            return evaluate_jointly(self, block, components, labels=labels, posterior=posterior, fill=fill)
        rows = block.values
        completions, logpdf, shares = _expect(block, components, 0)
        scores = Scores(logpdf, posterior=shares if posterior else None)
        if labels:
            scores = scores._replace(labels=shares.argmax(axis=1), certainty=shares.max(axis=1))
        if not fill:
            return scores
        pairs = list(zip(shares.T[:, :, None], completions, strict=True))
        unknown = np.isnan(rows) | (block.errors is not None)
        if block.bounds is not None:
            unknown |= (block.bounds[..., :1] == np.arange(rows.shape[1])).any(axis=1)
        filled = np.where(unknown, sum(share * completion.rows for share, completion in pairs), rows)
        variances = np.zeros(rows.shape)
        for share, completion in pairs:
            variances += share * (completion.rows - filled) ** 2
            for members, columns, cov in completion.gaps:
                variances[np.ix_(members, columns)] += share[members] * cov.diagonal()
        return scores._replace(filled=filled, variances=variances)

    def survey(self, block: RowBlock) -> Survey:
        rows, weights = _counted(block).values, block.frequencies
        missing = np.isnan(rows)
        cell_weights = weights[:, None] * ~missing
        values = np.where(np.isfinite(rows), rows, 0).astype(np.float64)
        observed = cell_weights.sum(axis=0)
        mean = (cell_weights * values).sum(axis=0) / np.where(observed > 0, observed, 1)
        infinite = np.argwhere(np.isinf(rows))
        return Survey(
            length=len(rows),
            n_rows=int(np.count_nonzero(weights)),
            n_missing=int(missing[weights > 0].sum()),
            total=float(weights.sum()),
            observed=observed,
            mean=mean,
            squares=(cell_weights * (values - mean) ** 2).sum(axis=0),
            infinite=(int(infinite[0, 0]), int(infinite[0, 1])) if len(infinite) else None,
        )
