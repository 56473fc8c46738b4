import numpy as np
import pandas as pd
import pytest

import gaussmix as gx


@pytest.fixture(scope="session")
def shop():
    """Rows of a known law: ``spend`` is normal about 2 ``size``, and 3 higher in the city."""

    def draw(n, seed=0):
        rng = np.random.default_rng(seed)
        place, size = rng.choice(["city", "farm", "town"], n, p=[0.5, 0.2, 0.3]), rng.normal(size=n)
        return pd.DataFrame(
            {
                "place": place,
                "size": size,
                "spend": 2 * size + 3 * (place == "city") + 0.5 * rng.normal(size=n),
                "visits": rng.poisson(np.exp(0.5 * size)),
                "debt": np.where(rng.random(n) < 0.4, 0, rng.lognormal(size=n)),
                "member": rng.random(n) < np.where(place == "farm", 0.9, 0.2),
            }
        )

    return draw


@pytest.fixture(scope="session")
def learned(shop):
    return gx.learn(shop(900), effort=0.4)
