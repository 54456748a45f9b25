"""The shell lines of the manual, its sample inputs and outputs, and its whole programs."""

import json
import re
import shutil
from pathlib import Path

import pytest
from docs.pages import BLOCKS, ROOT

# Lines that build, install, download or fuzz, and what does the same in CI. The packages of an
# `apt-get install` must be among those that CI installs.
ELSEWHERE = {
    "./dev build": ".ci/run",
    "./dev test": ".ci/run",
    "cmake --preset release && cmake --build --preset release": ".ci/run",
    "cmake --install build/release --prefix /usr/local": "tests/project/test_install.py",
    "tenure run --limit 12GiB --offload pinned -- python train.py": (
        "tests/adapters_cuda/libraries/test_run_on_gpu.py"
    ),
    "pip install .": "tests/python/with_pip.py",
    "pip install . torch transformers": "tests/python/with_pip.py",
    "python examples/kv_cache_gpt2.py": "tests/python/with_torch.py",  # on a smaller GPT-2
    "build/asan/bin/tenure_fuzzer --target=pool build/asan/fuzz/FILE": "tests/fuzz/run.sh",
}

TRAINING = "import numpy\nnumpy.ones(1_000_000) + numpy.ones(1_000_000)\n"

SYNOPSES = [
    "kv/tenure-kv.text",
    "replay/tenure-replay.text",
    "server/the-cache-server.text",
    "traces/export.text",
]


def lines_of(block):
    """`./dev run` is given without its building."""
    demo = re.search(r"build/release/bin/tenure replay \S+", (ROOT / "dev").read_text())[0]
    lines = block.runnable().replace("\\\n", "").splitlines()
    lines = [re.sub(r"(^|\s+)#.*", "", line).replace("./dev run", demo) for line in lines]
    return [line for line in lines if line]


SHELL = {name: lines_of(block) for name, block in BLOCKS.items() if block.language == "sh"}


def words(text):
    return " ".join(text.split())


@pytest.mark.parametrize("name", SHELL)
def test_each_line_of_a_shell_block_succeeds(name, shell, root):
    shutil.copy(root / "tests/trace/samples/export-1.pickle", "snapshot.pickle")
    Path("train.py").write_text(TRAINING)
    for line in SHELL[name]:
        if packages := re.fullmatch(r"sudo apt-get install (.*)", line):
            installed = (root / "dev").read_text() + (root / "scripts/setup.sh").read_text()
            assert set(packages[1].split()) <= set(installed.split())
        elif line not in ELSEWHERE:
            assert re.match(r"(build/release/bin/)?tenure ", line), "name its test in ELSEWHERE"
            assert shell(line)
            for output in re.findall(r"--(?:html|output|record) (\S+)", line):
                assert Path(output).stat().st_size > 0


def test_the_table_of_other_tests_is_current(root):
    assert set(ELSEWHERE) <= {line for lines in SHELL.values() for line in lines}
    assert [test for test in ELSEWHERE.values() if not (root / test).exists()] == []


@pytest.mark.parametrize("name", SYNOPSES)
def test_a_synopsis_has_the_flags_of_its_command(name, shell):
    synopsis = BLOCKS[name].text
    offered = shell(" ".join(synopsis.split()[:2]) + " --help")
    flags = {flag for line in offered.splitlines() for flag in re.findall(r"^ +\S*?(--\S+)", line)}
    assert set(re.findall(r"--[\w-]+", synopsis)) == flags - {"--help"}


def test_the_example_trace_gives_the_table_and_the_verdict(tenure, example):
    def untimed(text):
        return words(re.sub(r"(?m)( ms) +[\d,.]+$", r"\1", text))

    printed = untimed(tenure.run("replay", example)[1])
    assert untimed(BLOCKS["README/where-the-memory-goes.text"].text) in printed
    assert words(BLOCKS["verdict/the-verdict.text"].text) in printed


def test_tenure_run_prints_its_summary(shell):
    """Without PyTorch, which takes seconds to import, and which tests/adapters runs under it."""

    def form(text):
        return re.sub(r"\d[\d,.]*( [KMG]iB)?", "N", text.splitlines()[-1])

    shown = BLOCKS["run/running-a-python-program-on-tenure.console"].text
    Path("train.py").write_text(TRAINING)
    printed = shell(shown.splitlines()[0].removeprefix("$ "))
    assert form(printed) == form(shown).replace(" and PyTorch", "")


def test_the_rmm_log_replays(tenure, write):
    trace = tenure.replay(write(BLOCKS["traces/rmm-logs.text"].text))["trace"]
    assert (trace["events"], trace["peak_live_bytes"]) == (2, 4096)


def test_tenure_kv_plays_the_request(shell, write):
    command = BLOCKS["kv/tenure-kv.console"].runnable().splitlines()[0].removeprefix("$ ")
    write(BLOCKS["kv/the-trace.json"].text * 2, "conversation.jsonl")
    report = json.loads(shell(f"{command} --json"))
    assert (report["blocks"], report["hits"]) == (6, 3)


def test_tenure_kv_prints_the_table_for_the_public_trace(shell, shared):
    def untimed(text):
        return re.sub(r"(?m)^[\d.]+ s: .*", "", text)

    command, shown = BLOCKS["kv/tenure-kv.console"].runnable().split("\n", 1)
    Path("conversation.jsonl").symlink_to(shared / "kv/conversation.jsonl")
    assert untimed(shell(command.removeprefix("$ "))) == untimed(shown)


def test_the_list_of_buffers_is_planned(shell, write):
    write(BLOCKS["plan/the-file.text"].text, "buffers.csv")
    report = json.loads(shell("tenure plan buffers.csv --json"))
    assert (report["status"], report["fixed_buffers"]) == ("optimal", 1)
    assert report["height_bytes"] == 1048576 + 524288


def test_the_program_of_the_readme_reuses_its_bytes(shell):
    assert "peak 340.00 MiB" in shell("build/release/bin/docs_readme")


def test_c_uses_the_store_and_writes_a_trace_that_replays(shell, tenure):
    shell("build/release/bin/docs_c > printed.trace")
    trace = tenure.replay("printed.trace")["trace"]
    assert (trace["events"], trace["peak_live_bytes"], trace["finished"]) == (2, 1000, True)
