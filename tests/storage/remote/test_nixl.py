"""Tenure on NIXL, with NIXL's own Python agent as its peer and with another Tenure."""

import json
import os
import subprocess
from pathlib import Path

import pytest

WHEEL = os.environ.get("TENURE_TEST_NIXL", "")
pytestmark = pytest.mark.skipif(
    not WHEEL or not Path(WHEEL, "nixl_cu12").is_dir(),
    reason="NIXL's wheel is not installed; `./dev test --full` installs it",
)

SIZE = 2**20 + 1
LOOPBACK = {"interfaces": ["lo"]}

TENURE = """
agent = tenure.TransferAgent(name, engine="nixl", timeout=LONG_ENOUGH, **options)
storage = tenure.Source("host").allocate("4MiB")
storage.register_with(agent)
arena = tenure.Arena(storage)
neighbour, block = arena.allocate(100), arena.allocate(size)
tenure.copy(block, pattern(size, 1))
local = bytearray(size)
"""

# It has nothing of Tenure's in it.
NATIVE = """
import time, numpy
from nixl_cu12 import nixl_agent
agent = nixl_agent("native")
array = numpy.frombuffer(bytearray(pattern(size, 2)), numpy.uint8)
agent.register_memory([(array.ctypes.data, size, 0, "")], "DRAM")

def move(operation, address, message=b""):
    near = agent.get_xfer_descs([(array.ctypes.data, size, 0)], "DRAM")
    far = agent.get_xfer_descs([(address, size, 0)], "DRAM")
    try:
        handle = agent.initialize_xfer(operation, near, far, "owner", message)
        state = agent.transfer(handle)
        while state == "PROC":
            time.sleep(0.001)
            state = agent.check_xfer_state(handle)
    except Exception as error:
        return type(error).__name__
    return state

def notifications():
    while not (arrived := agent.get_new_notifs()):
        time.sleep(0.001)
    return arrived
"""


def start(process, name, options=LOOPBACK):
    process.run(TENURE, name=name, options=options, size=SIZE)
    return process


def start_native(spawn):
    process = spawn(UCX_NET_DEVICES="lo", OPENBLAS_NUM_THREADS="1")
    process.run(NATIVE, size=SIZE)
    return process


def reach_native(native, peer):
    metadata = native.get("agent.get_agent_metadata()")
    assert peer.get("agent.add_peer(metadata)", metadata=metadata) == "native"
    peer.run("remote = tenure.Descriptor('native', at, size)", at=native.get("array.ctypes.data"))


def reach(owner, peer):
    assert peer.get("agent.add_peer(metadata)", metadata=owner.get("agent.metadata()")) == "owner"
    descriptor = owner.get("block.descriptor().serialize()")
    peer.run("remote = tenure.Descriptor.deserialize(descriptor)", descriptor=descriptor)


def test_tenure_and_a_python_nixl_agent_read_and_write_each_other(spawn):
    owner, native = start(spawn(), "owner"), start_native(spawn)
    reach_native(native, owner)
    owner.run("agent.read(local, remote).wait()")
    assert owner.get("local == pattern(size, 2)")
    owner.run("agent.write(remote, pattern(size, 3), notification=b'yours').wait()")
    assert native.get("notifications()") == {"owner": [b"yours"]}
    assert native.get("array.tobytes() == pattern(size, 3)")
    assert owner.get("agent.open(remote).tobytes() == pattern(size, 3)")

    native.run("agent.add_remote_agent(metadata)", metadata=owner.get("agent.metadata()"))
    address = owner.get("block.descriptor().address")
    assert native.get("move('READ', address)", address=address) == "DONE"
    assert native.get("array.tobytes() == pattern(size, 1)")
    assert native.get("array.fill(7) or move('WRITE', address, b'mine')") == "DONE"
    assert owner.get("agent.next_notification(LONG_ENOUGH)") == ("native", b"mine")
    assert owner.get("block.tobytes() == b'\\7' * size and neighbour.tobytes()") == bytes(100)
    assert owner.listening() == {"127.0.0.1"}

    # It still has the key, but no connection to use it on.
    owner.run("storage.remove_registration('owner'); block.fill(9)")
    assert native.get("move('WRITE', address)") != "DONE"
    assert owner.get("block.tobytes() == b'\\x09' * size")
    owner.leave()


@pytest.mark.parametrize("options", [{}, LOOPBACK], ids=["shm", "tcp"])
def test_two_tenures_exchange_and_refuse_stale_descriptors(spawn, options):
    owner, peer = start(spawn(), "owner", options), start(spawn(), "peer", options)
    reach(owner, peer)
    peer.run("agent.read([(local, remote), (block, remote), (local, remote)]).wait()")
    assert peer.get("local == block.tobytes() == pattern(size, 1)")
    assert bool(owner.listening() | peer.listening()) == bool(options)

    beyond = "tenure.Descriptor('owner', remote.address, 4 << 20, generation=remote.generation)"
    assert "OUT_OF_BOUNDS" in peer.error(f"agent.write({beyond}, bytes(4 << 20)).wait()")

    owner.run("storage.remove_registration('owner'); storage.register_with(agent)")
    stale_write = "agent.write(remote, bytes(size)).wait()"
    assert "stale" in peer.error(stale_write)
    fresh = "agent.write(tenure.Descriptor.deserialize(fresh), bytes(size)).wait()"
    descriptor = owner.get("block.descriptor().serialize()")
    assert "after the metadata" in peer.error(fresh, fresh=descriptor)
    peer.run("agent.add_peer(metadata)", metadata=owner.get("agent.metadata()"))
    assert "stale" in peer.error(stale_write)
    assert owner.get("block.tobytes() == pattern(size, 1)")

    reach(owner, peer)
    peer.run("agent.write(remote, pattern(size, 4), notification=b'new').wait()")
    assert owner.get("agent.next_notification(LONG_ENOUGH)") == ("peer", b"new")
    assert owner.get("block.tobytes() == pattern(size, 4)")
    peer.leave()
    assert owner.leave() == ""


@pytest.mark.parametrize("options", [{}, LOOPBACK], ids=["shm", "tcp"])
def test_memory_that_goes_is_refused_and_the_rest_needs_no_new_metadata(spawn, options):
    owner, peer = start(spawn(), "owner", options), start(spawn(), "peer", options)
    owner.run("other = tenure.Source('host').allocate(size); other.register_with(agent)")
    reach(owner, peer)
    peer.run("agent.write(remote, pattern(size, 2), notification=b'done').wait()")
    assert owner.get("agent.next_notification(LONG_ENOUGH)") == ("peer", b"done")

    owner.run("at = block.address; block.close(); block = arena.allocate(size); block.fill(9)")
    assert owner.get("block.address == at")
    for stale in ("agent.write(remote, bytes(size))", "agent.read(local, remote)"):
        assert peer.error(f"{stale}.wait()").startswith("NOT_REGISTERED")
    assert peer.get("local == bytes(size)")

    bare = "agent.read(local, tenure.Descriptor('owner', at, size)).wait()"
    peer.run(bare, at=owner.get("other.address"))
    owner.run("other.remove_registration('owner')")
    assert peer.error(bare).startswith("NOT_REGISTERED")

    peer.run(
        "remote = tenure.Descriptor.deserialize(fresh)\n"
        "for transfer in [agent.read(local, remote) for _ in range(20)]: transfer.wait()",
        fresh=owner.get("block.descriptor().serialize()"),
    )
    assert peer.get("local == b'\\x09' * size")


def test_a_peer_that_stops_in_a_write_never_reaches_the_next_owner(spawn):
    owner, peer = start(spawn(), "owner"), start(spawn(), "peer")
    reach(owner, peer)
    peer.run("transfers = [agent.write(remote, pattern(size, 2), timeout=2) for _ in range(200)]")
    peer.stop()
    owner.run("block.close(); block = arena.allocate(size); block.fill(9)")
    peer.resume()
    peer.run("del transfers")
    assert owner.get("block.tobytes() == b'\\x09' * size")
    reach(owner, peer)
    peer.run("agent.read(local, remote).wait()")
    assert peer.get("local == b'\\x09' * size")


def test_a_stalled_and_then_killed_peer_is_an_error_and_its_replacement_connects(spawn):
    native, peer = start_native(spawn), start(spawn(), "peer")
    reach_native(native, peer)
    peer.run("agent.read(block, remote).wait()")
    native.stop()
    assert "deadline of 50 ms" in peer.error("agent.read(local, remote, timeout=0.05).wait()")
    native.resume()
    peer.run("agent.read(block, remote).wait()")
    assert peer.get("local == bytes(size)")

    native.stop()
    peer.run("transfer = agent.read(local, remote)")
    native.kill()
    assert "connection was lost" in peer.error("transfer.wait()")
    loading = "agent.add_peer(metadata); agent.read(local, remote).wait()"
    assert peer.error(loading).startswith("TRANSPORT")

    reach_native(start_native(spawn), peer)
    peer.run("agent.read(local, remote).wait()")
    assert peer.get("local == pattern(size, 2)")
    peer.leave()


def test_what_it_cannot_do_safely_is_refused(spawn):
    owner = start(spawn(), "owner")
    peer = start(spawn(), "peer")
    metadata = owner.get("agent.metadata()")
    for size in (1, 20, len(metadata) // 2, len(metadata) - 2):
        assert "damaged" in peer.error("agent.add_peer(cut)", cut=metadata[:size])
    changed = metadata[:40] + bytes([metadata[40] ^ 1]) + metadata[41:]
    assert "damaged" in peer.error("agent.add_peer(changed)", changed=changed)
    assert "same engine" in peer.error("agent.add_peer(b'TNRA')")
    for memory in ("Source('disk(dir=/var/tmp)').allocate(1)", "map_file(sys.executable)"):
        assert "use the engine ucx" in peer.error(f"tenure.{memory}.register_with(agent)")


def test_it_refuses_settings_that_would_listen_or_outlast_a_revocation(two_hosts):
    host, _ = two_hosts
    on_loopback = "tenure.TransferAgent('a', engine='nixl', interfaces=['lo'])"
    for transports in ("all", "tcp,cma", "^cuda"):
        host.run("os.environ.update(UCX_TLS=transports)", transports=transports)
        assert "UCX_TLS" in host.error("tenure.TransferAgent('a', engine='nixl')")
        assert "after it is deregistered" in host.error(on_loopback)
    host.run("os.environ.update(UCX_TLS='tcp', UCX_NET_DEVICES='all')")
    assert "must be 'lo'" in host.error(on_loopback)
    host.run("os.environ.update(UCX_NET_DEVICES='lo', NIXL_TELEMETRY_EXPORTER='prometheus')")
    host.run(f"agent = {on_loopback}")
    assert host.listening() == {"127.0.0.1"}
    host.run("os.environ.update(NIXL_TELEMETRY_ENABLE='y')")
    assert "NIXL_TELEMETRY_EXPORTER" in host.error(on_loopback)


def test_it_listens_only_where_it_is_told_although_nixl_alone_does_not(two_hosts):
    owner, peer = two_hosts
    owner.run("quiet = tenure.TransferAgent('quiet', engine='nixl')")
    assert owner.listening() == set()
    start(owner, "owner", {"interfaces": ["wire"]})
    start(peer, "peer", {"interfaces": ["wire"]})
    reach(owner, peer)
    peer.run("agent.read(local, remote).wait()")
    assert peer.get("local == pattern(size, 1)")
    assert owner.listening() == {"10.0.0.1"}

    peer.ip("neighbour replace 10.0.0.1 lladdr 02:00:00:00:00:09 dev wire")
    for _ in ("connected", "connecting"):
        assert "deadline of 200 ms" in peer.error("agent.read(local, remote, timeout=0.2).wait()")

    owner.run(NATIVE, size=1)
    assert owner.listening() == {"10.0.0.1", "127.0.0.1"}


def test_doctor_tries_it_beside_ucx(build):
    command = [build / "bin/tenure", "doctor", "--json"]
    output = subprocess.check_output(command, env=os.environ | {"TENURE_NIXL": WHEEL})
    found = {row["name"]: row for row in json.loads(output)["backends"]}
    assert found["nixl"]["usable"], found["nixl"]
    assert found["ucx"]["usable"], found["ucx"]
