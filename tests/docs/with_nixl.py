"""The example of a transfer with NIXL's own agent, in one process and on loopback."""

import contextlib
import ctypes
import os
from pathlib import Path

import numpy as np
import pytest
import tenure
from docs.pages import BLOCKS


def test_tenure_reads_from_a_nixl_agent(monkeypatch):
    wheel = os.environ.get("TENURE_TEST_NIXL", "")
    if not wheel or not Path(wheel, "nixl_cu12").is_dir():
        pytest.skip("NIXL's wheel is not installed; `./dev test --full` installs it")
    monkeypatch.setenv("UCX_NET_DEVICES", "lo")
    monkeypatch.setenv("TENURE_NIXL", wheel)
    monkeypatch.syspath_prepend(wheel)
    with contextlib.suppress(OSError):  # as the page advises, against a crash in the wheel at exit
        ctypes.CDLL("libibverbs.so.1")
    from nixl_cu12 import nixl_agent

    other, theirs, buffer = nixl_agent("other"), np.full(4096, 7, np.uint8), bytearray(4096)
    other.register_memory([(theirs.ctypes.data, theirs.size, 0, "")], "DRAM")
    BLOCKS["remote/nixl.python"].run(
        tenure=tenure,
        storage=tenure.Source("host").allocate(4096),
        other=other,
        buffer=buffer,
        address=theirs.ctypes.data,
        size=theirs.size,
    )["agent"].close()
    assert buffer == theirs.tobytes()
