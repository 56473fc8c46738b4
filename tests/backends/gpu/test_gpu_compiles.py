import os
import subprocess
import sys
from pathlib import Path

import pytest

# What a program may have on the smallest GPUs that the kernels run on (compute capability 8.6 and 8.9).
SHARED_MEMORY = 99 * 1024


@pytest.mark.usefixtures("torch")
@pytest.mark.parametrize("architecture", [80, 90])
def test_gpu_kernels_compile_and_fit_in_shared_memory(architecture):
    from gaussmix.backends.gpu.tilings import TILINGS

    # A process whose Triton is interpreting cannot compile.
    command = [sys.executable, Path(__file__).with_name("compile_kernels.py"), str(architecture)]
    done = subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "0"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    lines = done.stdout.splitlines()
    assert len(lines) == len(TILINGS)
    assert not [line for line in lines if int(line.split()[0]) > SHARED_MEMORY]
