# `./dev bench`. Sourced, from the root of the project.

bench_frameworks() {
  need libmimalloc2.0 libjemalloc2 libtcmalloc-minimal4
  need_python
  need_torch
  build
  python3 bench/frameworks.py build/release/bin/tenure "$torch_python" "$@"
}

bench_offloading() {
  need_python
  need_torch
  build
  python3 -B bench/offloading.py build/release/bin/tenure "$torch_python" build "$@"
}

bench_torch-cuda() {
  need_python
  need_cuda_headers
  need_torch_cuda
  configure_all
  cmake --build --preset release --target tenure_{python,stand_in_runtime} >&2
  LD_PRELOAD=$PWD/build/release/stand_in/runtime/libcudart.so.13 PYTHONPATH=build/release/python \
    "$torch_cuda_python" bench/torch_cuda.py "$@"
}

bench_s3() {
  need curl
  need_s3
  configure_all
  cmake --build --preset release --target tenure_python >&2
  PYTHONPATH=build/release/python "$python" -B bench/objects.py "$@"
}

bench_remote() {
  need ucx-utils
  configure_all
  cmake --build --preset release --target tenure_remote_bench >&2
  python3 bench/remote.py build/release/bin/tenure_remote_bench "$@"
}

bench() {
  need libmimalloc2.0 libjemalloc2 libtcmalloc-minimal4 fio valgrind
  configure_all
  cmake --build --preset release --target tenure_{cli,stand_in,{,scaling_,storage_,disk_tier_,block_store_}bench} >&2
  python3 bench/compare.py build/release/bin/tenure_bench --driver build/release/stand_in "$@"
  python3 bench/scaling.py build/release/bin/tenure_scaling_bench
  python3 bench/storage.py build/release/bin/tenure_storage_bench build
  bench_s3
  bench_remote
  python3 bench/disk_tier.py build/release/bin/tenure_disk_tier_bench build
  build/release/bin/tenure_block_store_bench
  python3 bench/eviction.py build/release/bin/tenure
  python3 bench/replay.py build/release/bin/tenure
  python3 bench/profiler_trace.py build/release/bin/tenure
  python3 bench/plan.py build/release/bin/tenure
  need chromium
  python3 -B bench/page.py build/release/bin/tenure
  bench_frameworks "$@"
  bench_offloading "$@"
  bench_torch-cuda "$@"
}
