"""The parts, and the fields of a row, that cannot be scored together."""

from collections.abc import Mapping

from gaussmix.errors import InputError

# By the options of ``fit``, with the reason.
UNSOLVED = {
    ("error_cov", "tails"): "A t plus a Gaussian error has no density in closed form.",
    ("error_cov", "transform"): "An error that is Gaussian in the data's units is not so once transformed.",
    ("error_cov", "intervals"): "The value behind a cell with both has no moments in closed form.",
    ("intervals", "tails"): "A t that is cut to a box has no moments in closed form.",
    ("error_cov", "predictors"): "The kernel's stage for errors takes no regression.",
    ("predictors", "rank"): "Slopes and loadings would need one regression for both.",
}


def refuse_pairs(asked: Mapping[str, object], pairs: Mapping[tuple[str, str], str] = UNSOLVED) -> None:
    """Refuse the first pair of which both are true in ``asked``. A colon narrows an option to some of its values."""
    for pair, reason in pairs.items():
        if all(map(asked.get, pair)):
            a, b = (name.replace(":", " (") + ")" * (":" in name) for name in pair)
            names = (f"{{{name.partition(':')[0]}}}" for name in pair)
            raise InputError(f"{a} does not go with {b}. {reason}", f"Leave out {', or '.join(names)}.")
