"""CUDA tensors that go to another process, through torch.multiprocessing."""

import contextlib

import torch
from common import MiB, crowd, filled, holds, install, need_kernels


def serve(connection):
    """Keeps the tensors that it was last sent, and calls each function that it is sent on them."""
    install()
    tensors = []
    while (message := connection.recv()) is not None:
        if callable(message):
            answer = message(tensors)
            torch.cuda.synchronize()
            connection.send(answer)
        else:
            tensors = message


@contextlib.contextmanager
def other_process():
    context = torch.multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=serve, args=(theirs,), daemon=True)
    process.start()
    theirs.close()

    def send(message):
        torch.cuda.synchronize()
        ours.send(message)
        return ours.recv() if callable(message) else None

    yield send
    send([])
    send(None)
    process.join()
    assert process.exitcode == 0


def values(tensors):
    return [tensor.cpu().unique().tolist() for tensor in tensors]


def overwrite(tensors):
    for index, tensor in enumerate(tensors):
        tensor.copy_(filled(100 + index, len(tensor)))


def increment(tensors):
    for tensor in tensors:
        tensor += 1


def make(tensors):
    tensors[:] = [filled(7)]
    return tensors


def check_both_processes_see_the_same_memory():
    holes = [filled(0, 4 * MiB) for _ in range(16)][::2]  # so that a large tensor may be stitched
    with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool()):
        pooled = filled(3)
    tensors = [filled(0, 100), filled(1, 30 * MiB), filled(2)[3 * MiB + 1 :], pooled]
    with other_process() as send:
        send(tensors)
        assert send(values) == [[0], [1], [2], [3]]
        crowd()
        send(overwrite)
        assert values(tensors) == [[100], [101], [102], [103]]
        tensors[1].copy_(filled(9, 30 * MiB))
        assert send(values) == [[100], [9], [102], [103]]
    assert all(holds(tensor, 0) for tensor in holes)
    del pool


def check_memory_is_kept_until_the_receiver_drops_it():
    with other_process() as send:
        before = torch.cuda.memory_allocated()
        send([filled(5), filled(6, 1000)])
        crowd()
        torch.cuda.empty_cache()
        assert send(values) == [[5], [6]]
        send([])
        assert send(values) == []
        torch.cuda.ipc_collect()
        assert torch.cuda.memory_allocated() == before


def check_many_tensors_in_turn():
    with other_process() as send:
        for value in range(100):
            send([filled(value, (1 + value % 7) * MiB)])
            assert send(values) == [[value]]
            if value % 10 == 0:
                torch.cuda.empty_cache()  # a later tensor may have this address in other memory


def check_a_tensor_from_the_other_process():
    with other_process() as send:
        [tensor] = send(make)
        crowd()
        assert holds(tensor, 7)
        overwrite([tensor])
        assert send(values) == [[100]]
        del tensor


def check_kernels_in_the_other_process():
    need_kernels()
    tensor = filled(1)
    with other_process() as send:
        send([tensor])
        send(increment)
        assert holds(tensor + 1, 3)
