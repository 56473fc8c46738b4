"""EM from one start, in each library. ``measure`` times a library in a process of its own.

Each entry takes rows, starting means and a covariance type, and returns ``run``. ``run(steps)`` fits, and returns
the seconds that it took and the mean log-likelihood after those steps.
"""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import psutil
from common import KEEP_FREED_MEMORY, Shape, clusters

HERE = Path(__file__).parent
CHECKED_STEPS = 2
# In seconds. A process can touch a few hundred MB in that time.
WATCHED_EVERY = 0.1
UNTOUCHED_BYTES = 2**30
# How many float64 arrays of rows × components a library holds at once, and how many that have the columns too.
WORKING_ARRAYS = {
    "scikit-learn": (8, 0),
    "gmmx": (2, 1.5),
    "tgmm": (4, 3),
    "pomegranate": (6, 0),
    "mclust": (4, 0),
}


class Unavailable(Exception):
    pass


def timed(fit, score):
    def run(steps):
        start = time.perf_counter()
        model = fit(steps)
        return time.perf_counter() - start, float(score(model))

    return run


def identities(means, covariance):
    k, d = means.shape
    return {
        "full": np.tile(np.eye(d), (k, 1, 1)),
        "tied": np.eye(d),
        "diag": np.ones((k, d)),
        "spherical": np.ones(k),
    }[covariance]


def equal_weights(means):
    return np.full(len(means), 1 / len(means))


def start_model(means):
    import gaussmix as gx

    return gx.Mixture(equal_weights(means), means, identities(means, "full"))


def gaussmix(rows, means, covariance, **options):
    import gaussmix as gx

    options |= {"init": start_model(means), "covariance": covariance, "tol": 0, "reg": 0, "accelerate": False}
    return timed(lambda steps: gx.fit(rows, max_iter=steps, **options), lambda fit: fit.loglik / len(rows))


def scikit_learn(rows, means, covariance):
    from sklearn.mixture import GaussianMixture

    start = {
        "weights_init": equal_weights(means),
        "means_init": means,
        "precisions_init": identities(means, covariance),
    }
    options = {
        "covariance_type": covariance,
        "tol": 0,
        "reg_covar": 0,
        "init_params": "random_from_data",
        **start,
    }
    return timed(
        lambda steps: GaussianMixture(len(means), max_iter=steps, **options).fit(rows),
        lambda model: model.score(rows),
    )


def gmmx(rows, means, covariance):
    """It computes in float32 only."""
    import jax
    from gmmx import EMFitter, GaussianMixtureModelJax

    if covariance not in ("full", "diag"):
        raise Unavailable("not offered")
    x, *parts = map(jax.numpy.float32, (rows, means, identities(means, covariance), equal_weights(means)))
    start = GaussianMixtureModelJax.from_squeezed(*parts, covariance)
    return timed(
        lambda steps: jax.block_until_ready(EMFitter(steps, tol=0.0, reg_covar=0.0).fit(x, start)).gmm,
        lambda model: model.score(x),
    )


def tgmm(rows, means, covariance, **options):
    import torch
    from tgmm import GaussianMixture

    torch.set_default_dtype(torch.float64)
    x, kind = torch.from_numpy(rows), {"tied": "tied_full"}.get(covariance, covariance)
    start = {
        "init_means": means,
        "init_weights": equal_weights(means),
        "init_covariances": identities(means, covariance),
    }
    options |= {name: torch.from_numpy(values) for name, values in start.items()}

    def fit(steps):
        model = GaussianMixture(
            len(means), covariance_type=kind, max_iter=steps, tol=1e-300, reg_covar=0, **options
        )
        model.fit(x)
        return model

    return timed(fit, lambda model: model.score(x))


def pomegranate(rows, means, covariance):
    import torch
    from pomegranate.distributions import Normal
    from pomegranate.gmm import GeneralMixtureModel

    if covariance not in ("full", "diag"):
        raise Unavailable("not offered")
    torch.set_default_dtype(torch.float64)
    x, covs = torch.from_numpy(rows), identities(means, covariance)

    def fit(steps):
        parts = [
            Normal(torch.tensor(m), torch.tensor(c), covariance) for m, c in zip(means, covs, strict=True)
        ]
        return GeneralMixtureModel(parts, max_iter=steps, tol=-np.inf, check_data=False).fit(x)

    return timed(fit, lambda model: model.log_probability(x).mean())


@cache
def scratch():
    return tempfile.TemporaryDirectory()


def through_files(command, rows, means, covariance):
    """For a program that reads rows and means as raw float64, and prints its seconds and log-likelihood."""
    path = Path(scratch().name, "numbers")
    np.concatenate([rows, means]).tofile(path)

    def run(steps):
        arguments = map(str, [*command, path, *rows.shape, len(means), covariance, steps])
        seconds, loglik = subprocess.run(list(arguments), check=True, capture_output=True).stdout.split()
        return float(seconds), float(loglik)

    return run


def armadillo(rows, means, covariance):
    if covariance not in ("full", "diag"):
        raise Unavailable("not offered")
    program = Path(scratch().name, "armadillo")
    build = [
        "g++",
        "-O3",
        "-march=native",
        "-fopenmp",
        "-DARMA_NO_DEBUG",
        HERE / "armadillo.cpp",
        "-o",
        program,
        "-larmadillo",
    ]
    if not program.exists() and subprocess.run(build, capture_output=True).returncode:
        raise Unavailable("absent")
    return through_files([program], rows, means, covariance)


@cache
def has_mclust():
    return (
        shutil.which("Rscript")
        and not subprocess.run(["Rscript", "-e", "library(mclust)"], capture_output=True).returncode
    )


def mclust(rows, means, covariance):
    if not has_mclust():
        raise Unavailable("absent")
    return through_files(["Rscript", HERE / "mclust.R"], rows, means, covariance)


LIBRARIES = {
    "gaussmix": gaussmix,
    "scikit-learn": scikit_learn,
    "gmmx": gmmx,
    "tgmm": tgmm,
    "pomegranate": pomegranate,
    "Armadillo": armadillo,
    "mclust": mclust,
}


def iteration(run, budget=1.0, whole=False):
    """Milliseconds a step, as the difference between two run lengths, and the log-likelihood to compare."""
    _, loglik = first = run(CHECKED_STEPS)
    shorts = [first[0]]
    # The first run of each length may include compiling, so there are always two.
    while len(shorts) < 2 or (len(shorts) < 5 and sum(shorts[1:]) < budget):
        shorts.append(run(CHECKED_STEPS)[0])
    if whole:
        return 1000 * min(shorts), loglik
    # Few enough steps that no library stops early for having converged.
    more = int(np.clip(budget * CHECKED_STEPS / max(min(shorts), 1e-6), 2, 30))
    longs = [run(CHECKED_STEPS + more)[0] for _ in shorts[:3]]
    return 1000 * (min(longs) - min(shorts)) / more, loglik


def in_turns(*runs, rounds=12, steps=10):
    """Milliseconds a step of each run. They take turns, so that a busy spell of the machine falls on all alike."""
    times = np.array([[(run(1)[0], run(1 + steps)[0]) for run in runs] for _ in range(rounds)]).min(axis=0)
    return 1000 * (times[:, 1] - times[:, 0]) / steps


def allowed_bytes():
    """What a library may use: a third of what the machine or container has, and half of what is free."""
    from gaussmix._platform import memory

    return min(memory() // 3, psutil.virtual_memory().available // 2)


def needed_bytes(name, shape):
    """About the peak of a library's working arrays, which grow with rows × components, and in some with columns."""
    arrays, arrays_a_column = WORKING_ARRAYS.get(name, (0, 0))
    return 8 * shape.n * (4 * shape.d + shape.k * (arrays + arrays_a_column * shape.d))


def measure(name, shapes, budget=1.0, patience=7):
    """For each shape, ``(milliseconds, log-likelihood)``, or the reason why there is none.

    A step gets ``patience`` seconds. A shape is not tried if it plainly needs more memory than is allowed.
    """
    allowed, settings = allowed_bytes(), os.environ | KEEP_FREED_MEMORY
    fitting, results = [shape for shape in shapes if needed_bytes(name, shape) <= allowed], []
    while len(results) < len(fitting):
        arguments = json.dumps([name, fitting[len(results) :], budget, patience, allowed])
        found, failure = watched([__file__, arguments], settings, allowed)
        results += found + ([failure] if failure else [])
    found = dict(zip(fitting, results, strict=False))
    return [found.get(shape, "too large") for shape in shapes]


def watched(arguments, settings, allowed):
    """Run a script under a cap on memory. Returns the JSON of its lines that start with "=", and why it failed."""
    with tempfile.TemporaryFile("w+") as output:
        child = psutil.Popen([sys.executable, *arguments], env=settings, stdout=output, process_group=0)
        failure = outcome(child, allowed)
        output.seek(0)
        return [json.loads(line[1:]) for line in output if line.startswith("=")], failure


def outcome(child, allowed):
    try:
        while child.poll() is None:
            with suppress(psutil.NoSuchProcess):
                if sum(each.memory_info().rss for each in (child, *child.children(recursive=True))) > allowed:
                    return "too large"
            time.sleep(WATCHED_EVERY)
        return {0: None, -signal.SIGALRM: "too slow"}.get(child.returncode, "failed")
    finally:
        # Ctrl-C does not reach its group, and a program that it left running would slow the next library down.
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()


def capped(run, patience):
    def run_in_time(steps):
        signal.alarm(patience * min(steps, 2 * CHECKED_STEPS))
        try:
            return run(steps)
        finally:
            signal.alarm(0)

    return run_in_time


def serve(name, shapes, budget, patience, allowed):
    warnings.simplefilter("ignore")
    # This refuses one vast array at once, where Linux enforces it. It also counts pages that are never touched.
    resource.setrlimit(resource.RLIMIT_DATA, (allowed + UNTOUCHED_BYTES,) * 2)
    for shape in map(Shape._make, shapes):
        try:
            run = capped(LIBRARIES[name](*clusters(shape), shape.covariance), patience)
            # One component converges in a step, and most libraries then stop: time the whole fit.
            result = iteration(run, budget, shape.k == 1)
        except ImportError:
            result = "absent"
        except MemoryError:
            result = "too large"
        except Unavailable as error:
            result = str(error)
        print("=" + json.dumps(result), flush=True)


if __name__ == "__main__":
    serve(*json.loads(sys.argv[1]))
