"""The ranks that ``select`` tries."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from gaussmix.engine.rules.families import Family
from gaussmix.errors import InputError
from gaussmix.fitting.combinations import refuse
from gaussmix.search.settings import rank_wanted

# From so many columns, these ranks have far fewer parameters than a full covariance, and are tried unasked.
_WIDE, _USUAL = 40, (1, 2, 4, 8, 16)


def ranks_wanted(rank: Any) -> list[int | None]:
    """None stands for the families without loadings."""
    listed = rank if isinstance(rank, Iterable) and not isinstance(rank, str) else [rank]
    if not (ranks := [None if q is None else rank_wanted(q) for q in listed]):
        raise ValueError("There is nothing to choose from. Give at least one rank, or leave it out.")
    return ranks


def unasked_families(d: int, asked: dict[str, object]) -> dict[Family, str]:
    """Low-rank families for wide data, if the other options allow any."""
    with suppress(InputError):
        refuse(asked | {"rank": True})
        return {Family.named("VVI", d, q): "VVI" for q in _USUAL if d >= _WIDE}
    return {}
