"""Real PyTorch trains to the same losses, bit for bit, with and without `tenure run`."""

import json
import math
import re

RESNET_18_BYTES = 4 * 11_689_512


def losses(result):
    found = {}
    for line in re.findall(r"\{.*\}", result.stdout):  # Gloo prints too
        found.update(json.loads(line))
    for models in found.values():
        assert len(models) == 2
        assert all(len(set(steps)) == len(steps) > 1 for steps in models)
        assert all(math.isfinite(float.fromhex(loss)) for steps in models for loss in steps)
    return found


def check_trace(run, tenure, name, allocations):
    report = tenure.replay(run.folder / name)
    assert report["trace"]["allocations"] == allocations > 1000
    assert report["trace"]["peak_live_bytes"] > 4 * RESNET_18_BYTES  # with gradients and moments
    assert all(result["fits"] for result in report["results"])


def test_alone_with_forked_workers_and_in_threads(torch_run, tenure, programs):
    command = [torch_run.python, programs / "train.py"]
    expected = losses(torch_run.plain(*command))
    assert list(expected) == ["plain", "workers", "threads"]

    result = torch_run.command("--record", "out.trace", "--lines", "--", *command)
    assert losses(result) == expected
    summary, others, _ = torch_run.said(result)
    assert others == "also served 4 other processes"
    assert summary.startswith("pool(host) served NumPy and PyTorch: ")
    assert torch_run.files() == ["out.trace"]
    check_trace(torch_run, tenure, "out.trace", *torch_run.allocations(result))
    large = [site for size, site in torch_run.sites("out.trace").items() if size > 2**20]
    assert {site.partition(":")[0] for site in large if site} == {"train.py"}


def test_two_ranks_under_torchrun(torch_run, tenure, programs):
    torchrun = [torch_run.python, programs / "loopback_torchrun.py", "--nproc-per-node=2"]
    command = [*torchrun, programs / "train.py"]
    expected = losses(torch_run.plain(*command))
    assert expected["rank 0"] != expected["rank 1"]

    result = torch_run.command("--record", "out.trace", "--", *command)
    assert losses(result) == expected
    assert [line[:6] for line in torch_run.said(result)] == ["rank 0", "rank 1", "also s", "record"]
    assert torch_run.files() == ["out.rank0.trace", "out.rank1.trace"]
    for name, allocations in zip(torch_run.files(), torch_run.allocations(result), strict=True):
        check_trace(torch_run, tenure, name, allocations)
