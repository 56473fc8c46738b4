"""Pictures of models, data and fits, drawn with matplotlib.

``model`` is a Fit or a mixture of any kind. ``data`` is an array with the model's columns, or a frame, which
is matched by name; it may have gaps. ``ax`` is the Axes to draw on, or an empty Figure; without it, pyplot
opens a new figure. Each function returns the Axes that it drew on.

>>> import gaussmix as gx
>>> from matplotlib.figure import Figure
>>> model = gx.Gaussian([170, 65], [[100, 60], [60, 144]], names=["height", "weight"])
>>> gx.plot.clusters(model, model.sample(200, seed=0), ax=Figure()).get_xlabel()
'height'
"""

from gaussmix.plot._clusters import clusters, pairs
from gaussmix.plot._contours import conditioning, contours, surface
from gaussmix.plot._density import density, profiles
from gaussmix.plot._fits import convergence, selection, tree
from gaussmix.plot._regression import lines, membership, regression

__all__ = [
    "clusters",
    "conditioning",
    "contours",
    "convergence",
    "density",
    "lines",
    "membership",
    "pairs",
    "profiles",
    "regression",
    "selection",
    "surface",
    "tree",
]
