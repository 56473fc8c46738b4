"""A t or noise iteration, against a Gaussian one and studenttmixture's: python bench/tails.py [rows]"""

import sys
import warnings
from contextlib import redirect_stdout

import numpy as np
from common import Shape, clusters, keep_freed_memory, machine, seconds_per_step

import gaussmix as gx


def ours(rows, means, **options):
    k, d = means.shape
    start = gx.Mixture(np.full(k, 1 / k), means, [np.eye(d)] * k)

    def run(steps):
        fit = gx.fit(
            rows, init=start, max_iter=steps, tol=0, accelerate=False, choose="likelihood", **options
        )
        assert fit.n_iter == steps

    return seconds_per_step(run, 10, 110, repeats=5)


def theirs(rows, k):
    from studenttmixture import EMStudentMixture

    def run(steps):
        EMStudentMixture(k, tol=1e-300, max_iter=steps, fixed_df=False, init_type="k++", random_state=0).fit(
            rows
        )

    with redirect_stdout(None):  # it says each time that it has not converged
        return seconds_per_step(run, 2, 10)


if __name__ == "__main__":
    keep_freed_memory()
    warnings.simplefilter("ignore")
    shape = Shape(int(sys.argv[1]) if sys.argv[1:] else 100_000, 8, 8)
    rows, means = clusters(shape)
    rows /= np.sqrt(np.random.default_rng(1).chisquare(8, (shape.n, 1)) / 8)
    print(f"{machine()}\n{shape}")
    for threads in (1, None):
        plain = ours(rows, means, threads=threads)
        print(f"{'One thread' if threads else 'All threads'}: Gaussian {plain * 1e3:.2f} ms")
        for options in ({"noise": True}, {"tails": "t"}):
            own = ours(rows, means, threads=threads, **options)
            print(f"  {options}: {own * 1e3:.2f} ms, {own / plain:.2f} Gaussian iterations")
    peer = theirs(rows, shape.k)
    print(f"studenttmixture: {peer * 1e3:.0f} ms, {peer / own:.0f} times the last")
