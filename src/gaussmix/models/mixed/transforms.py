from gaussmix.models.transforms import *  # noqa: F403
