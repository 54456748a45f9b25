"""Agents on UCX in processes of their own, through the Python package."""

import json
import signal
import time

import pytest

SHM = {}
TCP = {"interfaces": ["lo"], "shared_memory": False}
SIZE = 5 * 2**20 + 1  # two chunks

OWNER = """
agent = tenure.TransferAgent("owner", timeout=LONG_ENOUGH, **options)
storage = tenure.Source(source).allocate("16MiB")
storage.register_with(agent)
arena = tenure.Arena(storage)
neighbour, block = arena.allocate(100), arena.allocate(size)
tenure.copy(block, pattern(size, 1))
"""

PEER = """
agent = tenure.TransferAgent("peer", timeout=LONG_ENOUGH, **options)
local = tenure.Arena(tenure.Source("host").allocate("8MiB")).allocate(size)
"""


@pytest.fixture(params=[SHM, TCP], ids=["shm", "tcp"])
def options(request):
    return request.param


def introduce(owner, peer, options, source="host"):
    owner.run(OWNER, options=options, size=SIZE, source=source)
    assert peer.get("agent.add_peer(metadata)", metadata=owner.get("agent.metadata()")) == "owner"
    descriptor = owner.get("block.descriptor().serialize()")
    peer.run("remote = tenure.Descriptor.deserialize(descriptor)", descriptor=descriptor)


@pytest.fixture
def pair(spawn, options):
    owner, peer = spawn(), spawn()
    peer.run(PEER, options=options, size=SIZE)
    introduce(owner, peer, options)
    return owner, peer


def exchange(owner, peer):
    peer.run("agent.read(local, remote).wait()")
    assert peer.get("local.tobytes() == pattern(size, 1)")
    peer.run("agent.write(remote, pattern(size, 2), notification=b'\\0done').wait()")
    assert owner.get("agent.next_notification(LONG_ENOUGH)") == ("peer", b"\0done")
    assert owner.get("block.tobytes() == pattern(size, 2)")
    assert owner.get("neighbour.tobytes()") == bytes(100)


def test_two_processes_exchange_arena_buffers_and_exit_in_silence(pair, options):
    owner, peer = pair
    exchange(owner, peer)
    expected = {"127.0.0.1"} if options == TCP else set()
    assert (owner.listening(), peer.listening()) == (expected, expected)
    assert (owner.leave(), peer.leave()) == ("", "")


def test_a_stale_truncated_or_widened_descriptor_is_an_error(pair):
    owner, peer = pair
    assert "cut short" in peer.error("tenure.Descriptor.deserialize(descriptor[:-1])")
    changed = (
        "tenure.Descriptor('owner', remote.address, size + {}, generation=remote.generation ^ {})"
    )
    write = "agent.write({}, bytes(size + {})).wait()"
    assert peer.error(write.format(changed.format(1, 0), 1)).startswith("OUT_OF_BOUNDS")
    assert peer.error(write.format(changed.format(0, 1 << 40), 0)).startswith("NOT_REGISTERED")

    owner.run("address = block.address; block.close(); block = arena.allocate(size)")
    assert owner.get("block.address == address")
    assert "stale" in peer.error(write.format("remote", 0))
    assert owner.get("block.tobytes() == pattern(size, 1)")


@pytest.mark.parametrize("moment", ["before", "waiting", "moving"])
def test_a_killed_peer_is_an_error_and_its_replacement_connects(pair, spawn, options, moment):
    owner, peer = pair
    start = "transfer = agent.read([(local, remote)] * 50_000, timeout=LONG_ENOUGH)"
    if moment == "before":
        owner.kill()
    elif moment == "waiting":
        owner.stop()
    peer.run(start)
    owner.kill()
    error = peer.error("transfer.wait()")
    assert error.startswith("TRANSPORT: cannot read from 'owner': it is gone or unreachable")

    replacement = spawn()
    introduce(replacement, peer, options)
    exchange(replacement, peer)
    assert peer.leave() == ""


def test_a_peer_that_dies_while_its_metadata_loads_is_an_error(pair, spawn, options):
    _, peer = pair
    doomed = spawn()
    doomed.run(OWNER, options=options, size=1, source="host")
    metadata = doomed.get("agent.metadata()")
    doomed.stop()
    peer.run(
        "from concurrent.futures import ThreadPoolExecutor\n"
        "adding = ThreadPoolExecutor().submit(agent.add_peer, metadata)",
        metadata=metadata,
    )
    doomed.kill()
    for call in ("adding.result()", "agent.add_peer(metadata)"):
        assert peer.error(call).startswith("TRANSPORT: cannot reach 'owner': it is gone")

    replacement = spawn()
    introduce(replacement, peer, options)
    exchange(replacement, peer)


def test_an_owner_outlives_a_peer_that_is_killed_in_a_write(pair, spawn, options):
    owner, peer = pair
    peer.run(
        "agent.write(remote, local).wait(); transfer = agent.write([(remote, local)] * 50_000)"
    )
    peer.kill()
    owner.run("storage.remove_registration('owner'); agent.close()")

    replacement = spawn()
    replacement.run(PEER, options=options, size=SIZE)
    introduce(owner, replacement, options)
    exchange(owner, replacement)
    assert owner.leave() == ""


def test_a_late_transfer_ends_for_good_and_spares_the_others(pair):
    owner, peer = pair
    owner.stop()
    peer.run("patient = agent.read(local, remote); late = bytearray(size)")
    for call in ("read(late, remote, ", "write(remote, late, notification=b'late', "):
        error = peer.error(f"agent.{call}timeout=0.05).wait()")
        assert error.endswith("'owner': the deadline of 50 ms passed")
    assert not peer.get("patient.done()")
    owner.resume()
    peer.run("patient.wait()")
    assert peer.get("local.tobytes() == pattern(size, 1) and late == bytes(size)")
    exchange(owner, peer)


@pytest.mark.parametrize("source", ["host", "shm"])
def test_what_a_late_writers_memory_holds_next_does_not_stay_with_the_owner(spawn, source):
    owner, peer = spawn(), spawn()
    peer.run(PEER, options=SHM, size=SIZE)
    introduce(owner, peer, SHM)
    peer.run("local = tenure.Source(source).allocate(size)", source=source)
    peer.run("local.register_with(agent); local.fill(7)")
    peer.run("transfer = agent.write([(remote, local)] * 50_000)")
    while not owner.get("block.tobytes() == b'\\7' * size"):
        time.sleep(0.001)
    owner.stop()
    peer.run("agent.remove_peer('owner'); local.fill(8)")
    assert "removed" in peer.error("transfer.wait()")
    owner.resume()
    peer.run("agent.add_peer(metadata)")
    assert owner.get("set(block.tobytes())") <= {0, 7}


def test_memory_is_taken_back_from_a_peer_that_stalls_in_a_write(spawn, options):
    # With this setting, UCX would have the writer do the copy.
    owner, peer = spawn(UCX_RNDV_SCHEME="put_zcopy"), spawn(UCX_RNDV_SCHEME="put_zcopy")
    peer.run(PEER, options=options, size=SIZE)
    introduce(owner, peer, options)
    peer.run("transfer = agent.write([(remote, pattern(size, 2))] * 50_000)")
    while not owner.get("block.tobytes() == pattern(size, 2)"):
        time.sleep(0.001)
    peer.stop()
    owner.run("block.close(); block = arena.allocate(size); tenure.copy(block, pattern(size, 3))")
    peer.resume()
    assert "stale" in peer.error("transfer.wait()")
    assert owner.get("block.tobytes() == pattern(size, 3)")


def test_across_two_networks_and_a_partition_that_heals(two_hosts):
    owner, peer = two_hosts
    options = {"interfaces": ["wire"]}
    peer.run(PEER, options=options, size=SIZE)
    introduce(owner, peer, options, source="shm")
    exchange(owner, peer)
    assert (owner.listening(), peer.listening()) == ({"10.0.0.1"}, {"10.0.0.2"})

    # Packets now vanish, with no word to the sender.
    peer.ip("neighbour replace 10.0.0.1 lladdr 02:00:00:00:00:09 dev wire")
    for _ in ("connected", "connecting"):
        assert "deadline of 200 ms" in peer.error("agent.read(local, remote, timeout=0.2).wait()")
    peer.ip("neighbour replace 10.0.0.1 lladdr 02:00:00:00:00:01 dev wire")
    owner.run("tenure.copy(block, pattern(size, 1))")
    exchange(owner, peer)


def test_the_environment_cannot_make_an_agent_listen(two_hosts):
    host, _ = two_hosts
    host.run("os.environ.update(UCX_TLS='all', UCX_NET_DEVICES='all')")
    host.run("quiet = tenure.TransferAgent('quiet')")
    assert host.listening() == set()
    host.run("near = tenure.TransferAgent('near', interfaces=['lo'])")
    assert host.listening() == {"127.0.0.1"}
    host.ip("link set wire down")
    assert "'wire'" in host.error("tenure.TransferAgent('down', interfaces=['lo', 'wire'])")


def test_connections_that_come_and_go_leave_nothing_behind(pair):
    def holdings():
        return sum(process.get(count) for process in pair)

    _, peer = pair
    count = "len(os.listdir('/proc/self/fd')) + open('/proc/self/maps').read().count('-s ')"
    before = holdings()
    peer.run("for _ in range(40): agent.remove_peer('owner'); agent.add_peer(metadata)")
    assert holdings() < before + 20


FORKS = """
def in_child():
    if (child := os.fork()) == 0:
        try:
            tenure.TransferAgent("child", **options)
        except tenure.AccessError as error:
            sys.exit(3 if "fork first" in str(error) else 1)
        sys.exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
"""


def test_a_forked_child_starts_an_agent_only_if_none_was_open_and_exits_harmlessly(pair):
    owner, peer = pair
    for process in pair:
        process.run(FORKS)
        assert process.get("in_child()") == 3
    exchange(owner, peer)
    assert peer.get("agent.close() or in_child()") == 0


def test_signals_stay_the_programs(spawn):
    process = spawn()
    process.run(
        "from concurrent.futures import ThreadPoolExecutor\n"
        "agents = list(ThreadPoolExecutor(4).map(tenure.TransferAgent, 'abcd'))"
    )
    process.process.send_signal(signal.SIGHUP)
    assert process.process.wait(120) == -signal.SIGHUP


def test_the_python_interface(spawn):
    process = spawn()
    process.run(OWNER, options=SHM, size=4, source="host")
    process.run("peer = tenure.TransferAgent('peer'); peer.add_peer(agent.metadata())")
    assert process.get("repr(peer), peer.name, peer.engine") == (
        "<agent 'peer' on ucx>",
        "peer",
        "ucx",
    )
    process.run("remote = peer.open(block.descriptor()); tenure.copy(remote, b'abcd')")
    assert process.get("remote.place, remote.tobytes()") == ("remote", b"abcd")
    assert process.get("agent.next_notification()") is None

    process.run("free = arena.free_pages; local = arena.allocate(4)")
    process.run("transfer = peer.read(local, block.descriptor()); local.close(); transfer.wait()")
    assert process.get("arena.free_pages == free and repr(transfer)") == "<finished transfer>"

    assert process.error("peer.read(b'1234', block.descriptor())").startswith("READ_ONLY")
    assert "not negative" in process.error("peer.next_notification(-1)")
    assert "ucx" in process.error("tenure.TransferAgent('a', engine='uxc')")
    process.run("with peer: pass")
    assert "closed" in process.error("remote.tobytes()")


def test_doctor_tries_it(tenure):
    _, output, errors = tenure.run("doctor", "--json")
    found = {row["name"]: row for row in json.loads(output)["backends"]}
    assert (found["ucx"]["usable"], errors) == (True, "")
