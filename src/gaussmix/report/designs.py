"""The sections of a report on covariates and predictors."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from gaussmix.engine.batch import Fitted
from gaussmix.inference.review import Review
from gaussmix.plot._regression import draw_lines, draw_membership
from gaussmix.plot._style import axes_for
from gaussmix.report.pictures import picture

_MOST_PICTURES, _MOST_CLUSTERS, _MOST_COLUMNS, _HEIGHT = 4, 10, 6, 3.2
_WORDS = {
    "predictors": {
        "title": "The regressions",
        "caption": "Each line is a cluster’s regression, with any other predictors at that cluster’s averages.",
        "aside": "Elsewhere on this page, a cluster’s spread is that about its regression.",
    },
    "covariates": {
        "title": "Who is in each cluster",
        "caption": "Each cluster’s chance before a row’s own values are seen, with other covariates at their averages.",
        "aside": "These are log odds against cluster 0. A positive number makes a cluster likelier.",
    },
}


def sections(model: Fitted, found: Review, drawn: list[int]) -> list[dict[str, Any]]:
    """``drawn`` are the columns of the review's sample."""
    values = np.full((len(found.drawn), model._d), np.nan)
    values[:, drawn], made = found.drawn.values, []
    rows, names = replace(found.drawn, values=values), model.names or ()

    def draw(option: str, place: int, figure: Figure) -> None:
        if option == "covariates":
            ax = draw_membership(axes_for(figure), model, rows, place)
        else:
            ax = draw_lines(axes_for(figure), model, rows, rows.labels, place, drawn[0])
        for text in legend.get_texts() if (legend := ax.get_legend()) else ():
            text.set_text(text.get_text().replace("component", "Cluster"))

    for option, design in reversed(model._parts.designs.items()):
        table = list(zip(model.covariate_terms, model.logit.T, strict=True))
        if option == "predictors":
            columns = zip(
                model._schema.numeric[:_MOST_COLUMNS], model.coefficients.transpose(1, 2, 0), strict=False
            )
            table = [
                (f"{names[j]}: {term}", own)
                for j, terms in columns
                for term, own in zip(model.predictor_terms, terms, strict=True)
            ]
        places = range(min(len(design.columns), _MOST_PICTURES))
        made.append(
            {
                "option": option,
                "pictures": [picture(partial(draw, option, place), _HEIGHT) for place in places],
                "clusters": range(min(len(model), _MOST_CLUSTERS)),
                "rows": [(term, [f"{x + 0.0:.4g}" for x in own[:_MOST_CLUSTERS]]) for term, own in table],
            }
            | _WORDS[option]
        )
    return made
