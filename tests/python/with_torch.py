"""Exchange with real PyTorch. It runs in the Python that has that, and only in the full tests."""

import gc
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import weakref
from pathlib import Path

import pytest
import tenure
import torch

DTYPES = [torch.bool, torch.uint8, torch.int64, torch.float16, torch.bfloat16, torch.float32]
DTYPES += [torch.complex64, torch.float8_e4m3fn, torch.float8_e5m2]


@pytest.fixture(scope="module", autouse=True)
def extension(root, build, tmp_path_factory):
    """Builds it again if this Python's version is not the build's."""
    if importlib.util.find_spec("tenure._core"):
        return
    folder, nanobind = tmp_path_factory.mktemp("core"), Path(os.environ["TENURE_NANOBIND"])
    includes = [root / "include", nanobind / "include", nanobind / "ext/robin_map/include"]
    command = ["c++", "-std=c++20", "-shared", "-fPIC", "-fvisibility=hidden", "-o", "_core.so"]
    command += [f"-I{path}" for path in [*includes, sysconfig.get_path("include")]]
    command += [*build.glob("python/CMakeFiles/tenure_python.dir/Unity/*.cxx")]
    command += [nanobind / "src/nb_combined.cpp", '-DTENURE_VERSION="0"']
    command += [f"-L{build}/lib", f"-Wl,-rpath,{build}/lib", "-ltenure"]
    subprocess.run(command, cwd=folder, check=True)
    tenure.__path__.append(str(folder))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_tensor_shares_a_buffer_both_ways(dtype):
    buffer = tenure.Pool().empty(torch.Size([2, 3]), dtype)
    tensor = torch.from_dlpack(buffer)
    assert (tensor.dtype, tensor.shape, tensor.data_ptr()) == (dtype, (2, 3), buffer.address)
    back = tenure.borrow(tensor)
    assert (back.dtype, back.shape, back.address) == (buffer.dtype, (2, 3), buffer.address)
    assert torch.from_dlpack(tenure.borrow(tensor[1:1])).shape == (0, 3)


@pytest.mark.parametrize(
    "export",
    [
        torch.from_dlpack,
        lambda view: torch.from_dlpack(view.__dlpack__()),
        lambda view: torch.frombuffer(view, dtype=torch.uint8),
        lambda view: torch.asarray(view, dtype=torch.uint8),
    ],
    ids=["dlpack", "legacy capsule", "frombuffer", "asarray"],
)
def test_a_tensor_keeps_its_memory_when_all_else_is_closed(export):
    source = tenure.Source("host")
    with tenure.Pool(source) as pool, pool.allocate(5000) as buffer:
        buffer.fill(7)
        part = export(buffer)[1000:]
    assert source.used > 0
    assert part.sum() == 7 * 4000
    del part
    assert source.used == 0


def test_a_borrowed_tensor_is_kept_alive_and_written_in_place():
    tensor = torch.zeros(4, 4, dtype=torch.uint8)
    freed = weakref.ref(tensor.untyped_storage())
    row = tenure.borrow(tensor[1])
    row.fill(1)
    assert tensor.sum(dim=1).tolist() == [0, 4, 0, 0]
    del tensor
    gc.collect()
    assert (row.tobytes(), freed() is None) == (b"\1" * 4, False)
    row.close()
    gc.collect()
    assert freed() is None


def test_what_cannot_be_borrowed_is_refused():
    with pytest.raises(ValueError, match="not contiguous"):
        tenure.borrow(torch.zeros(2, 3).T)
    with pytest.raises(ValueError, match="not contiguous"):
        tenure.borrow(torch.zeros(1).expand(5))
    with pytest.raises(BufferError, match="detach"):
        tenure.borrow(torch.zeros(2, requires_grad=True))
    assert tenure.borrow(torch.zeros(0, 3)).shape == (0, 3)


@pytest.mark.usefixtures("cuda")
def test_pinned_memory_is_a_cpu_tensor():
    buffer = tenure.Pool("pinned").empty(4, torch.int32)
    buffer.fill(0)
    assert torch.from_dlpack(buffer).data_ptr() == buffer.address


def test_weights_train_in_a_pool_and_go_to_disk(tmp_path):
    with tenure.Pool() as pool:
        weights = torch.from_dlpack(pool.empty(8, torch.float32)).zero_().requires_grad_()
    optimiser = torch.optim.SGD([weights], lr=0.5)
    (weights - 1).square().sum().backward()
    optimiser.step()
    with tenure.open_disk(tmp_path / "weights", 32) as saved:
        tenure.copy(saved, weights.detach())
    restored = torch.empty(8)
    tenure.copy(restored, tenure.map_file(tmp_path / "weights"))
    assert restored.tolist() == [1.0] * 8


def test_a_kv_tensor_is_a_tier_of_a_block_store():
    cache = torch.zeros(2, 2, 4, 8, dtype=torch.bfloat16)  # [layer][K or V][block][...]
    layout = tenure.Layout.per_layer(cache, layers=2, part_size=16)
    store, space = tenure.BlockStore([layout]), tenure.Namespace("m", dtype=cache.dtype)
    keys, values = torch.tensor([-7, 8]), torch.randn(2, 2, 8).bfloat16()
    store.put(space, keys[0], values)
    assert store.lookup(space, keys) == 1
    with store.lease(space, keys[0]) as lease:
        assert torch.equal(cache[:, :, lease.slot], values)
        assert torch.equal(torch.from_dlpack(lease.part(1, 0).cast(cache.dtype)), values[1, 0])


@pytest.mark.parametrize(
    "dtype", [torch.bfloat16, torch.float8_e4m3fn, torch.float8_e4m3fnuz], ids=str
)
def test_a_request_moves_between_views_of_one_allocation(dtype):
    with torch.inference_mode():
        source = torch.randint(1, 256, (6, 3, 2, 8), dtype=torch.uint8)  # [block][layer][K or V]
        target = torch.zeros_like(source)
        layouts = [
            tenure.Layout.strided(memory.view(dtype).permute(1, 2, 0, 3).unbind(), block_dim=1)
            for memory in (source, target)
        ]
    store, space = tenure.BlockStore("tiers(host(size=1MiB))"), tenure.Namespace()
    store.save(space, torch.tensor([-7, 8]), layouts[0], torch.tensor([5, 2])).wait()
    store.load(space, [-7, 8], layouts[1], torch.tensor([0, 1], dtype=torch.int32)).wait()
    assert torch.equal(target[:2], source[[5, 2]])
    assert not target[2:].any()


def test_a_layout_is_of_no_use_once_a_tensor_has_been_resized():
    tensor = torch.ones(4, 4)
    layout = tenure.Layout.strided([tensor])
    tensor.resize_(2**20)
    with pytest.raises(tenure.AccessError, match="resized"):
        tenure.BlockStore("tiers(host(size=1MiB))").load(tenure.Namespace(), [1], layout, [0])


def test_a_real_model_gives_the_same_tokens_from_the_disk_after_a_restart(root, build, tmp_path):
    package = shutil.copytree(root / "python/tenure", tmp_path / "tenure")
    shutil.copy(importlib.util.find_spec("tenure._core").origin, package)
    paths = {"PYTHONPATH": str(tmp_path), "LD_LIBRARY_PATH": str(build / "lib")}
    command = [sys.executable, root / "examples/kv_cache_gpt2.py", "--json", "--tokens=200"]
    command += ["--model=distilbert/distilgpt2"]
    first, second = json.loads(subprocess.check_output(command, env=os.environ | paths))
    assert (first["loaded_tokens"], second["loaded_tokens"], second["disk_hits"]) == (0, 192, 6)
    assert first["tokens"] == second["tokens"]
    assert len(set(first["tokens"])) > 5


def test_a_borrowed_tensor_s_bytes_are_never_written_once_torch_has_freed_them():
    replaced, resized = torch.ones(2**24, dtype=torch.uint8), torch.ones(8, dtype=torch.uint8)
    kept, stale = tenure.borrow(replaced), tenure.borrow(resized)
    replaced.data = torch.zeros(1, dtype=torch.uint8)
    resized.resize_(2**20)
    assert kept.view(2**23, 1).tobytes() == b"\1"
    with pytest.raises(tenure.AccessError, match="resized"):
        stale.view(0, 4).fill(2)
