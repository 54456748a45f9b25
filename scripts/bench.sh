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

# LMCache, and only those of its requirements that bench/kv.py needs beside build/torch. The rest
# would replace PyTorch and NumPy, or are for a GPU. Call `need_torch` first.
need_lmcache() {
  local prefix=$PWD/build/lmcache
  local alone=(lmcache==0.5.7.post1 numba llvmlite)
  local whole=(aiofile aiofiles aiohttp cachetools cryptography msgspec nvtx opentelemetry-api
    prometheus_client py-cpuinfo pyzmq requests)
  local install=("$torch_python" -m pip install -q --disable-pip-version-check
    --root-user-action=ignore --target)
  ! grep -qsxF "${alone[*]} ${whole[*]}" "$prefix/complete" || return 0
  echo "dev: installing into build/lmcache with pip: ${alone[0]} and what it imports" >&2
  rm -rf "$prefix"
  "${install[@]}" "$prefix" "${whole[@]}"
  "${install[@]}" "$prefix" --upgrade --no-deps "${alone[@]}"
  echo "${alone[*]} ${whole[*]}" >"$prefix/complete"
}

bench_kv() {
  need fio
  need_python
  need_torch
  need_lmcache
  configure_all -DTENURE_OPTIMISE_PYTHON=ON
  cmake --build --preset release --target tenure_{cli,python,kv_calls_bench} >&2
  PYTHONPATH=build/release/python:build/lmcache "$torch_python" -B bench/kv.py \
    build/release/bin/tenure{,_kv_calls_bench} build "$@"
  (($#)) || bench_vllm
}

bench_vllm() {
  need_python
  need_engines
  configure_all -DTENURE_OPTIMISE_PYTHON=ON
  cmake --build --preset release --target tenure_{cli,python} >&2
  PYTHONPATH=build/release/python tests/connectors/loopback_only.sh "$engines_python" \
    bench/vllm_first_token.py "$@"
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
  bench_kv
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
