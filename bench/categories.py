"""An iteration with categorical columns against StepMix's, and memory: python bench/categories.py [rows] (Linux)"""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from common import keep_freed_memory, machine, seconds_per_step
from footprint import megabytes

import gaussmix as gx

K, NUMERIC, SIZES = 5, list("wxyz"), {"a": 2, "b": 3, "c": 5, "d": 8}


def truth():
    """The components overlap, so no work can be skipped."""
    rng = np.random.default_rng(0)
    return gx.MixedMixture(
        gx.Mixture(
            np.full(K, 1 / K), rng.normal(size=(K, 4)), [np.eye(4) + 0.1 * j for j in range(K)], NUMERIC
        ),
        levels={name: range(size) for name, size in SIZES.items()},
        probabilities={name: rng.dirichlet(np.full(size, 3), K) for name, size in SIZES.items()},
    )


def iterations(n):
    from stepmix import StepMix

    table = pd.DataFrame((start := truth()).sample(n, seed=0))
    for ours, theirs in (("full", "gaussian_full"), ("tied", "gaussian_tied"), ("diag", "gaussian_diag")):

        def gaussmix(steps, covariance=ours):
            gx.fit(table, init=start, covariance=covariance, max_iter=steps, tol=0, accelerate=False)

        def stepmix(steps, kind=theirs):
            parts = {"x": {"model": kind, "n_columns": 4}, "c": {"model": "categorical", "n_columns": 4}}
            quiet = {"verbose": 0, "progress_bar": 0}
            model = StepMix(
                K, measurement=parts, max_iter=steps, abs_tol=0, rel_tol=0, random_state=0, **quiet
            )
            assert model.fit(table).n_iter_ == steps

        mine, peer = seconds_per_step(gaussmix, 20, 220), seconds_per_step(stepmix, 2, 10)
        print(f"  {ours:5}{mine * 1e3:7.2f} ms, StepMix {peer * 1e3:7.1f} ms: {peer / mine:.0f} times")


class Chunks:
    def __init__(self, chunk, count):
        self.chunk, self.count = chunk, count

    def __iter__(self):
        return (self.chunk for _ in range(self.count))


def peak(label, data):
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    fit = gx.fit(data, init=truth(), max_iter=2)
    print(f"  {label:8}{fit.n_rows:12,} rows: {megabytes('VmHWM'):5.0f} MB at the peak")


def memory(n):
    chunk = pa.table(pd.DataFrame(truth().sample(n, seed=0)))
    for count in (10, 100, 400):
        peak("chunks", Chunks(chunk, count))
    with tempfile.TemporaryDirectory() as folder:
        for count in (100, 400):
            with pq.ParquetWriter(path := Path(folder) / "rows.parquet", chunk.schema) as writer:
                for _ in range(count):
                    writer.write_table(chunk)
            peak("Parquet", path)


if __name__ == "__main__":
    keep_freed_memory()
    warnings.simplefilter("ignore")
    rows = int(sys.argv[1]) if sys.argv[1:] else 50_000
    print(f"{machine()}\n{rows:,} rows of 4 numeric and 4 categorical columns, k = {K}")
    memory(rows)
    iterations(rows)
