"""Copies between GPUs."""

import itertools

import torch
from common import MiB, Skip, crowd, filled, holds, under_tenure
from driver import stand_in


def copy_between_all():
    if torch.cuda.device_count() < 2:
        raise Skip("there is one GPU")
    pairs = itertools.permutations(range(min(torch.cuda.device_count(), 4)), 2)
    for value, (source, target) in enumerate(pairs):
        tensors = [filled(value, size, source) for size in (100, 30 * MiB)]
        with torch.cuda.device(source):
            crowd()
        assert all(holds(tensor.to(target, non_blocking=True), value) for tensor in tensors)
    if under_tenure():  # it has not fallen back to plain allocations
        assert all(segment["is_expandable"] for segment in torch.cuda.memory_snapshot())


def check_copies_between_gpus():
    copy_between_all()


def check_copies_between_gpus_that_are_not_peers():
    if driver := stand_in():
        driver.stand_in_set_peer_capable(0, 1, 0)
        driver.stand_in_set_peer_capable(1, 0, 0)
    pairs = list(itertools.permutations(range(min(torch.cuda.device_count(), 4)), 2))
    if pairs and all(torch.cuda.can_device_access_peer(*pair) for pair in pairs):
        raise Skip("these GPUs are all peers")
    copy_between_all()
