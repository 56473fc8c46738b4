"""The whole program against what a user would otherwise run: python bench/cli.py [--separation 3]"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
from common import Shape, clusters, machine, seconds

PROGRAM = str(Path(sys.executable).with_name("gaussmix"))
SHAPE = Shape(1_000_000, 8, 8)
# The peer's log-likelihood is the one that its fit left behind, so that scoring adds nothing to its time.
PEER = """
import sys, pandas, sklearn.mixture
model = sklearn.mixture.GaussianMixture(int(sys.argv[2]), random_state=0).fit(pandas.read_csv(sys.argv[1]))
print(model.lower_bound_, model.n_iter_)
"""


def run(*command):
    start = time.perf_counter()
    output = subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout
    return time.perf_counter() - start, output


def start_up():
    ours = seconds(lambda: run(PROGRAM, "--help"), 9)
    numpy = seconds(lambda: run(sys.executable, "-c", "import numpy"), 9)
    print(f"gaussmix --help {ours:.3f} s, import numpy {numpy:.3f} s: {ours / numpy:.2f} of its time")


def whole_fit(separation):
    rows, _ = clusters(SHAPE, separation)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.csv")
        pyarrow.csv.write_csv(pa.table({f"v{j}": column for j, column in enumerate(rows.T)}), path)
        print(f"{SHAPE}, separation {separation:g}, {path.stat().st_size / 1e6:.0f} MB of CSV")
        ours, output = run(PROGRAM, "fit", path, "-k", SHAPE.k, "--json")
        theirs, peer = run(sys.executable, "-c", PEER, path, SHAPE.k)
    fit, (bound, steps) = json.loads(output), peer.split()
    print(
        f"  gaussmix fit           {ours:6.2f} s  {fit['loglik'] / SHAPE.n:.5f} a row  {fit['n_iter']} steps"
    )
    print(f"  pandas + scikit-learn  {theirs:6.2f} s  {float(bound):.5f} a row  {steps} steps")
    print(f"  {ours / theirs:.2f} of its time")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--separation", type=float, nargs="*", default=[1, 3], help="1 overlaps, 3 is distinct"
    )
    separations = parser.parse_args().separation
    print(machine())
    start_up()
    for separation in separations:
        whole_fit(separation)
