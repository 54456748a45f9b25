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
