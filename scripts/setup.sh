# Installs what ./dev needs and this machine lacks. Sourced, from the root of the project.

# Debian packages.
need() {
  local package missing=()
  if ! command -v apt-get >/dev/null; then
    echo "dev: there is no apt-get here; assuming that the equivalents of these exist: $*" >&2
    return
  fi
  for package in "$@"; do
    dpkg-query -W -f='${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  echo "dev: installing with apt-get: ${missing[*]}" >&2
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "dev: that needs root; as root, run: apt-get install ${missing[*]}" >&2
      exit 2
    fi
    apt=(sudo "${apt[@]}")
  fi
  "${apt[@]}" update >&2 || echo "dev: apt-get update failed; trying with the lists at hand" >&2
  "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null
}

# Python tools, in an environment of the project's own, which this puts on PATH.
need_python() {
  local venv=$PWD/build/venv
  need python3 python3-venv python3-dev
  if ! cmp -s scripts/requirements.txt "$venv/requirements.txt"; then
    echo "dev: installing into build/venv: $(xargs <scripts/requirements.txt)" >&2
    python3 -m venv --clear "$venv"
    "$venv/bin/pip" install -q --disable-pip-version-check -r scripts/requirements.txt
    cp scripts/requirements.txt "$venv"
  fi
  export PATH=$venv/bin:$PATH
  python=$venv/bin/python
}

# A Python with PyTorch and its companions: the one that TENURE_TORCH_PYTHON names, or else one that
# `need_torch` installs, afresh whenever their list has changed. Call `need_python` first.
torch_python=${TENURE_TORCH_PYTHON:-$PWD/build/torch/bin/python}

need_torch() {
  local prefix=$PWD/build/torch version
  local companions=(torchvision 'transformers==5.*' accelerate peft numpy pytest hypothesis)
  [[ -z ${TENURE_TORCH_PYTHON:-} ]] || return 0
  ! grep -qsxF "${companions[*]}" "$prefix/complete" || return 0
  rm -rf "$prefix"
  if command -v micromamba >/dev/null; then
    echo "dev: installing into build/torch with micromamba: pytorch-cpu and its companions" >&2
    # The same version of Python can load the same extension module.
    version=$("$python" -c 'import sys; print(*sys.version_info[:2], sep=".")')
    micromamba create -q -y -p "$prefix" -c conda-forge "python=$version" 'pytorch-cpu=2.10' \
      "${companions[@]}" >/dev/null
  else
    echo "dev: installing into build/torch with pip: torch and its companions" >&2
    python3 -m venv "$prefix"
    "$prefix/bin/pip" install -q --disable-pip-version-check torch "${companions[@]}"
  fi
  echo "${companions[*]}" >"$prefix/complete"
}

# A Python with the CUDA builds of PyTorch, CuPy, RMM and Numba, which run over the stand-in: the one
# that TENURE_TORCH_CUDA_PYTHON names, or else one that `need_torch_cuda` installs, afresh whenever
# their list has changed. Call `need_python` first.
torch_cuda_python=${TENURE_TORCH_CUDA_PYTHON:-$PWD/build/torch-cuda/bin/python}

need_torch_cuda() {
  local prefix=$PWD/build/torch-cuda list=scripts/requirements-torch-cuda.txt
  [[ -z ${TENURE_TORCH_CUDA_PYTHON:-} ]] || return 0
  ! cmp -s $list "$prefix/requirements.txt" || return 0
  echo "dev: installing into build/torch-cuda with pip: the packages in $list" >&2
  python3 -m venv --clear "$prefix"
  "$prefix/bin/pip" install -q --disable-pip-version-check --no-deps --no-compile --no-cache-dir \
    -r $list
  cp $list "$prefix/requirements.txt"
}

# SeaweedFS, a real S3 server; the latest libcurl; and 8.18, one of those that mishandle a '+'. Without
# a conda client their tests use `weed` from PATH, or are skipped and say where to get it.
need_s3() {
  local prefix=$PWD/build/s3 conda create
  [[ ! -e $prefix/libcurl-8.18/complete ]] || return 0
  conda=$(command -v micromamba || command -v mamba || command -v conda) || return 0
  create=("$conda" create -q -y --override-channels -c conda-forge)
  echo "dev: installing into build/s3 with ${conda##*/}: seaweedfs and libcurl" >&2
  if [[ ! -e $prefix/complete ]]; then
    rm -rf "$prefix"
    "${create[@]}" -p "$prefix" 'seaweedfs=4.18' 'libcurl=8' >/dev/null
    touch "$prefix/complete"
  fi
  rm -rf "$prefix/libcurl-8.18"
  "${create[@]}" -p "$prefix/libcurl-8.18" 'libcurl=8.18' >/dev/null
  touch "$prefix/libcurl-8.18/complete"
}

# NIXL's wheel, without the PyTorch that it asks for and does not need. Call `need_python` first.
need_nixl() {
  local prefix=$PWD/build/nixl
  [[ ! -e $prefix/complete ]] || return 0
  echo "dev: installing into build/nixl with pip: nixl-cu12" >&2
  rm -rf "$prefix"
  "$python" -m pip install -q --disable-pip-version-check --root-user-action=ignore --no-deps \
    --target "$prefix" nixl-cu12==1.5.2
  touch "$prefix/complete"
}

# The headers of CUDA 13 and CCCL, for the stand-in runtime and the tests that hold our declarations
# against them: the toolkit's, or else those in NVIDIA's wheels. Call `need_python` first.
need_cuda_headers() {
  local prefix=$PWD/build/cuda
  ! grep -qs '^#define CUDA_VERSION 13' "${CUDA_HOME:-/usr/local/cuda}/include/cuda.h" || return 0
  export CUDA_HOME=$prefix/nvidia/cu13
  [[ ! -e $prefix/complete ]] || return 0
  echo "dev: installing into build/cuda with pip: the headers of CUDA 13" >&2
  rm -rf "$prefix"
  "$python" -m pip install -q --disable-pip-version-check --root-user-action=ignore --no-deps \
    --target "$prefix" nvidia-cuda-{runtime,crt,cccl}'==13.0.*'
  touch "$prefix/complete"
}
