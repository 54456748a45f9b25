"""An open allocator of libtenure, with what the adapters know about it."""

from __future__ import annotations

import ctypes
import json
from dataclasses import dataclass, field

from ._errors import AdapterError
from ._library import last_error, library
from ._recording import Trace


@dataclass
class Allocator:
    place: str  # "host" or "cuda:N"
    chosen_spec: str  # with its source
    spec: str  # the same, with what `tenure run --limit` and `--offload` have added
    handle: int  # a tenure_allocator*
    trace: Trace | None
    frameworks: list[str] = field(default_factory=list)

    @property
    def offloads(self) -> bool:
        return self.spec.startswith("offload(")

    def stat(self, name: str) -> int:
        """-1 if this allocator has no such statistic."""
        return int(library().tenure_stat(self.handle, name.encode()))

    def statistics(self) -> dict[str, object]:
        text = ctypes.create_string_buffer(4096)
        while (length := library().tenure_stats_json(self.handle, text, len(text))) >= len(text):
            text = ctypes.create_string_buffer(2 * length)
        if length == 0:
            raise AdapterError(last_error())
        return dict(json.loads(text.value))

    def trim(self) -> int:
        return int(library().tenure_trim(self.handle, 0))
