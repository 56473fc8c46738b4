"""The ranks that ``select`` tries."""

from contextlib import suppress

from gaussmix.engine.rules.families import Family
from gaussmix.errors import InputError
from gaussmix.fitting.combinations import refuse

# From so many columns, these ranks have far fewer parameters than a full covariance, and are tried unasked.
_WIDE, _USUAL = 40, (1, 2, 4, 8, 16)


def unasked_families(d: int, asked: dict[str, object]) -> dict[Family, str]:
    """Low-rank families for wide data, if the other options allow any."""
    with suppress(InputError):
        refuse(asked | {"rank": True})
        return {Family.named("VVI", d, q): "VVI" for q in _USUAL if d >= _WIDE}
    return {}
