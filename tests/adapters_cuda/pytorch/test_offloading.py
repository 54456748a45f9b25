"""Real tensors move between the stand-in's GPUs and pinned memory, through the real shim."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import gpu_driver as gpu
import pytest
import torch
from cuda_offloading import (
    LIMIT,
    SIZE,
    Training,
    address_of,
    assert_all_is_freed,
    install,
    is_near,
    push_out,
    train,
)
from cuda_tensors import capture, copy_end, empty, full, item, plug_in
from gpu_driver import MiB, cuda, pool_stat
from tenure.adapters import _cuda, torch_cuda
from tenure.adapters._library import library
from torch.cuda import ExternalStream, Stream


def test_training_stays_within_the_limit():
    install()
    train()
    assert_all_is_freed()


def test_tenure_run_offloads_an_unedited_program():
    program = "import cuda_offloading; cuda_offloading.train()"
    options = ["--limit", "16MiB", "--offload", "pinned"]
    folder = os.path.dirname(__file__)
    result = subprocess.run(
        [gpu.BUILD / "bin/tenure", "run", *options, sys.executable, "-Bc", program],
        env={**os.environ, "PYTHONPATH": f"{folder}:{folder}/.."},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert "with a limit of 16.00 MiB, moved " in result.stderr


@pytest.mark.parametrize("own_stream", [False, True])
def test_the_host_cannot_wait_in_a_warm_step(own_stream):
    install()
    with torch.cuda.stream(Stream() if own_stream else None):
        training = Training()
        for _ in range(5):
            training.step()
        moved = pool_stat("moved_in_bytes")
        cuda.stand_in_reset_counts()
        for _ in range(5):
            training.step()
        assert cuda.stand_in_possible_waits() == cuda.stand_in_memory_calls() == 0
        assert pool_stat("moved_in_bytes") > moved
        training.check()


def test_the_backward_pass_may_run_on_autograds_thread():
    install()
    threads = set()

    def in_a_hook(backward):
        leaf = torch.zeros(1, device="cuda", requires_grad=True)
        leaf.register_hook(lambda _: threads.add(threading.current_thread()))
        leaf.register_hook(lambda _: backward())
        leaf.clone().backward()

    with torch.cuda.stream(Stream()):
        train(run_backward=in_a_hook)
    assert len(threads - {threading.current_thread()}) == 1
    assert_all_is_freed()


def test_the_backward_pass_may_have_a_stream_of_its_own():
    install()
    main, side = Stream(), Stream()

    def on_side_stream(backward):
        side.wait_stream(main)
        with torch.cuda.stream(side):
            backward()
        main.wait_stream(side)

    with torch.cuda.stream(main):
        train(run_backward=on_side_stream)
    assert_all_is_freed()


def test_each_gpu_has_its_own_limit():
    install()

    def train_on(device):
        torch.cuda.set_device(device)
        train()

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(train_on, (0, 1)))
    assert_all_is_freed(0)
    assert_all_is_freed(1)


def test_a_copy_between_gpus_fetches_on_both():
    install()
    source = full(SIZE, 7)
    push_out(source)
    torch.cuda.set_device(1)
    target = full(SIZE, 1)
    push_out(target)
    torch.cuda.set_device(0)
    target.copy_(source)
    assert (is_near(source), is_near(target)) == (True, True)
    push_out(source)
    torch.cuda.set_device(1)
    push_out(target)
    assert item(target) == 7


@pytest.mark.parametrize("far", [False, True])
@pytest.mark.parametrize("announced", ["by the operator", "by record_stream"])
@pytest.mark.parametrize("fate", ["moved", "freed"])
def test_a_second_stream_reads_the_right_bytes(far, announced, fate):
    install()
    main, side = Stream(), Stream()
    with torch.cuda.stream(main):
        tensor, result = full(SIZE, 7), empty(16)
        if far:
            push_out(tensor)
        side.wait_stream(main)
        if announced == "by the operator":
            with torch.cuda.stream(side):
                copy_end(result, tensor)
        else:
            gpu.copy(address_of(result), address_of(tensor), 16, side.cuda_stream)
            tensor.record_stream(side)
        if fate == "moved":
            push_out(tensor)
            assert item(tensor) == 7
        del tensor
        others = [full(SIZE, 9) for _ in range(2 * LIMIT // SIZE)]
        assert {item(each) for each in others} == {9}
    with torch.cuda.stream(side):
        assert item(result) == 7


def test_a_second_stream_needs_no_wait_for_a_move():
    """It is ordered after the tensor's producer, which is all that the program knows of."""
    install()
    main, side = Stream(), Stream()
    with torch.cuda.stream(main):
        gone, back = full(SIZE, 7), full(SIZE, 8)
        side.wait_stream(main)
        push_out(gone, back)
        back.clone()
    with torch.cuda.stream(side):
        assert (item(back), item(gone)) == (8, 7)


@pytest.mark.parametrize("has_room", [True, False])
def test_an_address_from_python_is_ready_for_a_stream_that_pytorch_does_not_know(has_room):
    """As MPI's, or that of DLPack's consumer, which is ordered before the address is taken."""
    install()
    tensor, foreign = full(SIZE, 7), gpu.new_stream()
    gpu.wait(foreign, 0)
    held = push_out(tensor)
    if has_room:
        held.clear()
    assert gpu.first_byte(tensor.data_ptr(), foreign) == 7
    assert is_near(tensor) == has_room

    unmoved = empty(SIZE) if has_room else held[0]
    cuda.stand_in_reset_counts()
    for each in (tensor, unmoved):
        each.data_ptr()
    assert cuda.stand_in_possible_waits() == 0


def test_an_external_stream_may_be_destroyed():
    install()
    external = gpu.new_stream()
    far = full(SIZE, 7)
    push_out(far)
    near = full(SIZE, 8)
    gpu.wait(external, 0)
    with torch.cuda.stream(ExternalStream(external)):
        tensors = [far, near, far.clone(), near.clone()]
    gpu.wait(0, external)
    gpu.destroy_stream(external)
    addresses = list(map(address_of, tensors))
    others = [full(SIZE, 9) for _ in range(2 * LIMIT // SIZE)]
    assert list(map(item, tensors)) == [7, 8, 7, 8]
    assert list(map(address_of, tensors)) == addresses
    del far, near, tensors, others
    torch.cuda.empty_cache()
    assert_all_is_freed()


def test_what_a_graph_uses_stays_where_it_was():
    install()
    far = full(SIZE, 7)
    push_out(far)
    near = full(SIZE, 8)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = [far.clone(), near.clone()]
    for value in (1, 2):
        others = [full(SIZE, 9) for _ in range(2 * LIMIT // SIZE)]
        far.fill_(value)
        near.fill_(10 + value)
        graph.replay()
        assert list(map(item, results)) == [value, 10 + value]
        assert {item(each) for each in others} == {9}
    assert (is_near(far), is_near(near)) == (False, True)


@pytest.mark.parametrize("mode", ["global", "relaxed"])
def test_a_capture_may_begin_while_tensors_are_being_copied(mode):
    install()
    stream, training = Stream(), Training()
    with torch.cuda.stream(stream):
        stream.wait_stream(torch.cuda.default_stream())
        for _ in range(3):
            training.step()
    results = [empty(16) for _ in training.weights]
    with capture(stream, capture_error_mode=mode) as graph:
        for result, weight in zip(results, training.weights, strict=True):
            copy_end(result, weight)
        training.states.clear()
    with torch.cuda.stream(stream):
        others = [full(SIZE, 9) for _ in range(LIMIT // SIZE)]
        graph.replay()
        assert list(map(item, results)) == [3 + layer for layer in range(len(results))]
        assert {item(each) for each in others} == {9}


def test_an_unannounced_write_is_kept_while_its_tensor_is_being_copied():
    """The stand-in reports a race with that copy, whose result must not be used."""
    install()
    raced_while_near = set()
    for moment in range(0, 32, 2):
        training = Training()
        for _ in range(2):
            training.step()
        training.step_partly(moment)
        tensors = training.weights + training.states
        addresses = [address_of(tensor, mutable=True) for tensor in tensors]
        for value, tensor in enumerate(tensors):
            gpu.fill(addresses[value], SIZE, value)
            if violation := cuda.stand_in_take_violations().decode():
                assert violation.startswith("cuMemsetD8Async: [race]")
                raced_while_near.add(is_near(tensor))
        others = [full(SIZE, 99) for _ in range(LIMIT // SIZE)]
        assert list(map(item, tensors + others)) == [*range(len(tensors))] + [99] * len(others)
        assert list(map(address_of, tensors)) == addresses
        del training, tensors, tensor, others
    assert raced_while_near == {True, False}


def test_other_threads_may_free_tensors_that_are_moving():
    install()
    with ThreadPoolExecutor(2) as threads:
        for value in range(20):
            batch = [full(SIZE, value) for _ in range(6)]
            assert item(batch[0]) == value
            threads.submit(batch.clear)
    assert_all_is_freed()


def test_what_cannot_fit_overflows():
    install("pinned(capacity=64MiB)")
    huge = full(LIMIT + MiB + 1, 7)
    other = huge.clone()
    assert (item(other), is_near(huge), is_near(other)) == (7, False, False)
    assert address_of(huge) % 512 == address_of(other) % 512 == 0
    assert 0 <= torch.cuda.memory_allocated() <= torch.cuda.memory_reserved() <= LIMIT
    with pytest.raises(torch.OutOfMemoryError, match="CUDA out of memory"):
        empty(64 * MiB)
    del huge, other
    assert_all_is_freed()


def test_an_allocator_that_the_program_builds_on_tenure_keeps_its_blocks():
    """As RMM's does. It would not know a block that had moved."""
    _cuda.add_framework("RMM", f"offload(pool(limit={LIMIT}), pinned)")
    torch_cuda.install()

    def allocate(size, device, stream):
        return library().tenure_adapters_cuda_allocate(device, size, stream, _cuda.STREAM_ORDERED)

    def free(pointer, _size, device, stream):
        library().tenure_adapters_cuda_free(device, pointer, stream)

    plug_in(allocate, free)
    tensors = [full(SIZE, value) for value in range(12)]
    assert list(map(item, tensors)) == [*range(12)]
    assert (pool_stat("live_bytes"), pool_stat("moved_out_bytes")) == (12 * SIZE, 0)
    tensors.clear()
    assert pool_stat("live_bytes") == 0
