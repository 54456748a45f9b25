"""The examples of transfers, with both agents in one process and on loopback."""

import pytest
import tenure
from docs.pages import BLOCKS


@pytest.fixture(autouse=True)
def _ucx(build):
    if not (build / "lib/libtenure_ucx.so").exists():
        pytest.skip("UCX is not installed; install libucx-dev")


def test_cpp_hands_a_block_over(run_cpp):
    run_cpp("WithUcx")


def test_python_reads_a_block():
    storage, tensor = tenure.Source("host").allocate(4096), bytearray(4096)
    storage.fill(7)
    with tenure.TransferAgent("prefill", interfaces=["lo"]) as owner:
        storage.register_with(owner)
        sent = {"metadata": owner.metadata(), "descriptor": storage.descriptor().serialize()}
        BLOCKS["remote/memory-in-other-processes.python"].run(tenure=tenure, tensor=tensor, **sent)
    assert tensor == bytes([7]) * 4096
