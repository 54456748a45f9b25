# `./dev gpu`. Sourced, from the root of the project. GPU machines often reach no network, so only
# `pack_for_gpu` downloads anything, and it runs on another machine.

offline=$PWD/build/offline

pack_for_gpu() {
  local package
  need_python
  rm -rf "$offline"
  mkdir -p "$offline"
  (cd "$offline" && apt-get -qq download libcli11-dev libfmt-dev libfmt9 nlohmann-json3-dev \
    zlib1g-dev libxxhash-dev liburing-dev liburing2 libgtest-dev libgmock-dev 2>/dev/null)
  for package in "$offline"/*.deb; do
    dpkg-deb --extract "$package" "$offline"
    rm "$package"
  done
  find "$offline" -lname '/*' -delete
  rm -rf "$offline/usr/share/doc"
  pip install -q --disable-pip-version-check --no-compile --target "$offline/python" \
    "$(grep ^nanobind scripts/requirements.txt)"
  echo "dev: copy this folder to the GPU machine with its build/offline, and run ./dev gpu there" >&2
}

# Prints the first Python whose PyTorch can use a GPU.
python_with_cuda() {
  local candidate
  for candidate in ${TENURE_TORCH_PYTHON:+"$TENURE_TORCH_PYTHON"} python3 python; do
    "$candidate" -c 'import sys, torch; assert torch.cuda.is_available(); print(sys.executable)' \
      2>/dev/null && return
  done
  return 0
}

configure_for_gpu() {
  cmake --preset gpu --log-level=ERROR "-DCMAKE_PREFIX_PATH=$offline/usr" \
    ${python:+"-DPython3_EXECUTABLE=$python"} "-DTENURE_TESTS=$1" "-DTENURE_TOOLS=$1" >/dev/null
}

# Runs one part, and goes on if it fails.
gpu_part() {
  printf '\n== %s\n' "$1"
  "${@:2}" || failed+=("$1")
}

suite_on_gpu() {
  TENURE_REAL_CUDA=1 build/gpu/bin/tenure_tests --gtest_brief=1 | grep -v -e ': Skipped$' \
    -e '^it needs' -e '^$'
}

gpu() {
  nvidia-smi -L || {
    echo "dev: this needs an NVIDIA GPU and its driver" >&2
    exit 2
  }
  local failed=() whole=ON tenure=build/gpu/bin/tenure
  export PYTHONPATH=$PWD/build/gpu/python:$offline/python${PYTHONPATH:+:$PYTHONPATH}
  export TENURE_CACHE_DIR=$PWD/build/gpu/shims
  python=$(python_with_cuda)
  if ! configure_for_gpu $whole 2>/dev/null; then
    whole=OFF
    configure_for_gpu $whole
  fi
  cmake --build --preset gpu -- --quiet

  gpu_part "kernels and timings" build/gpu/bin/tenure_gpu
  if [[ $whole == ON ]]; then
    gpu_part "the library's tests" suite_on_gpu
    gpu_part "tenure doctor" $tenure doctor
    gpu_part "tenure replay" $tenure replay examples/gpt2-train.trace.gz --passes 3 \
      --allocator pool --allocator 'pool(cuda:0)'
  else
    echo "skipped: the library's tests, the command and the Python package, whose dependencies" \
      "are not installed; ./dev gpu --pack gathers them on a machine with a network"
  fi
  if [[ $python ]]; then
    gpu_part "frameworks" "$python" -B tests/gpu/frameworks.py \
      $([[ $whole == OFF ]] || echo --command $tenure)
  else
    echo "skipped: the frameworks, since no Python here has a PyTorch that can use a GPU;" \
      "set TENURE_TORCH_PYTHON to one"
  fi
  ((${#failed[@]} == 0)) || printf 'FAILED: %s\n' "${failed[@]}"
  ((${#failed[@]} == 0))
}
