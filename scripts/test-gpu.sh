#!/bin/sh
# Runs the tests that need a GPU, and then the race against JAX and torch.compile, which gets the arguments.
set -eu

cd "$(dirname "$0")/.."
python="${PYTHON:-.venv/bin/python}"
unset NUMBA_ENABLE_CUDASIM
export XLA_PYTHON_CLIENT_PREALLOCATE=false

# The tests would skip without a device, and a run that tests nothing must not pass.
"$python" - <<'PYTHON'
from gradpipe.runtime.targets import cuda

if isinstance(found := cuda(), str):
    raise SystemExit(f"No CUDA device works here. {found}")
print(f"Testing on the {found.device}.")
PYTHON
"$python" -m pytest tests/cuda -m gpu
"$python" -m benchmarks.gpu_race "$@"
