"""Leaks under batches that vary, in recordings with a line for each block or with none."""

import random

import pytest
from programs import KIB, MIB, Program


def train(steps, after, batch=None, seed=0):
    """Each step ends with `after(program, step, output, forward)`, which may keep the output."""
    program, shapes = Program(), random.Random(seed)
    batch = batch or (lambda step: shapes.randrange(256, 2048) * KIB)
    weights = [program.alloc(size * MIB, "job.py:1:main") for size in (3, 5, 5, 3)]

    def forward(size, line):
        saved = []
        for _ in range(3):
            scratch = program.alloc(2 * size, line)
            saved += [program.alloc(size, line), program.alloc(size // 2, line)]
            program.free(scratch)
        return saved

    output = None
    for step in range(steps):
        size = batch(step)
        data = program.alloc(size // 8, "job.py:3:main")
        saved = forward(size, "job.py:4:main")
        output, previous = program.alloc(size, "job.py:4:main"), output
        program.free(*[previous] * (previous is not None))
        for block in reversed(saved):
            program.free(program.alloc(size, "job.py:5:main"), block)
        for block in weights:
            if step == 0:
                program.alloc(program.live[block]["size"], "job.py:6:main")
            for temporary in (4, program.live[block]["size"]):
                program.free(program.alloc(temporary, "job.py:6:main"))
        program.free(data)
        if after(program, step, output, lambda: forward(batch(step), "job.py:7:main")):  # noqa: B023
            output = None
    return program


@pytest.fixture
def growths(tenure, write):
    def of(program):
        files = [program.trace("pool(host)", lines=True), program.trace("pool(host)")]
        return [tenure.replay(write(file))["verdict"]["growth"] for file in files]

    return of


@pytest.mark.parametrize(("period", "steps"), [(1, 12), (2, 17), (3, 30), (5, 43), (10, 60)])
@pytest.mark.parametrize("seed", range(3))
def test_a_graph_that_is_kept_every_few_steps_is_found_and_sized(growths, period, steps, seed):
    kept = []

    def keep(program, step, output, forward):
        if step % period == period - 1:
            kept.append(sum(program.live[block]["size"] for block in forward()))

    with_lines, without = growths(train(steps, keep, seed=seed))
    rate = sum(kept) / len(kept) / period
    assert with_lines["bytes_per_step"] == pytest.approx(rate, rel=0.3)
    assert without["bytes_per_step"] == pytest.approx(rate, rel=0.3)
    assert [holder["name"] for holder in with_lines["holders"]] == ["job.py:7"]
    assert not without["may_be_layers"]


@pytest.mark.parametrize(
    "batch", [None, lambda step: (step + 4) * 64 * KIB, lambda step: (50 - step) * 64 * KIB]
)
def test_a_leak_far_below_what_the_batches_vary_by_is_sized_exactly(growths, batch):
    def keep(program, step, output, forward):
        if step % 4 == 1:
            program.alloc(40 * KIB, "job.py:8:main")

    for growth in growths(train(40, keep, batch)):
        assert growth["bytes_per_step"] == 10 * KIB


def test_outputs_that_are_kept_at_random_are_a_leak(growths):
    chance = random.Random(5)
    for growth in growths(train(60, lambda *_: chance.random() < 0.25, lambda step: MIB)):
        assert growth["bytes_per_step"] == pytest.approx(MIB / 4, rel=0.35)


def test_a_tensor_that_is_replaced_by_a_longer_one_is_a_leak(growths):
    seen = []

    def concatenate(program, step, output, forward):
        if step % 2:
            seen.append(program.alloc((step + 1) * 512 * KIB, "job.py:9:main"))
            program.free(*seen[-2:-1])

    for growth in growths(train(40, concatenate)):
        assert growth["bytes_per_step"] == pytest.approx(512 * KIB, rel=0.15)


@pytest.mark.parametrize("steps", [6, 12, 40])
@pytest.mark.parametrize(
    "batch",
    [
        lambda step: (step + 2) * 96 * KIB,
        lambda step: int(1.1**step * 256) * KIB,
        lambda step: (step // 3 + 1) * 256 * KIB,
        lambda step: (4 * step + 16 + random.Random(step).randrange(12)) * 16 * KIB,
    ],
    ids=["evenly", "ever faster", "in stairs", "with noise"],
)
def test_growing_batches_are_no_leak(growths, batch, steps):
    assert growths(train(steps, lambda *_: False, batch)) == [None, None]


@pytest.mark.parametrize("emptied", [False, True])
def test_a_window_or_a_list_that_is_emptied_is_no_leak(growths, emptied):
    kept = []

    def keep(program, step, output, forward):
        kept.append(output)
        if len(kept) > 9:
            program.free(*(kept.pop(0) for _ in range(9 if emptied else 1)))
        return True

    assert growths(train(45, keep)) == [None, None]


def test_the_layers_of_a_model_that_only_infers_are_not_its_steps(growths):
    program = Program()
    for step in range(12):
        hidden = program.alloc(MIB // 2, "job.py:3:main")
        for _ in range(8):
            scratch = [program.alloc(size * MIB, "job.py:4:layer") for size in (2, 3)]
            hidden, previous = program.alloc(MIB, "job.py:5:layer"), hidden
            program.free(*scratch, previous)
        output = program.alloc(6 * MIB, "job.py:6:main")
        program.free(hidden, *[output] * (step % 2))
    assert [growth["bytes_per_step"] for growth in growths(program)] == [3 * MIB] * 2
