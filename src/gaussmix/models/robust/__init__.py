from gaussmix.models import RobustMixture as RobustMixture
