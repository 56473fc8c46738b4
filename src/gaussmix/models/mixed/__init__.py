from gaussmix.models import MixedMixture as MixedMixture
