"""The ranks that ``select`` tries."""

from gaussmix.engine.rules.families import Family
from gaussmix.fitting.combinations import goes_with

# From so many columns, these ranks have far fewer parameters than a full covariance, and are tried unasked.
_WIDE, _USUAL = 40, (1, 2, 4, 8, 16)


def unasked_families(d: int, asked: dict[str, object]) -> dict[Family, str]:
    """Low-rank families for wide data, if the other options allow any."""
    # With errors or intervals, loadings cost as much as full covariances.
    is_quick = goes_with("rank", asked) and not (asked.get("error_cov") or asked.get("intervals"))
    return {Family.named("VVI", d, q): "VVI" for q in _USUAL if is_quick and d >= _WIDE}
