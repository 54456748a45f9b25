"""NumPy arrays on a pool, a copy to disk, and a replay of what was allocated."""

import tempfile

import numpy as np
import tenure

with tempfile.TemporaryDirectory() as folder:
    with tenure.Pool("host", limit="256MiB", record=f"{folder}/run.trace") as pool:
        with tenure.tag("weights"):
            weights = np.asarray(pool.empty((1024, 1024), "float32"))  # no copy
        weights[:] = 0.5

        for batch in [64, 512, 128]:
            with pool.empty((batch, 1024), "float32") as activations:
                np.from_dlpack(activations)[:] = weights[:batch]

        try:
            pool.allocate("1GiB")
        except MemoryError as error:
            print(error)
        print(pool)

    # The pool is closed, and the array still holds its memory.
    with tenure.open_disk(f"{folder}/weights.bin", weights.nbytes) as saved:
        tenure.copy(saved, weights)
    assert np.asarray(tenure.map_file(f"{folder}/weights.bin").cast("float32")).mean() == 0.5

    for result in tenure.replay(f"{folder}/run.trace", ["torch", "pool"])["results"]:
        print(result["allocator"], tenure.format_size(result["peak_reserved_bytes"]))
