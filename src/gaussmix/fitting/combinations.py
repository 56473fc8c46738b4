"""Which options do not go together. Any other pair works."""

from gaussmix.errors import InputError

_NOT_ROBUST = [
    *("categorical", "transform", "fixed", "checkpoint", "method:variational"),
    *("rank", "error_cov", "intervals"),
]
# A name is an argument's. What follows a colon narrows it to some of that argument's values.
REFUSED = {
    "tails": [*_NOT_ROBUST, "prior"],
    "noise": [*_NOT_ROBUST, "labels"],
    "init:t components or noise": ["categorical", "fixed", "checkpoint", "rank"],
    "categorical": ["method:variational"],
    "prior:a model": ["method:variational", "categorical", "transform", "noise"],
    "fixed": ["method:variational"],
    # Each of these is on some scale, and it would not be the fit's.
    "transform": [
        "checkpoint",
        "init:an untransformed model",
        "fixed:means or covs",
        "prior:a mean or scale",
    ],
    "transform:a power": ["method:variational"],
    "labels": ["checkpoint", "method:variational"],
    "error_cov": ["checkpoint", "method:variational", "transform", "tails", "noise", "rank", "intervals"],
    "rank": [
        "categorical",
        "transform",
        "prior",
        "fixed",
        "method:variational",
        "checkpoint",
        "device:a GPU",
        "init:a model of another rank",
        "tails",
        "noise",
        "intervals",
    ],
    "intervals": [
        "checkpoint",
        "method:variational",
        "transform",
        "init:t components or noise",
    ],
    "categorical:every column": ["prior", "fixed"],
}


def refuse(asked: dict[str, object]) -> None:
    """Refuse the first pair of the table of which both are true in ``asked``."""
    for first, others in REFUSED.items():
        for second in others:
            if asked.get(first) and asked.get(second):
                a, b = (name.replace(":", " (") + ")" * (":" in name) for name in (first, second))
                names = (f"{{{name.partition(':')[0]}}}" for name in (first, second))
                raise InputError(f"{a} does not go with {b}.", f"Leave out {', or '.join(names)}.")
