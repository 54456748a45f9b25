"""Ctrl-C while a peer is stopped, on both engines. No deadline is short enough to end a wait."""

import os
from pathlib import Path

import pytest

START = """
import signal, time
agent = tenure.TransferAgent(name, timeout=1e6, **options)
storage = tenure.Source("host").allocate("1MiB")
storage.register_with(agent)
storage.fill(len(name))

def interrupted(call):
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.02)
    try:
        call()
        time.sleep(0)
    except KeyboardInterrupt:
        return True
"""


@pytest.fixture(params=["ucx-shm", "ucx-tcp", "nixl-tcp"])
def pair(request, spawn):
    engine, route = request.param.split("-")
    if engine == "nixl" and not Path(os.environ.get("TENURE_TEST_NIXL", ""), "nixl_cu12").is_dir():
        pytest.skip("NIXL's wheel is not installed; `./dev test --full` installs it")
    options = {"interfaces": ["lo"], "shared_memory": False} if route == "tcp" else {}
    owner, peer = spawn(), spawn()
    for process, name in ((owner, "owner"), (peer, "peer")):
        process.run(START, name=name, options=options | {"engine": engine})
    peer.run(
        "remote = tenure.Descriptor.deserialize(descriptor)",
        descriptor=owner.get("storage.descriptor().serialize()"),
        metadata=owner.get("agent.metadata()"),
    )
    return owner, peer


def test_each_wait_ends_and_the_agent_goes_on(pair):
    owner, peer = pair
    if peer.get("agent.engine") == "ucx":  # NIXL's waits for no answer
        owner.stop()
        assert peer.get("interrupted(lambda: agent.add_peer(metadata))")
        owner.resume()
        assert peer.error("agent.read(storage, remote).wait()").startswith("NOT_FOUND")
    peer.run("agent.add_peer(metadata); agent.read(bytearray(1 << 20), remote).wait()")

    owner.stop()
    peer.run("kept = bytearray(1 << 20); transfer = agent.read(kept, remote)")
    for call in [
        "transfer.wait()",
        "agent.read(storage, remote).wait()",
        "agent.read(storage, remote).done(1e6)",
        "agent.read(storage, remote) and None",  # dropping it waits
        "[t.wait() for t in [agent.read(storage, remote) for _ in range(3)]]",
        "agent.open(remote).tobytes()",
        "agent.next_notification(1e6)",
    ]:
        assert peer.get(f"interrupted(lambda: {call})"), call
    owner.resume()
    peer.run("transfer.wait()")
    assert peer.get("kept == b'\\5' * len(kept) and storage.tobytes() == b'\\4' * storage.size")

    owner.stop()
    peer.run("transfer = agent.read(kept, remote); agent.close()")
    assert peer.error("transfer.wait()").startswith("TRANSPORT")
