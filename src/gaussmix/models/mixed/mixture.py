from gaussmix.models import MixedMixture as MixedMixture


def transformed(model, transforms):
    return model._like(model._parts.mapped(transforms))
