"""cdf against SciPy and mpmath, and how the cost of a conditional mode grows with k: python bench/verbs.py"""

import mpmath as mp
import numpy as np
from common import keep_freed_memory, machine, seconds
from scipy.stats import multivariate_normal

import gaussmix as gx


def correlated(*correlations):
    """An even mixture of standard normals, and SciPy's cdf of it."""
    k, covs = len(correlations), [[[1, r], [r, 1]] for r in correlations]
    peers = [multivariate_normal([0, 0], cov, allow_singular=True) for cov in covs]
    ours = gx.Mixture(np.full(k, 1 / k), np.zeros((k, 2)), covs)
    return ours.cdf, lambda high, low=None: sum(peer.cdf(high, lower_limit=low) for peer in peers) / k


def speed(*correlations):
    points = np.random.default_rng(0).normal(size=(1000, 2))
    for label, corners in (("points", [points]), ("boxes", [points, points - 1])):
        ours, theirs = (seconds(lambda f=f, c=corners: f(*c), 15) for f in correlated(*correlations))
        print(
            f"cdf of 1,000 {label}, correlation {correlations}: {1000 * ours:.2f} ms, {theirs / ours:.1f}× SciPy"
        )


@mp.workdps(90)
def digits(x, y, r):
    """Plackett's integral over the correlation, with digits to spare for its cancellation."""
    rise = mp.quad(
        lambda t: mp.exp((2 * x * y * mp.sin(t) - x * x - y * y) / (2 * mp.cos(t) ** 2)), [0, mp.asin(r)]
    )
    truth = mp.ncdf(x) * mp.ncdf(y) + rise / (2 * mp.pi)
    ours, theirs = (float(abs(np.ravel(f([x, y]))[0] / truth - 1)) for f in correlated(r))
    print(f"cdf({x}, {y}) at {r} = {float(truth):.1e}: relative error {ours:.0e}, SciPy's {theirs:.0e}")


def modes(k):
    """The worst case: all the components overlap, so that none can be left out."""
    rng = np.random.default_rng(0)
    roots = rng.normal(size=(k, 3, 6)) / 6**0.5
    response = gx.Mixture(np.full(k, 1 / k), rng.normal(size=(k, 3)), roots @ roots.mT).conditional(0)
    given = rng.normal(size=(50, 1))
    return seconds(lambda: response.mode(given), 2) / len(given)


if __name__ == "__main__":
    keep_freed_memory()
    print(machine())
    for correlations in ([0.3], [0.9], [-0.999], [-0.8, 0.1, 0.5, 0.95]):
        speed(*correlations)
    for case in ((1, -1, 0.5), (-8, -9, 0.3), (-3, -3, -0.9), (-5, -5, 1 - 1e-10)):
        digits(*case)
    sizes = [16, 32, 64, 128, 256]
    times = [modes(k) for k in sizes]
    print(
        "A row's mode:", ", ".join(f"{1000 * t:.2f} ms at k = {k}" for k, t in zip(sizes, times, strict=True))
    )
    print(f"  it grows as k to the power {np.polyfit(np.log(sizes), np.log(times), 1)[0]:.2f}")
