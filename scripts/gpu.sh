# `./dev gpu`. Sourced, from the root of the project. GPU machines often reach no network, so only
# `pack_for_gpu` downloads anything, and it runs on another machine.

offline=$PWD/build/offline

pack_for_gpu() {
  local package
  need_python
  rm -rf "$offline"
  mkdir -p "$offline"
  (cd "$offline" && apt-get -qq download libcli11-dev libfmt-dev libfmt9 nlohmann-json3-dev \
    zlib1g-dev libxxhash-dev liburing-dev liburing2 libgtest-dev libgmock-dev \
    libflatbuffers-dev flatbuffers-compiler 2>/dev/null)
  for package in "$offline"/*.deb; do
    dpkg-deb --extract "$package" "$offline"
    rm "$package"
  done
  find "$offline" -lname '/*' -delete
  rm -rf "$offline/usr/share/doc"
  pip install -q --disable-pip-version-check --no-compile --target "$offline/python" \
    "$(grep ^nanobind scripts/requirements.txt)" expecttest
  need_pytorch_tests
  if [[ -e build/pytorch-tests/complete ]]; then
    cp -r build/pytorch-tests "$offline/pytorch"
  fi
  echo "dev: copy this folder to the GPU machine with its build/offline, and run ./dev gpu there" >&2
}

gpu() {
  exec python3 -B tests/gpu/main.py "$@"
}
