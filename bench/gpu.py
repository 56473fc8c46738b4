"""An EM iteration on a GPU, against scikit-learn's array API on torch and a plain batched torch EM.

python bench/gpu.py [--rows N] [--no-peers]
"""

import argparse
import math
import os
import sys
import warnings
from functools import partial
from unittest.mock import patch

os.environ["SCIPY_ARRAY_API"] = "1"  # scikit-learn asks for this before SciPy is imported.

import numpy as np
import sklearn
import torch
import triton
from common import Shape, clusters, seconds, seconds_per_step
from sklearn.mixture import GaussianMixture

import gaussmix as gx

TARGET_MS, TARGET_RATIO = 120, 5


def start_from(means):
    k, d = means.shape
    return gx.Mixture(np.full(k, 1 / k), means, np.tile(np.eye(d), (k, 1, 1)))


def run_gaussmix(rows, means, steps, covariance="full"):
    """Each runner returns the mean log-likelihood after its steps."""
    options = {"max_iter": steps, "tol": 0, "reg": 0, "accelerate": False, "device": "cuda"}
    return gx.fit(rows, init=start_from(means), covariance=covariance, **options).loglik / len(rows)


def run_sklearn(rows, means, steps):
    k, d = means.shape
    like = {"dtype": rows.dtype, "device": rows.device}
    with sklearn.config_context(array_api_dispatch=True):
        model = GaussianMixture(
            k,
            max_iter=steps,
            tol=0,
            reg_covar=0,
            init_params="random_from_data",
            weights_init=torch.full((k,), 1 / k, **like),
            means_init=torch.tensor(means, **like),
            precisions_init=torch.eye(d, **like).repeat(k, 1, 1),
        )
        return float(model.fit(rows).score(rows))


def run_torch(rows, means, steps, chunk=2**17):
    """All components at once, in batched products, over as many rows as fit comfortably."""
    k, d = means.shape
    like = {"dtype": rows.dtype, "device": rows.device}
    log_weights, means = torch.full((k,), -math.log(k), **like), torch.tensor(means, **like)
    identity = factors = torch.eye(d, **like).expand(k, d, d)
    for _ in range(steps + 1):
        constants = (
            log_weights + factors.diagonal(dim1=1, dim2=2).log().sum(1) - d / 2 * math.log(2 * math.pi)
        )
        counts = first = scatter = loglik = 0
        for block in rows.split(chunk):
            deviations = block - means[:, None]
            scores = constants[:, None] - torch.linalg.vector_norm(deviations @ factors, dim=2).square() / 2
            logpdf = scores.logsumexp(0)
            shares = (scores - logpdf).exp()
            loglik += logpdf.sum(dtype=torch.float64)
            counts += shares.sum(1)
            first += shares @ block - shares.sum(1, keepdim=True) * means
            scatter += (shares[..., None] * deviations).mT @ deviations
        move = first / counts[:, None]
        covs = scatter / counts[:, None, None] - move[:, :, None] * move[:, None]
        log_weights, means = (counts / len(rows)).log(), means + move
        factors = torch.linalg.solve_triangular(torch.linalg.cholesky(covs), identity, upper=False).mT
    return float(loglik) / len(rows)


def measure(label, run, long=6, repeats=3):
    """Print and return the milliseconds an iteration, and the log-likelihood after three."""
    loglik = run(3)
    milliseconds = 1000 * seconds_per_step(run, 1, long, repeats)
    print(f"  {label:<44}{milliseconds:9.1f} ms   log-likelihood {loglik:.7f}", flush=True)
    return milliseconds, loglik


def against_peers(rows, means, with_peers):
    ours, loglik = measure("gaussmix, float32", partial(run_gaussmix, rows, means))
    if not with_peers:
        return
    peers = [
        measure("scikit-learn on torch, float32", partial(run_sklearn, rows, means), 3, 1),
        measure("batched torch EM, float32", partial(run_torch, rows, means), 3, 1),
    ]
    if any(abs(theirs - loglik) > 1e-4 for _, theirs in peers):
        sys.exit("The log-likelihoods differ, so these times are not comparable.")
    ratio = min(peers)[0] / ours
    print(f"  {ratio:.1f}× the faster peer. Targets on an H100: {TARGET_MS} ms and {TARGET_RATIO}×.")


def variations(rows, means):
    with patch.dict(os.environ, GAUSSMIX_TF32="1"):
        measure("gaussmix, GAUSSMIX_TF32=1", partial(run_gaussmix, rows, means))
    measure("gaussmix, float64", partial(run_gaussmix, rows.double(), means))
    measure("gaussmix, float32, diagonal", partial(run_gaussmix, rows, means, covariance="diag"))
    gappy = rows.masked_fill(torch.rand(rows.shape, device="cuda") < 0.001, torch.nan)
    measure("gaussmix, float32, 0.1% of cells missing", partial(run_gaussmix, gappy, means), 3, 1)
    model = start_from(means)
    print(f"  {'logpdf, float32':<44}{1000 * seconds(lambda: float(model.logpdf(rows).sum())):9.1f} ms")


def streamed(host, means):
    """With the device nearly full, the rows stay on the host."""
    torch.cuda.empty_cache()
    ballast = torch.empty(torch.cuda.mem_get_info()[0] - 2**32, dtype=torch.uint8, device="cuda")
    measure("gaussmix, float32, streamed from the host", partial(run_gaussmix, host, means))
    del ballast


def headline(n, with_peers):
    shape = Shape(n, 32, 64)
    host, means = clusters(shape)
    host = host.astype(np.float32)
    print(shape)
    against_peers(torch.from_numpy(host).cuda(), means, with_peers)
    variations(torch.from_numpy(host).cuda(), means)
    streamed(host, means)


def other_shapes(n):
    for shape in (
        Shape(n, 2, 8),
        Shape(n // 5, 64, 64),
        Shape(n // 20, 128, 64),
        Shape(n // 20, 512, 64, "diag"),
    ):
        host, means = clusters(shape)
        rows = torch.from_numpy(host).float().cuda()
        print(shape)
        measure("gaussmix, float32", partial(run_gaussmix, rows, means, covariance=shape.covariance))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a GPU, and torch finds none.")
    warnings.filterwarnings("ignore", ".*converge")
    versions = f"torch {torch.__version__}, Triton {triton.__version__}, scikit-learn {sklearn.__version__}"
    print(f"{torch.cuda.get_device_name()}, {versions}")
    headline(arguments.rows, not arguments.no_peers)
    other_shapes(arguments.rows)
