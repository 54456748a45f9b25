"""What a layout learns from its tensors, and what it refuses."""

import numpy as np
import pytest
import tenure

SPACE = tenure.Namespace("model")
PART = (16, 4, 8)  # tokens, heads, width
PART_SIZE = 16 * 4 * 8 * 2


def zeros(*shape, dtype=np.float16):
    return np.zeros(shape, dtype)


def per_layer(*shape, dtype=np.float16, **options):
    tensors = [zeros(*shape, dtype=dtype) for _ in range(3)]
    return tenure.Layout.per_layer(tensors, **{"layers": 3, "part_size": PART_SIZE} | options)


def hits(first, then, folder):
    disk = f"disk(dir={folder}, size=1MiB)"
    with tenure.BlockStore([first, disk], 6 * PART_SIZE) as store:
        store.put(SPACE, 1, bytes(store.block_size))
    with tenure.BlockStore([then, disk], 6 * PART_SIZE) as store:
        return store.lookup(SPACE, [1])


@pytest.mark.parametrize(
    "layout",
    [
        lambda: per_layer(2, 9, *PART),
        lambda: per_layer(5, 2, *PART, order="blocks_first"),
        lambda: per_layer(2, 5 * 16, 4, 8),
        lambda: tenure.Layout.per_layer(zeros(3, 2, 5, *PART), layers=3, part_size=PART_SIZE),
        lambda: tenure.Layout.contiguous(zeros(1, 3, 2, *PART), layers=3, part_size=PART_SIZE),
        lambda: "host(size=1MiB)",
        lambda: zeros(4, 3 * PART_SIZE),
    ],
)
def test_the_number_of_blocks_and_the_order_of_layers_may_change(layout, tmp_path):
    assert hits(per_layer(2, 5, *PART), layout(), tmp_path / "a") == 1
    assert hits(layout(), per_layer(2, 5, *PART), tmp_path / "b") == 1


@pytest.mark.parametrize(
    "layout",
    [
        lambda: per_layer(2, 5, 4, 16, 8),
        lambda: per_layer(2, 5, 16, 32),
        lambda: per_layer(2, 5, *PART, dtype=np.int16),
        lambda: per_layer(5, 2, *PART, parts=1, part_size=2 * PART_SIZE),
    ],
)
def test_another_shape_or_type_of_a_part_is_a_miss(layout, tmp_path):
    assert hits(per_layer(2, 5, *PART), layout(), tmp_path) == 0


def test_a_type_with_no_name_here_keeps_its_shape(tmp_path):
    def layout(*part):
        return per_layer(2, 5, *part, dtype=np.dtype([("low", "u1"), ("high", "u1")]))

    assert hits(layout(*PART), layout(*PART), tmp_path / "a") == 1
    assert hits(layout(*PART), layout(4, 16, 8), tmp_path / "b") == 0


@pytest.mark.parametrize(
    "layout",
    [
        lambda: per_layer(8, 2, *PART),
        lambda: per_layer(2, 8, *PART, order="blocks_first"),
        lambda: per_layer(2, 8, *PART, part_size=PART_SIZE // 2),
        lambda: per_layer(2, 8, *PART, parts=1),
        lambda: per_layer(2, 16, 12, 4, 8),
        lambda: tenure.Layout.contiguous(zeros(3, 2, 8, *PART), layers=3, part_size=PART_SIZE),
        lambda: tenure.Layout.per_layer(zeros(2, 3, 8, *PART), layers=3, part_size=PART_SIZE),
        lambda: tenure.Layout.per_layer(zeros(4, 2, 8, *PART), layers=2, part_size=PART_SIZE),
        lambda: tenure.Layout.per_layer([zeros(2, 8, *PART)] * 2, layers=2, part_size=PART_SIZE),
        lambda: tenure.Layout.per_layer(
            [zeros(2, 8, *PART), zeros(2, 8, 4, 16, 8)], layers=2, part_size=PART_SIZE
        ),
    ],
)
def test_a_layout_that_the_tensors_contradict_is_refused(layout):
    with pytest.raises(ValueError, match="bad layout"):
        layout()


def test_a_tensor_serves_one_store_at_a_time():
    tensor = zeros(4, 64)
    with tenure.BlockStore([tensor], 128), pytest.raises(ValueError, match="in use"):
        tenure.BlockStore([tensor[2:]], 128)
    tenure.BlockStore([tensor], 128).close()
