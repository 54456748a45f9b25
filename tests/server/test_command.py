"""`tenure serve` and its clients, as separate processes."""

import grp
import json
import os
import random
import signal
import socket
import stat
from pathlib import Path

import pytest
from tenure import BlockStatus, BlockStore, InvalidArgumentError, Namespace, TransferError

SPACE = Namespace("served")
BLOCK = b"b" * 4096
NOBODY = 65534
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


def held(store):
    return store.stats()[0]["held"]


def become_nobody(groups=()):
    os.setgroups(groups)
    os.setgid(NOBODY)
    os.setuid(NOBODY)


@pytest.fixture
def trace(write):
    choose, turns, lines = random.Random(1), [[0] for _ in range(12)], []
    for serial in range(1, 100):
        turn = choose.choice(turns)
        turn.append(serial)
        lines.append(json.dumps({"hash_ids": turn}) + "\n")
    return write("".join(lines))


@pytest.mark.parametrize(
    "tiers",
    [
        "host(size=160KiB)",
        "shm(size=24KiB), eviction=lru",
        "host(size=32KiB), disk(dir={}, size=200KiB)",
        "disk(dir={}, size=200KiB)",
    ],
)
def test_kv_has_the_hits_that_it_has_in_one_process(tenure, serve, spec, trace, tmp_path, tiers):
    def counts(store):
        code, output, errors = tenure.run("kv", trace, "--store", store, "--block=4k", "--json")
        assert (code, errors) == (0, "")
        result = json.loads(output)
        return [result["hits"], result["puts"], *(tier["hits"] for tier in result["tiers"])]

    serve(tiers.format(tmp_path / "served"))
    assert counts(spec) == counts(f"tiers({tiers.format(tmp_path / 'own')})")


def test_kv_counts_only_its_own_run(tenure, serve, spec, trace):
    serve("host(size=200KiB)")
    for _ in range(2):
        result = json.loads(tenure.run("kv", trace, "--store", spec, "--block=4k", "--json")[1])
        (tier,) = result["tiers"]
        assert tier["hits"] == result["hits"] > 0
        assert tier["written_bytes"] == result["puts"] * 4096


@pytest.mark.parametrize("store", ["{}", "tiers(host(size=1MiB), {})"])
def test_kv_says_that_no_server_listens(tenure, trace, socket_path, store):
    store = store.format(f"server(socket={socket_path})")
    refusal = tenure.refusal("kv", trace, "--store", store, "--block=4k")
    assert f"no server listens at '{socket_path}'" in refusal


def test_a_server_after_a_small_tier_loses_no_block_and_holds_up_no_put(serve, socket_path):
    server = serve("host(size=4MiB)")
    spec = f"server(socket={socket_path})"
    store = BlockStore(["host(size=8KiB)", spec], 4096)
    assert all(store.put(SPACE, key, BLOCK) for key in range(300))
    store.flush()
    with BlockStore(spec, 4096) as client:
        assert client.lookup(SPACE, range(300)) == 300
    for number in (signal.SIGSTOP, signal.SIGKILL):
        server.send_signal(number)
        assert all(store.put(SPACE, 1000 * number + key, BLOCK) for key in range(300))
    with pytest.raises(TransferError, match="did not reach tier 1"):
        store.close()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_flushes_and_exits(serve, spec, socket_path, tmp_path, number):
    tiers = f"host(size=64KiB), disk(dir={tmp_path}, size=1MiB)"
    server = serve(tiers)
    with BlockStore(spec, 4096) as store:
        assert all(store.put(SPACE, key, BLOCK) for key in range(40))
        server.send_signal(number)
        assert server.wait() == 0
        assert not socket_path.exists()
        serve(tiers)
        assert store.lookup(SPACE, range(40)) == 40


def test_it_exits_when_it_has_been_idle(serve, spec):
    server = serve("host(size=64KiB)", "--idle-exit=1")
    BlockStore(spec).close()
    assert server.wait() == 0
    assert "no client for 1 s" in server.stderr.read()


def test_it_takes_only_a_path_that_is_free_or_stale(tenure, serve, spec, socket_path, folder):
    def refusal(path):
        return tenure.refusal("serve", "--store", "tiers(host(size=1MiB))", "--socket", path)

    first = serve()
    assert "another server already listens" in refusal(socket_path)
    assert BlockStore(spec).put(SPACE, 1, BLOCK)
    first.kill()
    first.wait()
    serve()
    assert BlockStore(spec).put(SPACE, 1, BLOCK)

    (folder / "file").write_text("mine")
    (folder / "link").symlink_to(folder / "nowhere")
    for name in ("file", "link", "."):
        assert "is not a socket" in refusal(folder / name)
    assert (folder / "file").read_text() == "mine"
    with pytest.raises(InvalidArgumentError, match="is not a server's socket"):
        BlockStore(f"server(socket={folder}/file)")
    assert "Linux allows 107" in refusal(folder / ("x" * 100))
    assert "No such file or directory" in refusal(folder / "missing/socket")


@pytest.mark.parametrize(
    ("store", "words"),
    [
        ("tiers(cuda:0(size=1GiB))", "column 7: a server's tiers are host"),
        ("tiers(host(size=1000TiB))", "1000.00 TiB"),
        ("tiers(host(size=0))", "0"),
        ("tiers()", "at least one tier"),
        ("server(socket=s)", "tiers of its own"),
        ("default(size=1)", "only the key 'dir'"),
    ],
)
def test_it_refuses_tiers_that_it_cannot_serve(tenure, socket_path, store, words):
    assert words in tenure.refusal("serve", "--store", store, "--socket", socket_path)
    assert not socket_path.exists()


def test_it_refuses_blocks_whose_index_would_dwarf_the_tier(serve, spec):
    serve("host(size=256MiB)")
    with pytest.raises(InvalidArgumentError, match="blocks of 16 bytes or more"):
        BlockStore(spec, 8)


def test_its_socket_and_memory_are_its_owners_and_it_opens_no_port(serve, socket_path):
    server = serve()
    assert stat.S_IMODE(socket_path.stat().st_mode) == 0o600
    files = {os.readlink(link): link for link in Path(f"/proc/{server.pid}/fd").iterdir()}
    (memory,) = [link for target, link in files.items() if target.startswith("/memfd:")]
    assert stat.S_IMODE(memory.stat().st_mode) == 0o600
    with pytest.raises(PermissionError):
        os.truncate(memory, 0)
    (listener,) = [target[8:-1] for target in files if target.startswith("socket:")]
    assert f" {listener} {socket_path}" in Path("/proc/net/unix").read_text()


@needs_root
def test_another_user_needs_the_group(serve, spec, socket_path, folder, children):
    def visit(groups, refusal=None):
        become_nobody(groups)
        if refusal is None:
            assert BlockStore(spec).put(SPACE, 1, BLOCK)
        else:
            with pytest.raises(InvalidArgumentError, match=refusal):
                BlockStore(spec)

    folder.chmod(0o755)
    group = grp.getgrgid(1)
    serve("host(size=64KiB)", "--group", group.gr_name)
    assert children.wait(children.start(lambda: visit([group.gr_gid]))) == 0
    assert children.wait(children.start(lambda: visit([], "Permission denied"))) == 0
    socket_path.chmod(0o666)
    assert children.wait(children.start(lambda: visit([], "is not the server's"))) == 0


@needs_root
def test_a_client_trusts_another_users_socket_only_by_name(socket_path, children):
    def listen_as_nobody():
        become_nobody()
        listener.listen()

    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(str(socket_path))
        assert children.wait(children.start(listen_as_nobody)) == 0
        with pytest.raises(InvalidArgumentError, match=f"another user.*user={NOBODY}"):
            BlockStore(f"server(socket={socket_path})")
        trusting = BlockStore(f"server(socket={socket_path}, user={NOBODY}, stall_ms=40)")
        assert "does not answer" in trusting.stats()[0]["last_error"]


def test_a_killed_clients_holds_end_although_its_child_lives(serve, spec, children, eventually):
    until_the_end, end = os.pipe()

    def hold_and_fork():
        os.close(end)
        store = BlockStore(spec, 4096)
        store.put(SPACE, 1, BLOCK)
        holds = [store.lease(SPACE, 1), store.draft()]
        if os.fork() != 0:
            holds.append(store.draft())
        os.read(until_the_end, 1)

    serve()
    client = children.start(hold_and_fork)
    with BlockStore(spec, 4096) as store:
        eventually(lambda: held(store) == 3)
        children.kill(client)
        eventually(lambda: held(store) == 0)
    os.close(end)


def test_drafts_outlast_their_connection_until_its_process_is_gone(
    serve, spec, children, eventually
):
    def hold_and_exec():
        store = BlockStore(spec, 4096)
        store.put(SPACE, 1, BLOCK)
        holds = [store.lease(SPACE, 1), store.draft()]
        assert len(holds) == held(store)
        store.put(SPACE, 2, BLOCK)
        os.execvp("sleep", ["sleep", "600"])

    serve()
    client = children.start(hold_and_exec)
    with BlockStore(spec, 4096) as store:
        eventually(lambda: store.peek(SPACE, [2]) and held(store) == 1)
        assert all(store.put(SPACE, key, BLOCK) for key in range(3, 40))
        assert held(store) == 1
        children.kill(client)
        eventually(lambda: held(store) == 0)


def test_a_stopped_server_costs_misses_and_no_slot(serve, spec, socket_path, eventually):
    server = serve()
    patient = BlockStore(spec, 4096)
    patient.put(SPACE, 1, BLOCK)
    store = BlockStore(f"server(socket={socket_path}, stall_ms=400)", 4096)
    leases = [eventually(lambda: store.try_lease(SPACE, 1)) for _ in range(1000)]
    server.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, server.pid, os.WSTOPPED)

    assert store.put(SPACE, 2, BLOCK, with_status=True) == BlockStatus.FAILED
    assert bytes(leases[0].view()) == BLOCK
    leases.clear()  # more releases than the socket has room for
    assert not any(store.lookup(SPACE, [1]) for _ in range(10_000))  # so none of them waits
    assert "does not answer" in store.stats()[0]["last_error"]

    server.send_signal(signal.SIGCONT)
    eventually(lambda: held(patient) == 0)
    eventually(lambda: store.lookup(SPACE, [1]))


def test_the_memory_of_a_dead_server_goes_with_its_last_lease(serve, spec, eventually):
    def mappings():
        return Path("/proc/self/maps").read_text().count("memfd:tenure-server")

    server = serve()
    with BlockStore(spec, 4096) as store:
        store.put(SPACE, 1, BLOCK)
        with store.lease(SPACE, 1) as lease:
            before = mappings()
            server.kill()
            server.wait()
            assert store.lookup(SPACE, [1]) == 0
            assert bytes(lease.view()) == BLOCK
        eventually(lambda: mappings() < before)
