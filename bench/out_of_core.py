"""Memory and speed of a fit that reads Parquet afresh for each pass.

python bench/out_of_core.py write FOLDER    100,000,000 × 8 float32 rows in ten files (3.3 GB)
python bench/out_of_core.py memory FOLDER   the passes and peak of a whole fit, on one of the files and on all
python bench/out_of_core.py passes FOLDER   a pass, against reading alone and computing alone
"""

import argparse
import json
import os
import subprocess
import sys
from collections import deque
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from common import Shape, clusters, machine, seconds

import gaussmix as gx
from gaussmix.backends import choose
from gaussmix.data import RowBlock
from gaussmix.sources.memory import ArraySource
from gaussmix.stats import Request

D, K, FILES, GROUP = 8, 16, 10, 1_000_000
FIT = """
import json, sys, time, gaussmix as gx
path, means, max_iter = sys.argv[1], json.loads(sys.argv[2]), int(sys.argv[3])
start, source, passes = time.perf_counter(), gx.open_files(path), []
chunks = source.chunks
source.chunks = lambda: passes.append(1) or chunks()
fit = gx.fit(source, k := len(means), max_iter=max_iter)
spent = time.perf_counter() - start
print(f"{fit.n_rows:,} rows: {len(passes)} passes in all, {spent:.0f} s, converged: {fit.converged}")
truth = gx.Mixture([1 / k] * k, means, [[1] * len(means[0])] * k)
true_loglik = gx.fit(source, init=truth, max_iter=0).loglik
print(f"  {(fit.loglik - true_loglik) / fit.n_rows:+.1e} a row against the true model")
"""


def write(options):
    rng = np.random.default_rng(1)
    means = clusters(Shape(1, D, K), options.separation)[1].astype(np.float32)
    schema = pa.schema([(f"v{j}", pa.float32()) for j in range(D)])
    options.folder.mkdir(parents=True, exist_ok=True)
    for part in range(FILES):
        with pq.ParquetWriter(options.folder / f"{part}.parquet", schema, use_dictionary=False) as file:
            for _ in range(options.rows // FILES // GROUP):
                columns = means.T[:, rng.integers(K, size=GROUP)] + rng.standard_normal(
                    (D, GROUP), np.float32
                )
                file.write_table(pa.table(list(columns), schema=schema))


def memory(options):
    means = json.dumps(clusters(Shape(1, D, K), options.separation)[1].tolist())
    for path in options.folder / "0.parquet", options.folder:
        child = subprocess.Popen([sys.executable, "-c", FIT, path, means, str(options.max_iter)])
        _, status, usage = os.wait4(child.pid, 0)
        assert status == 0
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        print(f"  peak {peak / 1e6:.0f} MB resident", flush=True)


def passes(options):
    start = clusters(Shape(1, D, K), options.separation)[1]
    request = Request(gx.Mixture(np.full(K, 1 / K), start, [np.eye(D)] * K)._components)
    for threads in options.threads:
        backend = choose(threads=threads)
        source = gx.open_files(options.folder, threads=threads)
        one_file = np.concatenate(
            [rows.values for rows in gx.open_files(options.folder / "0.parquet").chunks()]
        )
        in_memory = ArraySource(RowBlock(one_file), None, backend)
        reading = seconds(lambda: deque(source.chunks(), 0), options.repeats)  # noqa: B023
        computing = seconds(lambda: [in_memory.summarize(request) for _ in range(FILES)], options.repeats)  # noqa: B023
        both = seconds(lambda: source.summarize(request), options.repeats)  # noqa: B023
        print(
            f"threads={threads}: reading {reading:.2f} s, computing {computing:.2f} s, a pass {both:.2f} s: "
            f"{both / max(reading, computing):.2f} × the larger"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("step", choices=["write", "memory", "passes"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=100_000_000)
    parser.add_argument("--separation", type=float, default=1, help="1 overlaps, 3 is distinct")
    parser.add_argument("--max-iter", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--threads", type=int, nargs="*", default=[os.cpu_count() - 1 or 1, os.cpu_count()])
    options = parser.parse_args()
    print(machine(), flush=True)
    {"write": write, "memory": memory, "passes": passes}[options.step](options)
