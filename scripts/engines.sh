# What the connectors' tests run under. Sourced, from the root of the project.

# A Python with vLLM and SGLang for the CPU, and SmolLM2-135M in Hugging Face's cache: the one that
# TENURE_ENGINES_PYTHON names, or else one that `need_engines` installs, afresh whenever its list has
# changed. Call `need_python` first.
engines_python=${TENURE_ENGINES_PYTHON:-$PWD/build/vllm/bin/python}

need_engines() {
  [[ -n ${TENURE_ENGINES_PYTHON:-} ]] || install_engines
  # The tests have no network, so this comes first. It is quick once the model is there.
  "$engines_python" -c 'import contextlib, huggingface_hub as hub
files = {"repo_id": "HuggingFaceTB/SmolLM2-135M", "allow_patterns": ["*.json", "*.safetensors"]}
with contextlib.suppress(OSError):
    hub.hf_hub_download(files["repo_id"], "model.safetensors", local_files_only=True)
    raise SystemExit
hub.snapshot_download(**files)'
}

install_engines() {
  local prefix=$PWD/build/vllm list=scripts/requirements-engines.txt version
  ! cmp -s $list "$prefix/requirements.txt" || return 0
  echo "dev: installing into build/vllm: PyTorch, and the packages in $list" >&2
  rm -rf "$prefix"
  if command -v micromamba >/dev/null; then
    # The same version of Python can load the same extension module.
    version=$("$python" -c 'import sys; print(*sys.version_info[:2], sep=".")')
    micromamba create -q -y -p "$prefix" --override-channels -c conda-forge "python=$version" \
      pytorch-cpu=2.13 torchvision=0.28 libnuma pip pytest >/dev/null
  else
    python3 -m venv "$prefix"
    "$prefix/bin/pip" install -q --disable-pip-version-check torch==2.13.0 torchvision==0.28.0 pytest
  fi
  "$prefix/bin/pip" install -q --disable-pip-version-check --root-user-action=ignore --no-deps \
    --no-compile --no-cache-dir -r $list
  cp $list "$prefix/requirements.txt"
}
