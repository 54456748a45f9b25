import random
import signal

import pytest
import tenure


def run_step(allocator, batch):
    with allocator.allocate(batch * 1000):
        allocator.allocate(batch * 5000).close()
        allocator.allocate(batch * 3000).close()


def hard_problem():
    dice = random.Random(1)
    starts = [dice.randrange(300) for _ in range(3000)]
    return [tenure.Lifetime(t, t + dice.randint(1, 20), dice.randint(1, 10**6)) for t in starts]


def test_a_dry_run_is_planned_stored_and_served(tmp_path):
    recorder = tenure.PlanRecorder()
    run_step(recorder, 8)
    assert recorder.buffers[1] == tenure.Lifetime(1, 2, 40_000, alignment=256)
    plan = tenure.make_plan(recorder.buffers, capacity="1MiB")
    assert plan.fits
    assert plan.lower_bound_bytes == plan.peak_live_bytes == 48_000
    assert tenure.verify_plan(plan.buffers) == plan.height_bytes

    path = tmp_path / "plan.csv"
    tenure.PlanFile(recorder.buffers).write(path, plan.buffers)
    assert tenure.PlanFile.read(path).buffers == plan.buffers
    for allocator in (
        tenure.planned_allocator("host", plan.buffers),
        tenure.open_allocator(f"planned(host, plan={path})"),
    ):
        run_step(allocator, 3)
        run_step(allocator, 9)
        stats = allocator.stats()
        assert (stats["planned_allocations"], stats["fallback_allocations"]) == (3, 3)


def test_a_recorder_can_have_real_memory():
    with tenure.Pool("host") as pool:
        recorder = tenure.PlanRecorder(pool, alignment=64)
    memoryview(recorder.allocate(3))[:] = b"abc"
    assert recorder.buffers == [tenure.Lifetime(0, 1, 3, 64)]


def test_what_is_no_plan_is_not_written(tmp_path):
    problem = tenure.PlanFile([tenure.Lifetime(0, 2, 8), tenure.Lifetime(1, 3, 8)])
    for second, cause in [((1, 3, 8, 1, 4), "overlap"), ((1, 3, 7, 1, 8), "should be")]:
        plan = [tenure.Lifetime(0, 2, 8, offset=0), tenure.Lifetime(*second)]
        with pytest.raises(tenure.InvalidArgumentError, match=cause):
            problem.write(tmp_path / "plan.csv", plan)
    assert list(tmp_path.iterdir()) == []
    assert tenure.make_plan(problem.buffers, capacity=15).status == "impossible"


def test_progress_can_stop_the_search_and_so_can_ctrl_c():
    plan = tenure.make_plan(hard_problem(), time=200, progress=lambda height, bound: height == 0)
    assert plan.status == "found"
    earlier = signal.signal(signal.SIGALRM, signal.default_int_handler)
    problem = hard_problem()
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        with pytest.raises(KeyboardInterrupt):
            tenure.make_plan(problem, time=200)
    finally:
        signal.signal(signal.SIGALRM, earlier)
