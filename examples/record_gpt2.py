"""Record the allocations of a few GPT-2 training steps as a Tenure trace.

It trains the 124M-parameter model on the CPU with AdamW, on batches of varying shape, under
PyTorch's profiler. The weights and tokens are random, since sizes do not depend on values, so
nothing is downloaded. It needs `torch` and `transformers`, and about 8 GiB of memory.
The trace names lines of this file, so record it again if they move.

    python examples/record_gpt2.py examples/gpt2-train.trace.gz
"""

import argparse
import gzip
import json
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
import transformers

# (sequences, tokens), as batches of similar token count look when they are grouped by length.
BATCH_SHAPES = [(4, 256), (8, 120), (3, 384), (6, 200), (2, 512), (5, 232)]
SITE = "examples/record_gpt2.py:"


def next_line() -> Any:
    """Give what is allocated within to the line after the caller's. The profiler knows none."""
    return torch.profiler.record_function(f"{SITE}{sys._getframe(1).f_lineno + 1}")


def train() -> None:
    torch.manual_seed(0)
    config = transformers.GPT2Config(use_cache=False)
    with next_line():
        model = transformers.GPT2LMHeadModel(config).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    for shape in BATCH_SHAPES:
        with next_line():
            tokens = torch.randint(config.vocab_size, shape)
        with next_line():
            loss = model(input_ids=tokens, labels=tokens).loss
        with next_line():
            loss.backward()
        with next_line():
            optimizer.step()
        optimizer.zero_grad()
        print(f"batch {shape}: loss {loss.item():.3f}", flush=True)


def record() -> Iterator[tuple[int, int, str]]:
    """Yield the address, the size (negative for a free) and the line of each event, in order."""
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        train()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "profile.json"
        profile.export_chrome_trace(str(path))
        events = json.loads(path.read_text())["traceEvents"]
    sites = [event for event in events if event.get("name", "").startswith(SITE)]
    memory = [event for event in events if event.get("name") == "[memory]"]
    for event in sorted(memory, key=lambda event: (event["ts"], event["args"]["Ev Idx"])):
        around = (site["name"] for site in sites if 0 <= event["ts"] - site["ts"] <= site["dur"])
        yield event["args"]["Addr"], event["args"]["Bytes"], next(around, "").removeprefix(SITE)


def trace_lines(events: Iterable[tuple[int, int, str]]) -> Iterator[str]:
    """Name blocks by small numbers that are used again, which pack better than addresses."""
    yield "tenure-trace 1"
    yield f"# GPT-2 (124M) with AdamW on the CPU; batches {BATCH_SHAPES}"
    yield f"# torch {torch.__version__}, transformers {transformers.__version__}"
    live: dict[int, int] = {}
    unused: list[int] = []
    known = {""}
    for address, size, line in events:
        if line not in known:
            known.add(line)
            yield f"site {line} {SITE}{line}"
        if size > 0:
            live[address] = unused.pop() if unused else len(live) + 1
            yield f"alloc {live[address]} {size}" + (line and f" site={line}")
        elif address in live:
            unused.append(live.pop(address))
            yield f"free {unused[-1]}"
    yield "end"


def main() -> None:
    parser = argparse.ArgumentParser(description="Record GPT-2 training steps as a Tenure trace.")
    parser.add_argument("output", type=Path, help="the file to write, gzipped")
    output = parser.parse_args().output
    text = "".join(f"{line}\n" for line in trace_lines(record()))
    output.write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    main()
