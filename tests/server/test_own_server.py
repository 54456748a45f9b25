"""The server that a connector starts when none is named."""

import logging
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import tenure
from tenure import InvalidArgumentError, Namespace
from tenure.connectors import _server

SPACE = Namespace("own")
BLOCK = b"b" * 4096
TIERS = "tiers(host(size=1MiB), disk(dir=kv, size=1MiB))"


@pytest.fixture
def started(folder, monkeypatch):
    """Gives the processes of all servers so far, and ends them after the test."""
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(folder))
    monkeypatch.setenv("TENURE_CACHE_DIR", str(folder / "cache"))
    monkeypatch.chdir(folder)

    def processes():
        logs = "".join(log.read_text() for log in folder.glob("tenure/*.log"))
        return [int(pid) for pid in re.findall(r"process (\d+) serves", logs)]

    yield processes
    for pid in processes():
        command = Path(f"/proc/{pid}/cmdline")
        if command.exists() and os.fsencode(folder) in command.read_bytes():
            os.kill(pid, signal.SIGKILL)


def test_racing_ranks_share_one_server(started, children):
    def rank(key):
        with _server.connect(TIERS) as store:
            assert store.put(SPACE, key, BLOCK)

    ranks = [children.start(lambda key=key: rank(key)) for key in range(4)]
    assert [children.wait(pid) for pid in ranks] == [0] * 4
    with _server.connect(
        f"tiers( host(size=1MiB),disk(DIR = '{Path.cwd()}/kv',size=1MiB))"
    ) as store:
        assert store.lookup(SPACE, range(4)) == 4
    assert len(started()) == 1


def test_it_outlives_its_engine_and_keeps_none_of_its_pipes(started):
    engine = f"""if True:
        import os, signal, tenure, tenure.connectors._server as server
        server.connect({TIERS!r}).put(tenure.Namespace("own"), 1, {BLOCK!r})
        os.killpg(0, signal.SIGKILL)
    """
    ended = subprocess.run(
        [sys.executable, "-B", "-c", engine],
        env={**os.environ, "PYTHONPATH": str(Path(tenure.__path__[0]).parent)},
        capture_output=True,
        start_new_session=True,
        timeout=120,
    )
    assert ended.returncode == -signal.SIGKILL, ended.stderr
    with _server.connect(TIERS) as store:
        assert store.lookup(SPACE, [1]) == 1
    assert len(started()) == 1


def test_it_is_started_again_if_it_dies(started, eventually, monkeypatch):
    monkeypatch.setattr(_server, "WATCH_SECONDS", 0.02)
    with _server.connect(TIERS) as store:
        store.put(SPACE, 1, BLOCK)
        store.flush()
        os.kill(*eventually(started), signal.SIGKILL)
        eventually(lambda: len(started()) == 2)
        eventually(lambda: store.with_block_size(4096).lookup(SPACE, [1]))


def test_the_default_tiers_are_bounded_and_logged(started, folder, caplog):
    with caplog.at_level(logging.INFO, "tenure"), _server.connect(None) as store:
        memory, disk = (tier["size_bytes"] for tier in store.stats())
    assert 0 < memory <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 8
    assert 0 < disk <= 128 << 30
    assert f"size={memory >> 20}MiB" in caplog.text
    assert f"{folder}/cache/kv" in caplog.text
    assert f"process {started()[0]} " in caplog.text


def test_the_engine_gets_the_servers_own_error(started):
    with pytest.raises(InvalidArgumentError, match="bad spec: 'host' has no key 'sise'"):
        _server.connect("tiers(host(sise=1MiB))")
    with _server.connect(TIERS), pytest.raises(InvalidArgumentError, match="the same spec"):
        _server.connect(TIERS.replace("1MiB", "2MiB"))


def test_new_sizes_take_the_folder_from_a_server_that_no_engine_uses(started, monkeypatch):
    monkeypatch.setattr(_server, "WATCH_SECONDS", 0.2)
    elsewhere = "tiers(host(size=1MiB))"
    for spec in (elsewhere, TIERS):
        with _server.connect(spec) as store:
            store.put(SPACE, 1, BLOCK)
    for spec in (TIERS.replace("1MiB", "2MiB"), elsewhere):
        with _server.connect(spec) as store:
            assert store.with_block_size(4096).lookup(SPACE, [1]) == 1
    assert len(started()) == 3


def test_mistaken_settings_start_no_server(started):
    assert _server.spec_in({"store": TIERS, "store_threshold": 2, "backend_name": "x"}) == TIERS
    for key, meant in (("stroe", "store"), ("Store", "store"), ("name_space", "namespace")):
        with pytest.raises(InvalidArgumentError, match=f"'{key}'; did you mean '{meant}'"):
            _server.spec_in({key: TIERS})
    with pytest.raises(TypeError, match="'store' is a spec such as"):
        _server.connect({"host": "1GiB"})
    with pytest.raises(InvalidArgumentError, match="by itself"):
        _server.connect("tiers(host(size=1MiB), server(socket=s))")
    assert started() == []


def test_a_folder_that_others_can_enter_is_refused(started, folder):
    (folder / "tenure").mkdir()
    (folder / "tenure").chmod(0o755)
    with pytest.raises(InvalidArgumentError, match="only this user can enter"):
        _server.connect(TIERS)


def test_a_named_server_is_not_started(started, spec, caplog):
    with _server.connect(spec) as store:
        assert store.lookup(SPACE, [1]) == 0
    assert "no server listens" in caplog.text
    assert started() == []
