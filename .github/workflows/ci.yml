name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    container:
      image: debian:12
      # The tests make network namespaces and use io_uring, which a plain container forbids.
      options: --privileged
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends ca-certificates curl bzip2 git
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2 # for PyTorch and SeaweedFS
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: .ci/run
