"""The adapter of PyTorch's CPU tensors."""

PROFILE = """
    import json, torch
    with torch.profiler.profile(profile_memory=True) as profile:
        (torch.ones(300, 300) @ torch.ones(300, 200)).relu().sum()
        torch.empty(0)
    profile.export_chrome_trace("profile.json")
    events = [e for e in json.load(open("profile.json"))["traceEvents"] if e["name"] == "[memory]"]
    print([(e["args"]["Bytes"], e["args"]["Total Allocated"]) for e in events])
"""


def test_the_profiler_has_the_same_memory_events(torch_run):
    expected = torch_run.plain(torch_run.python, torch_run.script(PROFILE)).stdout
    assert "(240000, 600000)" in expected
    result = torch_run(PROFILE)
    assert result.stdout == expected
    assert torch_run.allocations(result)[0] >= 4


def test_from_code_with_earlier_tensors_a_limit_and_frees_at_shutdown(torch_run, build):
    code = """
        import os, torch, tenure.adapters as adapters
        def live():
            return adapters.statistics()["host"]["live_bytes"]

        earlier = [torch.arange(1000), torch.ones(4, 3, 32, 32).to_mkldnn()]
        adapters.torch_cpu.install("pool(limit=64MiB)")
        adapters.torch_cpu.install()
        later = earlier[0].clone()
        assert (live(), later.data_ptr() % 64) == (8000, 0)
        assert earlier[0].resize_(5000)[999] == later.resize_(2000)[999] == 999
        del earlier
        assert live() == 16000
        assert torch.empty(0).data_ptr() == 0
        assert torch._lazy_clone(later).add_(1)[999] == later[999] + 1
        assert later.share_memory_()[999] == 999
        assert live() == 0

        os.kept = torch.ones(10 * 2**20)
        try:
            torch.ones(10 * 2**20)
        except torch.OutOfMemoryError as error:
            print(error)
        assert torch.ones(2**20).sum() == 2**20
    """
    result = torch_run.plain(torch_run.python, torch_run.script(code), PYTHONPATH=build / "python")
    assert result.stdout.startswith("DefaultCPUAllocator: can't allocate memory")
    assert "64.00 MiB" in result.stdout


def test_workers_neither_speak_nor_record_even_when_the_memory_is_shared(torch_run):
    code = """
        import torch
        class Samples(torch.utils.data.Dataset):
            def __len__(self):
                return 2
            def __getitem__(self, index):
                return torch.full([10**6], index) * 2
        if __name__ == "__main__":
            kept = torch.ones(10**5)
            for method in ("fork", "spawn"):
                options = {"num_workers": 1, "multiprocessing_context": method}
                print([int(x.sum()) for x in torch.utils.data.DataLoader(Samples(), **options)])
    """
    result = torch_run(code, "--allocator", "pool(shm)", "--record", "out.trace")
    assert result.stdout == "[0, 2000000]\n" * 2
    summary, others, _ = torch_run.said(result)
    assert summary.startswith("pool(shm) served")
    assert others == "also served 2 other processes"
    assert torch_run.files() == ["out.trace"]
    assert 4 * 10**5 in torch_run.sites("out.trace")


def test_without_a_compiler_there_is_one_warning_and_the_program_runs(torch_run):
    code = "import torch; print(int(torch.ones(10**6).sum()))"
    result = torch_run(code, CXX="no-such-compiler", TENURE_CACHE_DIR=torch_run.folder)
    assert result.stdout == "1000000\n"
    warning, summary = torch_run.said(result)
    assert "torch_cpu adapter is off" in warning
    assert "found no C++ compiler" in warning
    assert "PyTorch" not in summary


def test_a_recording_has_mapped_weights_and_the_callers_of_compiled_code(torch_run, tenure):
    code = """
        import torch
        torch.save(torch.ones(8 << 20), "weights.pt")
        weights = torch.load("weights.pt", mmap=True)
        @torch.compile(backend="eager")
        def grow(x):
            return x.repeat(5)
        kept = grow(weights[: 1 << 20])
    """
    torch_run(code, "--record", "out.trace", "--lines")
    holders = tenure.replay(torch_run.folder / "out.trace")["verdict"]["holders"]
    found = [(holder["name"].rpartition("/")[2], holder["bytes"] >> 20) for holder in holders]
    assert found[:2] == [("weights.pt", 32), ("program.py:7", 20)]
