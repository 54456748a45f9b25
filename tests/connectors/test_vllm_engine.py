"""SmolLM2-135M under real vLLM. An engine takes seconds to start, so each serves several checks."""

import contextlib
import json
import os
import re
import shlex
import socket
import struct
import subprocess
import time

import cpu_engine
import psutil
import pytest
from cpu_engine import Engine, connector
from docs.pages import BLOCKS
from transformers import AutoTokenizer

STORY = (
    "The lighthouse keeper climbed the stairs every evening, trimmed the wick, polished the lens, "
    "and wrote the weather in his book. On Monday it rained. On Tuesday a ship passed to the "
    "north. On Wednesday the supply boat brought flour, lamp oil and a letter from his sister, who "
    "asked him to visit her on the mainland in the spring. He counted the steps as he went down: "
    "one, two, three, four, five, six, seven, eight, nine, ten, eleven,"
)
HIT = 96  # the whole blocks of the prompt
BLOCK_BYTES = 30 * 2 * 3 * 32 * 64 * 2  # layers, K and V, heads, tokens, width and bfloat16


@pytest.fixture(scope="module")
def prompt():
    cpu_engine.import_vllm()
    tokens = AutoTokenizer.from_pretrained(cpu_engine.MODEL).encode(STORY)
    assert HIT < len(tokens) < HIT + 28
    return tokens


@pytest.fixture(scope="module")
def answer(prompt):
    with Engine(enable_prefix_caching=False) as engine:
        tokens, cached = engine.generate(prompt)
    assert cached == 0
    return tokens


def metrics(llm):
    return {each.name: each.value for each in llm.get_metrics() if "tenure" in each.name}


def stop_server_at(path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        connection.connect(str(path))
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    process = psutil.Process(struct.unpack("3i", credentials)[0])
    process.terminate()
    with contextlib.suppress(psutil.NoSuchProcess):
        while process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.01)


def halve_a_weight(llm):
    llm.apply_model(lambda model: model.model.layers[0].input_layernorm.weight.data.mul_(0.5))


def damage_second_block(disk):
    """Of the three, which lie in the order in which they were saved."""
    (data,) = (file for file in disk.rglob("blocks*") if file.stat().st_size > BLOCK_BYTES)
    with data.open("r+b") as stream:
        stream.seek(len(stream.read().rstrip(b"\0")) - BLOCK_BYTES * 3 // 2)
        stream.write(b"damaged" * 100)


def test_a_second_engine_hits_and_failures_cost_a_recomputation(idle_server, prompt, answer):
    server = idle_server.start(disk="16MiB")
    settings = {"kv_transfer_config": connector(server.spec), "disable_log_stats": False}
    with Engine(**settings) as first:
        assert first.generate(prompt) == (answer, 0)
        with Engine(
            **settings, enable_prefix_caching=False, prefix_caching_hash_algo="xxhash"
        ) as b:
            assert b.generate(prompt) == (answer, HIT)
            assert b.call(metrics)["vllm:tenure_load_blocks"] == 3

        server.kill()
        first.forget()
        assert first.generate(prompt) == (answer, 0)

    server.start(disk="16MiB").stop()
    damage_second_block(server.disk)
    server.start(disk="16MiB")
    with Engine(**settings) as restarted:
        assert restarted.generate(prompt) == (answer, 32)
        assert restarted.call(metrics)["vllm:tenure_load_failed_blocks"] > 0
        restarted.forget()
        assert restarted.generate(prompt) == (answer, HIT)

        restarted.call(halve_a_weight)
        restarted.forget()
        assert restarted.generate(prompt)[1] == 0


def test_a_model_with_sliding_windows(server, prompt):
    kinds = ["full_attention", "sliding_attention", "sliding_attention"] * 10
    settings = {
        "kv_transfer_config": connector(server.spec),
        "hf_overrides": {"layer_types": kinds, "sliding_window": 40},
        "disable_log_stats": False,
    }
    with Engine(**settings) as engine:
        tokens, _ = engine.generate(prompt)
        engine.forget()
        assert engine.generate(prompt) == (tokens, HIT)
        assert engine.call(metrics)["vllm:tenure_load_blocks"] == 3 + 2 + 2


@pytest.fixture
def own_servers(idle_server, monkeypatch):
    """Gives the connectors folders of their own, and ends the servers that they start."""
    folder = idle_server.socket.parent
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(folder))
    monkeypatch.setenv("TENURE_CACHE_DIR", str(folder / "cache"))

    def stop():
        for path in folder.glob("tenure/*.sock"):
            stop_server_at(path)

    yield stop
    stop()


def test_a_connector_starts_the_tiers_that_it_is_given(own_servers, prompt, answer, tmp_path):
    tiers = BLOCKS["vllm/settings.json"].runnable().replace("scratch", str(tmp_path))
    settings = {"kv_transfer_config": json.loads(tiers)}
    with Engine(**settings) as engine:
        assert engine.generate(prompt, 1) == (answer[:1], 0)
    own_servers()
    with Engine(**settings) as restarted:
        assert restarted.generate(prompt) == (answer, HIT)
    with Engine(**settings, block_size=64) as other_layout:
        assert other_layout.generate(prompt) == (answer, 0)


def test_the_manuals_first_hit(own_servers, prompt):
    """The first engine is in its user's process, and the second is `vllm serve`."""
    tokens = AutoTokenizer.from_pretrained(cpu_engine.MODEL).encode(
        " ".join(map(str, range(1, 51)))
    )
    with Engine(kv_transfer_config=connector(None)) as engine:
        assert engine.generate(tokens, 1)[1] == 0

    command = shlex.split(BLOCKS["vllm/a-hit-in-five-minutes.bash"].text.replace("\\\n", ""))
    with cpu_engine.serving(command[1:]):
        request = BLOCKS["vllm/a-hit-in-five-minutes-2.bash"].text
        environment = os.environ | {"no_proxy": "*"}
        printed = subprocess.check_output(["bash", "-c", request], env=environment, text=True)
        assert printed == '"cached_tokens":128\n'
        assert re.search(r"vllm:tenure_load_blocks_total\S+ 4.0", cpu_engine.get("/metrics"))
