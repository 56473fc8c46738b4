"""Look for cliffs: an iteration over many shapes, against the fastest peer at each.

Each library runs in a child process, which is ended if it takes too long or too much memory. A point that it plainly
cannot hold is skipped.
"""

import argparse

import numpy as np
import peers
from common import Shape, machine

from gaussmix import _native


def sized(d, k, covariance="full"):
    """Rows enough for every component to stand on, and few enough for the slowest peer."""
    needed = 8 * k * (d if covariance == "full" else 4)
    return Shape(max(needed, 8 * d, min(20_000, 400_000 // k, 1_000_000 // d)), d, k, covariance)


POINTS = [
    *(sized(d, 8) for d in (1, 2, 3, 5, 8, 9, 13, 16, 17, 32, 64, 128)),
    *(sized(d, 2) for d in (256, 512)),
    *(sized(4, k) for k in (1, 2, 3, 33, 256, 1024)),
    *(Shape(n, 4, 3) for n in (100, 1000, 100_000)),
    *(
        sized(d, k, kind)
        for kind in ("tied", "diag", "spherical")
        for d, k in ((2, 2), (13, 8), (16, 8), (16, 1024), (512, 8))
    ),
    *(Shape(100, 4, 3, kind) for kind in ("tied", "diag", "spherical")),
]


UNMEASURED = "too large", "too slow", "failed"


def fastest(results, loglik):
    """The quickest peer among those that did the same work."""
    same = [
        (r[0], name)
        for name, r in results
        if not isinstance(r, str) and r[0] > 0 and np.isclose(r[1], loglik, rtol=1e-4)
    ]
    return min(same, default=(np.nan, "none"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--alone", action="store_true", help="leave the peers out")
    parser.add_argument(
        "--gigabytes", type=float, help="the most for any library; by default a third of the memory"
    )
    options = parser.parse_args()
    names = [] if options.alone else list(peers.LIBRARIES)[1:]
    allowed = int(options.gigabytes * 1e9) if options.gigabytes else peers.allowed_bytes()
    targets = [target for target in _native.targets() if target != "baseline"] or ["baseline"]
    ours = [
        peers.measure("gaussmix", POINTS, budget=0.3, environment={"GAUSSMIX_TARGET": t}) for t in targets
    ]
    theirs = {name: peers.measure(name, POINTS, budget=0.15, patience=12, allowed=allowed) for name in names}
    print(
        f"{machine()}\n{'Milliseconds':38}"
        + "".join(f"{target:>10}" for target in targets)
        + "   fastest peer"
    )
    for place, shape in enumerate(POINTS):
        times = [own[place][0] for own in ours]
        peer, name = fastest(((name, own[place]) for name, own in theirs.items()), ours[0][place][1])
        unmeasured = [f"{name} {own[place]}" for name, own in theirs.items() if own[place] in UNMEASURED]
        ratios = ", ".join(f"{peer / time:.1f}×" for time in times)
        print(
            f"{shape!s:38}" + "".join(f"{time:10.3f}" for time in [*times, peer]) + f" {name:13}{ratios}",
            *unmeasured,
            sep="; ",
        )
