"""An iteration on the five shapes: what float32, threads and separation give.

python bench/kernel.py [SHAPES] [--against MODULE]
"""

import argparse
import importlib.util
import warnings
from unittest.mock import patch

import numpy as np
import peers
from common import SHAPES, clusters, duration, figure, keep_freed_memory, machine, seconds
from run import markdown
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
    return seconds(lambda: theirs.score_samples(rows), 2) / seconds(lambda: ours.logpdf(rows), 10)


def speedups(names=SHAPES):
    for name in names:
        (rows, means), kind = clusters(SHAPES[name]), SHAPES[name].covariance
        plain, single, one, apart = peers.in_turns(
            peers.gaussmix(rows, means, kind, threads=2),
            peers.gaussmix(rows.astype(np.float32), means, kind, threads=2),
            peers.gaussmix(rows, means, kind, threads=1),
            peers.gaussmix(*clusters(SHAPES[name], SEPARATED), kind, threads=2),
            rounds=4,
            steps=5,
        )
        yield {
            "Shape": name,
            "An iteration": duration(plain / 1000),
            "In float32": f"{plain / single:.1f}",
            "Two threads over one": f"{one / plain:.1f}",
            "Distinct clusters": f"{plain / apart:.1f}",
            "`logpdf` over `score_samples`": figure(scoring_ratio(rows, means, kind)),
        }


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


if __name__ == "__main__":
    keep_freed_memory()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="?", default="ABCDE")
    parser.add_argument(
        "--against", metavar="MODULE", help="compare with this file, another build of _native"
    )
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print(machine())
    if arguments.against:
        against(arguments.against, arguments.shapes)
    else:
        print(markdown(list(speedups(arguments.shapes))))
