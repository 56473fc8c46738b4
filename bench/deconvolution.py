"""An iteration with measurement errors against pyGMMis's: python bench/deconvolution.py [rows]"""

import sys
import warnings

import numpy as np
from common import Shape, clusters, keep_freed_memory, machine, seconds_per_step

import gaussmix as gx


def main(n):
    import pygmmis

    rng, (_, d, k, _) = np.random.default_rng(1), (shape := Shape(n, 4, 8))
    exact, means = clusters(shape)
    roots = 0.4 * rng.normal(size=(n, d, d))
    rows, errors = exact + (roots @ rng.normal(size=(n, d, 1)))[..., 0], roots @ roots.swapaxes(1, 2)
    start = gx.Mixture(np.full(k, 1 / k), means, [np.eye(d)] * k)

    def ours(steps, error_cov=errors):
        return gx.fit(rows, init=start, error_cov=error_cov, max_iter=steps, tol=0, reg=0, accelerate=False)

    def theirs(steps):
        model = pygmmis.GMM(k, d)
        model.amp[:], model.mean[:], model.covar[:] = start.weights, start.means, start.covs
        pygmmis.fit(model, rows, covar=errors, init_method="none", tol=0, miniter=steps, maxiter=steps)
        return model

    # Later steps differ a little, since pyGMMis takes each covariance about the previous mean.
    apart = np.abs(ours(1).model.means - theirs(1).mean).max()
    own, plain = seconds_per_step(ours, 5, 55), seconds_per_step(lambda steps: ours(steps, None), 5, 55)
    peer = seconds_per_step(theirs, 1, 5, repeats=2)
    print(f"{machine()}\n{shape}, with a full error matrix for each row")
    print(f"After one step, the means differ by at most {apart:.1e}")
    print(f"gaussmix {1e3 * own:.2f} ms an iteration ({1e3 * plain:.2f} ms without errors)")
    print(f"pyGMMis  {1e3 * peer:.0f} ms, or {peer / own:.0f} times as long")


if __name__ == "__main__":
    keep_freed_memory()
    warnings.simplefilter("ignore")
    main(int(sys.argv[1]) if sys.argv[1:] else 20_000)
