from gaussmix.models import Noise as Noise
