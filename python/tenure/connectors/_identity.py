"""Digests of whatever decides the bytes of an engine's KV cache, the same in every process."""

from __future__ import annotations

import dataclasses
import enum
import functools
import hashlib
import json
import re
from pathlib import Path

_SNAPSHOT = re.compile(r"/(models--[^/]+/snapshots/[0-9a-f]{40})$")
_MODEL_FILES = {".bin", ".ckpt", ".gguf", ".json", ".pt", ".pth", ".py", ".safetensors", ".tensors"}
_SAMPLES = 32
_SAMPLE_SIZE = 4096


def digest(value: object) -> str:
    """Of settings: numbers, strings, containers, enumerations, classes and plain objects."""
    return hashlib.sha256(json.dumps(_plain(value)).encode()).hexdigest()


def settings(owner: object, *names: str) -> dict[str, object]:
    """The named attributes. Those that this version of the engine lacks are None."""
    return {name: getattr(owner, name, None) for name in names}


def checkpoint_version(name: str, revision: str | None = None) -> str | None:
    """What changes whenever the files of a model or adapter do, or None if they cannot be found.

    The name is a path, or a repository in Hugging Face's local cache. Nothing is downloaded.
    """
    try:
        path = Path(name).expanduser()
        path = path.resolve() if path.exists() else _cached_snapshot(name, revision)
        if snapshot := _SNAPSHOT.search(str(path)):
            return snapshot[1]
        files = [path] if path.is_file() else sorted(path.iterdir())
        versions = [_file_version(file) for file in files if file.suffix in _MODEL_FILES]
    except (ImportError, OSError, ValueError):
        return None
    return digest(versions) if versions else None


def changed_since(name: str, moment: float) -> bool:
    """Whether the files at a path were written, moved or linked there since that `time.time()`."""
    path = Path(name).expanduser()
    try:
        files = [path] if path.is_file() else [path, *path.iterdir()]
        return any(max(file.lstat().st_ctime, file.stat().st_ctime) >= moment for file in files)
    except OSError:
        return path.exists()


def _cached_snapshot(repository: str, revision: str | None) -> Path:
    from huggingface_hub import try_to_load_from_cache

    for name in ("config.json", "adapter_config.json", "params.json"):
        file = try_to_load_from_cache(repository, name, revision=revision)
        if isinstance(file, str):
            return Path(file).parent
    raise FileNotFoundError(repository)


def _file_version(file: Path) -> tuple[object, ...]:
    status = file.stat()
    sample = _sample(file, status.st_size, status.st_ctime_ns)
    return str(file), status.st_size, status.st_mtime_ns, sample


@functools.lru_cache(maxsize=4096)
def _sample(file: Path, size: int, changed_at: int) -> str:
    """Tells apart files of one size whose times were reset, as in a container image."""
    content = hashlib.sha256()
    with file.open("rb") as stream:
        for offset in range(0, size, max(_SAMPLE_SIZE, size // _SAMPLES)):
            stream.seek(offset)
            content.update(stream.read(_SAMPLE_SIZE))
    return content.hexdigest()


def _plain(value: object) -> object:
    if isinstance(value, enum.Enum):
        return value.name
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, dict):
        return sorted(([str(key), _plain(item)] for key, item in value.items()), key=json.dumps)
    if isinstance(value, (set, frozenset)):
        return sorted(map(_plain, value), key=json.dumps)
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    if hasattr(value, "__qualname__"):
        return f"{value.__module__}.{value.__qualname__}"
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
        return [type(value).__name__, _plain(settings(value, *names))]
    if hasattr(value, "__dict__"):
        return [type(value).__name__, _plain(vars(value))]
    return str(value)
