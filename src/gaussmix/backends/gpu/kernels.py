# Triton reads annotations as part of its language, where only tl.constexpr has a meaning.
# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-calls, allow-untyped-decorators
"""The fused Triton kernel, for contiguous rows without gaps.

A program takes SPAN rows at a time. It scores them into its own (k, SPAN) scratch, normalises them,
and adds their moments to its own float64 sums. Programs share nothing, so no result depends on timing.

Parameters are padded with zeros to whole blocks of WIDTH columns and GROUP components. In float32
a point is a pair, the rounded value and the remainder, so that its rounding costs no accuracy.
"""

import triton
import triton.language as tl

# What a pass is to produce. One kernel serves all four, so that a fit and its predictions compile once.
SUMS, PARTITION_SUMS, SCORES, POSTERIOR = map(tl.constexpr, range(4))


@triton.jit
def _load_rows(rows, i, columns, count, d):
    return tl.load(rows + i * d + columns, mask=(i < count) & (columns < d), other=0.0)


@triton.jit
def _deviations(x, point, width):
    deviations = x - tl.load(point)
    if x.dtype == tl.float32:
        deviations -= tl.load(point + width)
    return deviations


@triton.jit
def _round_to_tf32(x):
    return ((x.to(tl.int32, bitcast=True) + 0x1000) & -0x2000).to(tl.float32, bitcast=True)


@triton.jit
def _whiten(deviations, factor, WIDTH: tl.constexpr, PRODUCTS: tl.constexpr):
    if PRODUCTS == "split":
        # Three TF32 products of leading and trailing halves carry float32's digits. Small terms go first.
        leading, leading_factor = _round_to_tf32(deviations), tl.load(factor)
        white = tl.dot(deviations - leading, leading_factor, input_precision="tf32")
        white = tl.dot(leading, tl.load(factor + WIDTH * WIDTH), white, input_precision="tf32")
        white = tl.dot(leading, leading_factor, white, input_precision="tf32")
    elif PRODUCTS == "tf32":
        white = tl.dot(_round_to_tf32(deviations), tl.load(factor), input_precision="tf32")
    else:
        white = tl.dot(deviations, tl.load(factor), input_precision="ieee")
    return white


@triton.jit
def _transposed(y):
    return tl.trans(y) if len(y.shape) == 2 else tl.permute(y, (0, 2, 1))


@triton.jit
def _gram(y, PRODUCTS: tl.constexpr):
    """A matrix, or a stack of them, whose symmetric part is y yᵀ."""
    if PRODUCTS == "float64":
        gram = tl.dot(y, _transposed(y), input_precision="ieee")
    else:
        leading = _round_to_tf32(y)
        if PRODUCTS == "split":
            # The two cross terms are each other's transposes, so one product stands for both.
            gram = tl.dot(2 * (y - leading), _transposed(leading), input_precision="tf32")
            gram = tl.dot(leading, _transposed(leading), gram, input_precision="tf32")
        else:
            gram = tl.dot(leading, _transposed(leading), input_precision="tf32")
    return gram


@triton.jit
def _score_full(
    rows, constants, means, factors, scratch, count, d, k,
    SPAN: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr, PRODUCTS: tl.constexpr,
):  # fmt: skip
    columns = tl.arange(0, WIDTH)
    # Factors are stored transposed, which is how tensor cores read their second operand.
    factor = factors + columns[:, None] + columns[None, :] * WIDTH
    for start in range(0, count, ROWS):
        i = start + tl.arange(0, ROWS)
        x = _load_rows(rows, i[:, None], columns[None, :], count, d)
        for j in range(k):
            deviations = _deviations(x, means + j * 2 * WIDTH + columns[None, :], WIDTH)
            white = _whiten(deviations, factor + j * 2 * WIDTH * WIDTH, WIDTH, PRODUCTS)
            tl.store(scratch + j * SPAN + i, tl.load(constants + j) - 0.5 * tl.sum(white * white, 1))


@triton.jit
def _score_diagonal(
    rows, constants, means, factors, scratch, count, d, k,
    SPAN: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr, GROUP: tl.constexpr,
):  # fmt: skip
    width = tl.cdiv(d, WIDTH) * WIDTH
    for start in range(0, count, ROWS):
        i = start + tl.arange(0, ROWS)
        for group in range(0, k, GROUP):
            j = group + tl.arange(0, GROUP)
            squares = tl.zeros((GROUP, ROWS, WIDTH), rows.dtype.element_ty)
            for block in range(0, d, WIDTH):
                columns = block + tl.arange(0, WIDTH)[None, None, :]
                x = _load_rows(rows, i[None, :, None], columns, count, d)
                cells = j[:, None, None] * 2 * width + columns
                white = _deviations(x, means + cells, width) * tl.load(factors + cells)
                squares += white * white
            scores = tl.load(constants + j)[:, None] - 0.5 * tl.sum(squares, 2)
            tl.store(scratch + j[:, None] * SPAN + i[None, :], scores)


@triton.jit
def _score(
    rows, constants, means, factors, scratch, count, d, k,
    SPAN: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr, GROUP: tl.constexpr,
    DIAGONAL: tl.constexpr, PRODUCTS: tl.constexpr,
):  # fmt: skip
    """Fill the scratch with scores. Return each row's best, whose it is, and Σ exp(score − best)."""
    if DIAGONAL:
        _score_diagonal(rows, constants, means, factors, scratch, count, d, k, SPAN, WIDTH, ROWS, GROUP)
    else:
        _score_full(rows, constants, means, factors, scratch, count, d, k, SPAN, WIDTH, ROWS, PRODUCTS)
    tl.debug_barrier()
    i = tl.arange(0, SPAN)
    best = tl.full((SPAN,), float("-inf"), scratch.dtype.element_ty)
    label = tl.zeros((SPAN,), tl.int32)
    for j in range(k):
        score = tl.load(scratch + j * SPAN + i)
        label = tl.where(score > best, j, label)
        best = tl.where(score > best, score, best)
    total = tl.zeros((SPAN,), scratch.dtype.element_ty)
    for j in range(k):
        total += tl.exp(tl.load(scratch + j * SPAN + i) - best)
    return best, label, total


@triton.jit
def _add_to(sums, values):
    tl.store(sums, tl.load(sums) + values.to(tl.float64))


@triton.jit
def _add_full(
    rows, centres, roots, first, scatter, count, d, j,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, GROUP: tl.constexpr, PRODUCTS: tl.constexpr,
):  # fmt: skip
    columns = tl.arange(0, WIDTH)
    centre = centres + j[:, None, None] * 2 * WIDTH + columns[None, :, None]
    linear = tl.zeros((GROUP, WIDTH, ROWS), rows.dtype.element_ty)
    square = tl.zeros((GROUP, WIDTH, WIDTH), rows.dtype.element_ty)
    for start in range(0, count, ROWS):
        i = start + tl.arange(0, ROWS)[None, None, :]
        root = tl.load(roots[:, None, None] + i)
        y = root * _deviations(_load_rows(rows, i, columns[None, :, None], count, d), centre, WIDTH)
        linear += root * y
        # Tensor cores truncate as they add, so a long sum inside them would be biased. The halving
        # keeps the compiler from moving this sum there.
        if GROUP == 1:
            # Warps divide a stack between them, and only a plain matrix is divided within.
            square += 0.5 * _gram(tl.reshape(y, (WIDTH, ROWS)), PRODUCTS)[None, :, :]
        else:
            square += 0.5 * _gram(y, PRODUCTS)
    cells = j[:, None] * WIDTH + columns[None, :]
    _add_to(first + cells, tl.sum(linear, 2))
    _add_to(scatter + cells[:, :, None] * WIDTH + columns[None, None, :], 2 * square)


@triton.jit
def _add_diagonal(
    rows, centres, roots, first, scatter, count, d, j,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, GROUP: tl.constexpr,
):  # fmt: skip
    width = tl.cdiv(d, WIDTH) * WIDTH
    for block in range(0, d, WIDTH):
        columns = block + tl.arange(0, WIDTH)
        centre = centres + j[:, None, None] * 2 * width + columns[None, None, :]
        linear = tl.zeros((GROUP, ROWS, WIDTH), rows.dtype.element_ty)
        square = tl.zeros((GROUP, ROWS, WIDTH), rows.dtype.element_ty)
        for start in range(0, count, ROWS):
            i = start + tl.arange(0, ROWS)[None, :, None]
            root = tl.load(roots[:, None, None] + i)
            y = root * _deviations(_load_rows(rows, i, columns[None, None, :], count, d), centre, width)
            linear += root * y
            square += y * y
        cells = j[:, None] * width + columns[None, :]
        _add_to(first + cells, tl.sum(linear, 1))
        _add_to(scatter + cells, tl.sum(square, 1))


@triton.jit
def _store_posterior(scratch, best, total, posterior, count, k, SPAN: tl.constexpr):
    i = tl.arange(0, SPAN)[:, None]
    # Four components at a time fill a 32-byte sector of each row.
    for group in range(0, k, 4):
        j = group + tl.arange(0, 4)[None, :]
        inside = (i < count) & (j < k)
        score = tl.load(scratch + j * SPAN + i, mask=inside)
        tl.store(posterior + i * k + j, tl.exp(score - best[:, None]) / total[:, None], mask=inside)


@triton.jit
def _weigh_scores(scratch, best, total, weight, totals, k, SPAN: tl.constexpr, GROUP: tl.constexpr):
    """Add to the log-likelihood, and replace each score by the root of its share."""
    i = tl.arange(0, SPAN)
    used, doubt = weight > 0, tl.log(total).to(tl.float64)
    _add_to(totals, tl.sum(tl.where(used, weight * (best + doubt), 0.0)))
    _add_to(totals + 1, -tl.sum(tl.where(used, weight * doubt, 0.0)))
    scale = tl.sqrt(weight.to(total.dtype) / total)
    # Responsibilities so small that their products would underflow count as zero.
    negligible = -690.0 if total.dtype == tl.float64 else -60.0
    for j in range(k):
        behind = tl.load(scratch + j * SPAN + i) - best
        tl.store(
            scratch + j * SPAN + i, tl.where(used & (behind > negligible), scale * tl.exp(0.5 * behind), 0.0)
        )
    for j in range(k, tl.cdiv(k, GROUP) * GROUP):
        tl.store(scratch + j * SPAN + i, 0.0)


@triton.jit
def _add_moments(
    rows, centres, scratch, counts, first, scatter, count, d, k,
    SPAN: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr, GROUP: tl.constexpr,
    DIAGONAL: tl.constexpr, PRODUCTS: tl.constexpr,
):  # fmt: skip
    """The scratch holds √(weight × responsibility), which makes the scatter a Gram matrix."""
    for group in range(0, k, GROUP):
        j = group + tl.arange(0, GROUP)
        roots = scratch + j * SPAN
        root = tl.load(roots[:, None] + tl.arange(0, SPAN)[None, :])
        mass = tl.sum(root * root, 1)
        if tl.max(mass) > 0:
            _add_to(counts + j, mass)
            if DIAGONAL:
                _add_diagonal(rows, centres, roots, first, scatter, count, d, j, WIDTH, ROWS, GROUP)
            else:
                _add_full(rows, centres, roots, first, scatter, count, d, j, WIDTH, ROWS, GROUP, PRODUCTS)


@triton.jit(do_not_specialize=["task", "n", "slots", "weighted"])
def run_pass(
    task, rows, n, d, sizes, slots, constants, means, factors, scratch,
    weighted, weights, partition, centres, counts, first, scatter, totals,
    logpdf, labels, certainty, posterior,
    SPAN: tl.constexpr, WIDTH: tl.constexpr, SCORE_ROWS: tl.constexpr, MOMENT_ROWS: tl.constexpr,
    GROUP: tl.constexpr, DIAGONAL: tl.constexpr, PRODUCTS: tl.constexpr,
):  # fmt: skip
    """The grid is (programs, models). A model uses the first ``sizes[model]`` of its ``slots`` components.

    The second line of arguments serves the two sums, and the third the scores.
    """
    model = tl.program_id(1).to(tl.int64)
    program = model * tl.num_programs(0) + tl.program_id(0)
    width = tl.cdiv(d, WIDTH) * WIDTH
    area = width if DIAGONAL else WIDTH * WIDTH
    k = tl.load(sizes + model)
    partition += model * n
    constants += model * slots
    means += model * slots * 2 * width
    centres += model * slots * 2 * width
    factors += model * slots * 2 * area
    scratch += program * slots * SPAN
    counts += program * slots
    first += program * slots * width
    scatter += program * slots * area
    i = tl.arange(0, SPAN)
    for start in range(tl.program_id(0) * SPAN, n, tl.num_programs(0) * SPAN):
        span, count = rows + start * d, tl.minimum(n - start, SPAN)
        weight = tl.load(weights + start + i, mask=i < count * weighted, other=1.0)
        weight = tl.where(i < count, weight, 0.0)
        if task == PARTITION_SUMS:
            given = tl.load(partition + start + i, mask=i < count, other=0)
            for slot in range(slots):
                tl.store(scratch + slot * SPAN + i, tl.where(given == slot, tl.sqrt(weight), 0.0))
        else:
            best, label, total = _score(
                span, constants, means, factors, scratch, count, d, k,
                SPAN, WIDTH, SCORE_ROWS, GROUP, DIAGONAL, PRODUCTS,
            )  # fmt: skip
            if task == SUMS:
                _weigh_scores(scratch, best, total, weight, totals + 2 * program, k, SPAN, GROUP)
            else:
                tl.store(logpdf + start + i, best.to(tl.float64) + tl.log(total), mask=i < count)
                tl.store(labels + start + i, label, mask=i < count)
                tl.store(certainty + start + i, 1 / total, mask=i < count)
                if task == POSTERIOR:
                    _store_posterior(scratch, best, total, posterior + start * k, count, k, SPAN)
        tl.debug_barrier()
        if task < SCORES:
            _add_moments(
                span, centres, scratch, counts, first, scatter, count, d, k,
                SPAN, WIDTH, MOMENT_ROWS, GROUP, DIAGONAL, PRODUCTS,
            )  # fmt: skip
            tl.debug_barrier()
