"""Which options do not go together, and why. Any other pair works, and the manual's list is tested against this."""

from collections.abc import Mapping

from gaussmix.models.parts import UNSOLVED, refuse_pairs

_PLAIN = (
    "categorical",
    "transform:a power",
    "tails",
    "noise",
    "rank",
    "labels",
    "error_cov",
    "intervals",
    "fixed",
    "covariates",
    "predictors",
)
_OF_NUMBERS = ("tails", "noise", "rank", "prior", "fixed:means or covs", "predictors")
_ON_A_SCALE = ("init:an untransformed model", "fixed:means or covs", "prior:a mean or scale", "prior:a model")

# A name is an argument's. What follows a colon narrows it to some of that argument's values.
REFUSED = {
    **UNSOLVED,
    **{
        ("method:variational", other): "Variational Bayes fits plain Gaussians."
        for other in (*_PLAIN, "prior:a model")
    },
    **{("categorical:every column", other): "That is for numeric columns." for other in _OF_NUMBERS},
    **{
        ("transform", other): "Its values are on some scale, which need not be the fit's."
        for other in _ON_A_SCALE
    },
    **{
        ("shape", other): "Any shape finds its own components."
        for other in ("init", "fixed", "labels", "prior", "method:variational", "checkpoint")
    },
    **{
        ("shape", other): "Valleys are sought among numbers, on one scale and in few columns."
        for other in ("categorical", "rank", "transform:a power", "covariates", "predictors")
    },
    **{("covariates", other): "The logit sets the weights." for other in ("fixed:weights", "prior:a model")},
    **{("predictors", other): "The regressions set the means." for other in ("fixed:means", "prior")},
    ("prior:a model", "categorical"): "Only numeric columns are adapted.",
    (
        "rank",
        "prior:a mean or scale",
    ): "Beside loadings, a prior holds only the diagonal, by the data's own scale.",
    ("rank", "init:a model of another rank"): "A start must have as many loadings as the fit.",
    ("rank", "device:a GPU"): "The GPU back end has no stage for loadings.",
}


def refuse(asked: Mapping[str, object]) -> None:
    """Refuse the first pair of the table of which both are true in ``asked``."""
    refuse_pairs(asked, REFUSED)


def goes_with(option: str, asked: Mapping[str, object]) -> bool:
    return not any(
        all(name == option or asked.get(name) for name in pair) for pair in REFUSED if option in pair
    )
