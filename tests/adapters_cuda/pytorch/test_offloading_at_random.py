"""Seeded random programs, which order their streams as PyTorch asks and know nothing of moves."""

import random
from dataclasses import dataclass

import pytest
import torch
from cuda_offloading import assert_all_is_freed, install
from cuda_tensors import copy_end, empty, full, item
from gpu_driver import MiB, cuda, pool_stat
from torch.cuda import Stream

SIZES = (300_000, MiB, MiB + 1, 2 * MiB, 3 * MiB, 5 * MiB)


@dataclass
class Entry:
    tensor: torch.Tensor
    value: int
    home: Stream  # the stream that allocated it
    last: Stream  # the stream that used it last

    def use_on(self, stream):
        if self.last != stream:
            stream.wait_stream(self.last)
        self.last = stream
        return self.tensor


@pytest.mark.parametrize("seed", range(6))
def test_no_byte_is_wrong_and_no_access_races(seed):
    install()
    rng = random.Random(seed)
    streams = (torch.cuda.default_stream(), Stream(), Stream())
    entries, probes = [], []

    def act(stream):
        value, chance = rng.randrange(256), rng.random()
        if len(entries) < 8 or (chance < 0.2 and len(entries) < 24):
            entries.append(Entry(full(rng.choice(SIZES), value), value, stream, stream))
            return
        entry = rng.choice(entries)
        if chance < 0.5:
            probe = copy_end(empty(16), entry.use_on(stream))
            probes.append(Entry(probe, entry.value, stream, stream))
        elif chance < 0.7:
            entry.use_on(stream).fill_(value)
            entry.value = value
        elif chance < 0.8:
            entries.append(Entry(entry.use_on(stream).clone(), entry.value, stream, stream))
        elif chance < 0.99:
            entries[:] = [each for each in entries if each is not entry]
            entry.use_on(entry.home)
        else:
            torch.cuda.empty_cache()

    for _ in range(600):
        with torch.cuda.stream(stream := rng.choice(streams)):
            act(stream)
    checked = entries + probes
    assert [item(each.use_on(streams[0])) for each in checked] == [each.value for each in checked]
    assert pool_stat("moved_in_bytes") > 0
    del checked
    entries.clear()
    probes.clear()
    assert_all_is_freed()


@pytest.mark.parametrize("share", [0.75, 0.5])
@pytest.mark.parametrize("seed", range(3))
def test_the_host_cannot_wait_in_a_warm_step_of_mixed_sizes(seed, share):
    rng = random.Random(seed)
    weight_sizes, activation_sizes = rng.choices(SIZES, k=16), rng.choices(SIZES, k=16)
    install(limit=int(share * (2 * sum(weight_sizes) + sum(activation_sizes))))
    weights, states = ([full(size, 1) for size in weight_sizes] for _ in range(2))
    probe = empty(16)

    def step():
        activations = []
        for weight, size in zip(weights, activation_sizes, strict=True):
            copy_end(probe, weight)
            activations.append(full(size, 2))
        for weight in reversed(weights):
            copy_end(probe, activations.pop().clone())
            copy_end(probe, weight)
        for weight, state in zip(weights, states, strict=True):
            weight.copy_(state.fill_(3))

    for _ in range(4):
        step()
    moved = pool_stat("moved_in_bytes")
    cuda.stand_in_reset_counts()
    for _ in range(6):
        step()
    assert cuda.stand_in_possible_waits() == 0
    assert pool_stat("moved_in_bytes") > moved
