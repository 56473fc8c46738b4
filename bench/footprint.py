"""Memory, scaling with the rows, and the time to import: python bench/footprint.py (Linux)"""

import re
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import peers
from common import Shape, clusters, machine, seconds

import gaussmix as gx


def megabytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def default_fit(label, rows, **options):
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = megabytes("VmRSS"), time.perf_counter()
    fit = gx.fit(rows, 16, **options)
    spent = time.perf_counter() - start
    print(
        f"  {label:18}{megabytes('VmHWM') - before:4.0f} MB beyond the data, {spent:.1f} s, {fit.n_iter} steps"
    )


def importing(statement):
    return seconds(lambda: subprocess.run([sys.executable, "-c", statement], check=True), 15)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(machine())
    numpy = importing("import numpy")
    for statement in ("import gaussmix", "from gaussmix import fit"):
        print(f"{statement}: {importing(statement) / numpy:.2f} of the time of import numpy")
    shape = Shape(10_000_000, 8, 16)
    rows, means = clusters(shape)
    print(shape)
    start = peers.start_model(means)
    gx.fit(rows[:1000], init=start, max_iter=1)  # imports
    default_fit("A start, a tenth", rows[: shape.n // 10], init=start)
    default_fit("A start", rows, init=start)
    default_fit("C order", rows)
    default_fit("Fortran, float32", np.asfortranarray(rows, np.float32))
    runs = (peers.gaussmix(part, means, "full") for part in (rows[: shape.n // 10], rows))
    tenth, whole = peers.in_turns(*runs, rounds=5, steps=4)
    print(f"  an iteration takes {whole:.0f} ms, {whole / tenth:.1f}× that on a tenth of the rows")
