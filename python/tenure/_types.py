"""The forms that arguments may take, for annotations."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Protocol, SupportsIndex, Union

if TYPE_CHECKING:
    from tenure._core import Descriptor


class _CudaStream(Protocol):
    def __cuda_stream__(self) -> tuple[int, int]: ...


class _TorchStream(Protocol):
    @property
    def cuda_stream(self) -> int: ...


class _CupyStream(Protocol):
    @property
    def ptr(self) -> int: ...


class Exporter(Protocol):
    """An engine of your own that moves bytes between processes, as far as registering needs it."""

    @property
    def name(self) -> str: ...

    def register_memory(self, memory: Descriptor, /) -> object:
        """Returns a handle, whose `close`, if it has one, is called before the memory goes."""


Size = Union[SupportsIndex, str]
Shape = Union[SupportsIndex, Sequence[SupportsIndex]]
Stream = Union[SupportsIndex, _CudaStream, _TorchStream, _CupyStream]
Key = Union[SupportsIndex, bytes, bytearray, memoryview, str]
Keys = Iterable[Key]
Path = Union[str, bytes, "os.PathLike[str]"]
