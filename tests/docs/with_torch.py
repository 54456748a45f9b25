"""The examples that need PyTorch. That of the CUDA adapters is in adapters_cuda/pytorch."""

import pickle

import numpy as np
import tenure
import torch
from docs.pages import BLOCKS


def train_a_few_steps():
    weights = torch.ones(500, 500, requires_grad=True)
    for _ in range(3):
        (weights * weights).sum().backward()


def test_a_profile_replays():
    block = BLOCKS["traces/pytorch-profiler-traces.python"]
    block.run(torch=torch, train_a_few_steps=train_a_few_steps)
    assert tenure.replay("trace.json", "pool")["trace"]["peak_live_bytes"] >= 2 * 10**6


def test_a_snapshot_replays(root, monkeypatch):
    """The native half of `torch.cuda` is a double, which gives the sample once it has recorded."""
    sample, recordings = root / "tests/trace/samples/snapshot.pickle", []
    natives = {
        "_cuda_record_memory_history": lambda *settings: recordings.append(settings),
        "_cuda_memorySnapshot": lambda *_: recordings and pickle.loads(sample.read_bytes()),
    }
    for name, native in natives.items():
        monkeypatch.setattr(torch._C, name, native, raising=False)
    block = BLOCKS["traces/pytorch-memory-snapshots.python"]
    block.run(torch=torch, train_a_few_steps=train_a_few_steps)
    traces = [tenure.replay(path, "pool")["trace"] for path in ("snapshot.pickle", sample)]
    assert traces[0]["events"] == traces[1]["events"] > 0


def test_the_host_adapters_share_one_pool(build, monkeypatch, capsys):
    """It comes last, since an adapter cannot be removed."""

    def train():
        return np.ones(10**6), torch.ones(10**6)

    monkeypatch.setenv("TENURE_CACHE_DIR", str(build / "shim-cache"))
    BLOCKS["run/from-code.python"].run(train=train)
    assert int(capsys.readouterr().out) >= 12 * 10**6
