import pytest

MIB = 1 << 20


@pytest.fixture
def holes(write):
    """Two holes of 40 MiB, and then a request for 80."""
    lines = [f"alloc {i} {40 * MIB}" for i in range(4)]
    lines += ["free 0", "free 2", f"alloc 4 {80 * MIB}"]
    return write("\n".join(["tenure-trace 1", *lines, "end"]))


def test_compares_both_models_and_the_pool(tenure, holes):
    report = tenure.replay(holes)
    assert report["trace"]["allocations"] == 5
    assert report["trace"]["peak_live_bytes"] == 160 * MIB
    assert report["trace"]["recorded_peak_reserved_bytes"] is None
    assert [
        (r["allocator"], r["fits"], r["peak_reserved_bytes"] // MIB, len(r["driver_calls"]))
        for r in report["results"]
    ] == [("torch", True, 240, 1), ("torch-expandable", True, 240, 1), ("pool", True, 160, 1)]


def test_the_table_says_what_is_saved(tenure, holes):
    status, output, _ = tenure.run("replay", holes)
    assert status == 0
    assert "torch 240.00 MiB 50.0% 160.00 MiB 5 ~0.4 ms 0" in " ".join(output.split())
    assert "pool reserves 80.00 MiB (33.3%) less than torch," in output
    assert "simulated" in output


def test_passes_keep_the_allocator_warm(tenure, example):
    (result,) = tenure.replay(example, "--allocator", " Pool ", "--passes", 4)["results"]
    assert result["allocator"] == " Pool "
    assert result["driver_calls"][0] > 0
    assert result["driver_calls"][2:] == [0, 0]
    assert result["warm_up_driver_calls"] == sum(result["driver_calls"])


@pytest.mark.parametrize("allocator", ["torch", "torch-expandable", "pool"])
def test_the_smallest_device_fits_and_the_next_below_does_not(tenure, example, allocator):
    arguments = (example, "--allocator", allocator)
    smallest = tenure.replay(*arguments)["results"][0]["min_capacity_bytes"]
    assert smallest % (2 * MIB) == 0
    (fitting,) = tenure.replay(*arguments, "--capacity", smallest)["results"]
    (failing,) = tenure.replay(*arguments, "--capacity", smallest - 2 * MIB, status=1)["results"]
    assert (fitting["fits"], failing["fits"]) == (True, False)
    assert fitting["peak_reserved_bytes"] <= smallest == failing["min_capacity_bytes"]


def test_one_allocator_that_fits_is_enough(tenure, holes):
    status, output, _ = tenure.run(
        "replay", "--allocator", "pool(limit=100m)", holes, "--allocator", "pool"
    )
    assert status == 0
    assert "pool(limit=100m) stopped at event 3 of 7: out of memory" in output
    (result,) = tenure.replay(holes, "--allocator", "pool(limit=100m)", status=1)["results"]
    assert result["min_capacity_bytes"] is None


def test_real_memory_has_its_contents_checked_and_matches_the_simulation(tenure, holes):
    specs = ["pool(shm)", "pool(sim)", "pool(host)", "pool(sim(views=off))"]
    results = tenure.replay(holes, *(f"--allocator={spec}" for spec in specs))["results"]
    assert [r["contents_checked"] for r in results] == [True, False, True, False]
    assert [r["peak_reserved_bytes"] // MIB for r in results] == [160, 160, 240, 240]
    assert [r["min_capacity_bytes"] // MIB for r in results] == [160] * 4


@pytest.mark.parametrize(
    ("spec", "smallest"),
    [
        ("arena", 240),
        ("arena(host, size=256m, page=64k)", 256),
        ("arena(pool(shm), size=240m)", 240),
        ("cache(host, limit=1g, per_size=4)", 160),
        ("cache(arena(size=300m))", 300),
        ("persistent(shm, alignment=4k, max_size=1g)", 240),
        ("streams(host, per_stream=1g, limit=1g)", None),
    ],
)
def test_every_policy_replays(tenure, holes, spec, smallest):
    (result,) = tenure.replay(holes, "--allocator", spec)["results"]
    assert result["fits"]
    found = result["min_capacity_bytes"]
    assert found == smallest * MIB if smallest else found >= 240 * MIB
    tenure.replay(holes, "--allocator", spec, "--capacity", found)
    tenure.replay(holes, "--allocator", spec, "--capacity", found - 2 * MIB, status=1)


def test_reads_gzip_from_standard_input(tenure, example):
    piped = tenure.replay("-", "--allocator", "pool", stdin=example.read_bytes())
    assert piped["trace"]["allocations"] > 10_000


def test_a_trace_without_allocations_needs_nothing(tenure, write):
    path = write("tenure-trace 1\nend\n")
    assert {r["min_capacity_bytes"] for r in tenure.replay(path)["results"]} == {0}
    assert "0 allocations" in tenure.run("replay", path)[1]


def test_a_block_larger_than_any_device_does_not_fit(tenure, write):
    report = tenure.replay(write(f"tenure-trace 1\nalloc 1 {1 << 55}\nend\n"), status=1)
    assert {r["min_capacity_bytes"] for r in report["results"]} == {None}


def test_help_and_version(tenure):
    assert "--allocator" in tenure.run("replay", "--help")[1]
    assert tenure.run("--version")[1].startswith("tenure 0.")
