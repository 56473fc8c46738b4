"""Compile every tiling for one architecture, which needs no GPU, and print each one's shared memory.

python tests/backends/gpu/compile_kernels.py 90
"""

import sys

import triton
from triton.backends.compiler import GPUTarget

from gaussmix.backends.gpu import kernels
from gaussmix.backends.gpu.tilings import TILINGS


def build(tiling, architecture):
    kernel = kernels.run_pass
    real = "*fp64" if tiling.products == "float64" else "*fp32"
    types = dict.fromkeys(kernel.arg_names, "*fp64") | dict.fromkeys(tiling.constants, "constexpr")
    types |= dict.fromkeys(["rows", "constants", "means", "factors", "centres", "scratch"], real)
    types |= dict.fromkeys(["task", "n", "d", "slots", "weighted"], "i32")
    types |= {"sizes": "*i32", "partition": "*i32", "labels": "*i64"}
    signature = {name: types[name] for name in kernel.arg_names}
    # Aligned loads are the ones that get staged in shared memory, so this is the case that needs most.
    aligned = [place for place, (name, kind) in enumerate(signature.items()) if kind[0] == "*" or name == "d"]
    hints = {(place,): [["tt.divisibility", 16]] for place in aligned}
    source = triton.compiler.ASTSource(kernel, signature, tiling.constants, hints)
    return triton.compile(source, target=GPUTarget("cuda", architecture, 32), options=tiling.options)


if __name__ == "__main__":
    for tiling in TILINGS:
        print(build(tiling, int(sys.argv[1])).metadata.shared, tiling)
