# What the tests take from other releases of PyTorch. Sourced, from the root of the project.

# PyTorch's own tests, which its wheels lack. This build of conda-forge's carries them, as later ones
# do not. Without micromamba, the tests that run them are skipped.
need_pytorch_tests() {
  local prefix=$PWD/build/pytorch-tests build=cpu_generic_py311_h63106fc_0 tests
  [[ ! -e $prefix/complete ]] || return 0
  command -v micromamba >/dev/null || return 0
  echo "dev: installing into build/pytorch-tests with micromamba: the tests of PyTorch 2.8" >&2
  rm -rf "$prefix"
  mkdir -p "$prefix/test/inductor"
  CONDA_PKGS_DIRS=$prefix/download micromamba create -q -y --download-only --no-deps \
    --override-channels -c conda-forge --platform linux-64 -p "$prefix/download/unused" \
    "pytorch=2.8.0=$build" >/dev/null
  tests=$(find "$prefix/download" -path '*/info/test/test' -print -quit)
  cp "$tests"/test_{cuda,cuda_multigpu,multiprocessing}.py "$prefix/test"
  cp "$tests"/inductor/test_cudagraph_trees.py "$prefix/test/inductor"
  rm -rf "$prefix/download"
  touch "$prefix/complete"
}

# What the shim is built from, of the oldest PyTorch that we support and of the newest: the headers
# and a few libraries of each, and of the wheels with CUDA's headers that it depends on.
# Call `need_python` first.
need_torch_releases() {
  local prefix=$PWD/build/torch-releases release wheel
  [[ ! -e $prefix/complete ]] || return 0
  echo "dev: installing into build/torch-releases with pip: parts of two releases of torch" >&2
  local download=("$python" -m pip download -q --disable-pip-version-check --no-cache-dir)
  local wanted='^Requires-Dist: \K(triton|nvidia-cuda-runtime|cuda-toolkit)[^;]*'
  rm -rf "$prefix"
  for release in oldest:torch==2.8.0 newest:torch; do
    local folder=$prefix/${release%:*}
    "${download[@]}" -d "$folder" --no-deps "${release#*:}"
    unzip -p "$folder"/torch-*.whl '*/METADATA' | grep -Po "$wanted" | sed 's/\[.*\]/[cudart]/' |
      xargs -d '\n' "${download[@]}" -d "$folder"
    for wheel in "$folder"/*.whl; do
      # It gives status 11 for a pattern that this wheel has no file for.
      unzip -qo "$wheel" -d "$folder" '*/include/*' '*/libc10*.so' '*/libcudart.so*' \
        torch/version.py -x 'torch/include/ATen/ops/*' 2>/dev/null || (($? == 11))
      rm "$wheel"
    done
  done
  touch "$prefix/complete"
}
