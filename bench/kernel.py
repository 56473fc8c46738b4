"""An iteration on the five shapes: its share of dgemm's rate, and what float32, threads and separation give.

python bench/kernel.py [SHAPES] [--gaps | --against MODULE]
"""

import argparse
import importlib.util
import warnings
from unittest.mock import patch

import numpy as np
import peers
from common import SHAPES, Shape, clusters, dgemm_rate, keep_freed_memory, machine, seconds
from sklearn.mixture import GaussianMixture

import gaussmix as gx

SEPARATED = 10


def scoring_ratio(rows, means, covariance):
    theirs = GaussianMixture(
        len(means), covariance_type=covariance, means_init=means, init_params="random", max_iter=1
    )
    theirs.fit(rows[:20_000])
    covs = (
        theirs.covariances_
        if covariance == "full"
        else theirs.covariances_[..., None] * np.eye(rows.shape[1])
    )
    ours = gx.Mixture(theirs.weights_, theirs.means_, covs)
    np.testing.assert_allclose(ours.logpdf(rows), theirs.score_samples(rows), rtol=1e-10)
    return seconds(lambda: theirs.score_samples(rows)) / seconds(lambda: ours.logpdf(rows), 30)


def shapes(names):
    rate = dgemm_rate()
    print(
        f"dgemm {rate:.0f} GFLOP/s\n       ms  of dgemm  float32  2 threads  separated  logpdf against scikit-learn"
    )
    for name in names:
        shape = SHAPES[name]
        (rows, means), kind = clusters(shape), shape.covariance
        plain, single, one, apart = peers.in_turns(
            peers.gaussmix(rows, means, kind, threads=2),
            peers.gaussmix(rows.astype(np.float32), means, kind, threads=2),
            peers.gaussmix(rows, means, kind, threads=1),
            peers.gaussmix(*clusters(shape, SEPARATED), kind, threads=2),
        )
        print(
            f"{name}{plain:8.2f}{shape.flops / plain / 1e6 / rate:10.0%}{plain / single:8.2f}×{one / plain:10.2f}×"
            f"{plain / apart:10.2f}×{scoring_ratio(rows, means, kind):7.1f}×",
            flush=True,
        )


def against(path, names):
    """This build and another of the same source, such as another compiler's, in turns."""
    spec = importlib.util.spec_from_file_location("_native", path)
    other = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(other)

    def engine(target, threads):
        return other.Engine(target or other.targets()[0], threads)

    print("       ms   the other build")
    for name in names:
        run = peers.gaussmix(*clusters(SHAPES[name]), SHAPES[name].covariance, threads=2)
        run_other = patch("gaussmix.backends.native._engine", engine)(run)
        np.testing.assert_allclose(run(2)[1], run_other(2)[1], rtol=1e-12)
        ours, theirs = peers.in_turns(run, run_other, rounds=8)
        print(f"{name}{ours:8.2f}{theirs:10.2f}{theirs / ours:7.2f}×", flush=True)


def gaps():
    shape = Shape(100_000, 16, 8)
    rows, means = clusters(shape)
    gappy = np.where(np.random.default_rng(1).random(rows.shape) < 0.1, np.nan, rows)
    with_gaps = peers.gaussmix(gappy, means, "full")
    whole, ours = peers.in_turns(peers.gaussmix(rows, means, "full"), with_gaps)
    _, loglik = with_gaps(peers.CHECKED_STEPS)
    theirs, their_loglik = peers.iteration(peers.tgmm(gappy, means, "full", missing="em"))
    print(f"{shape}, 10% of cells missing, in {len(np.unique(np.isnan(gappy), axis=0)):,} patterns")
    print(
        f"  {ours:.1f} ms, {ours / whole:.1f}× complete rows; tgmm {theirs:.0f} ms, {theirs / ours:.0f}× as long"
    )
    print(f"  log-likelihood {loglik:.8f} and {their_loglik:.8f}")


if __name__ == "__main__":
    keep_freed_memory()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="?", default="ABCDE")
    parser.add_argument("--gaps", action="store_true", help="time rows with gaps instead, against tgmm")
    parser.add_argument(
        "--against", metavar="MODULE", help="compare with this file, another build of _native"
    )
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print(machine())
    if arguments.against:
        against(arguments.against, arguments.shapes)
    else:
        gaps() if arguments.gaps else shapes(arguments.shapes)
