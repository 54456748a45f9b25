#!/usr/bin/env bash
# The CUDA adapters under the real frameworks, for `./dev gpu`. It downloads nothing.
# TENURE_TORCH_PYTHON may name a Python with PyTorch; arguments go to frameworks.py.
set -euo pipefail
cd "$(dirname "$0")/../.."

for python in ${TENURE_TORCH_PYTHON:+"$TENURE_TORCH_PYTHON"} python3 python; do
  if "$python" -c 'import sys, torch; sys.exit(not torch.cuda.is_available())' 2>/dev/null; then
    cmake --build --preset gpu --target tenure_adapters
    export PYTHONPATH=$PWD/build/gpu/python${PYTHONPATH:+:$PYTHONPATH}
    export TENURE_CACHE_DIR=$PWD/build/gpu/shims
    exec "$python" -B tests/gpu/frameworks.py "$@"
  fi
done
echo "frameworks: skipped, since no Python here has a PyTorch that can use a GPU;" \
  "set TENURE_TORCH_PYTHON to one"
