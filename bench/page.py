"""Time the page of `tenure replay --html` at a million events, in headless Chromium."""

import argparse
import gzip
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
EVENTS = 1_000_000
TARGET_MILLISECONDS = 100


def training() -> Iterator[str]:
    """The example trace, again and again."""
    lines = gzip.decompress((ROOT / "examples/gpt2-train.trace.gz").read_bytes()).decode()
    records = [line for line in lines.split("\n") if line.startswith(("alloc", "free"))]
    yield from (line for line in lines.split("\n") if line.startswith("site"))
    for _ in range(-(-EVENTS // len(records))):
        yield from records


def long_lives() -> Iterator[str]:
    """100,000 blocks are live at a time, so that the map is full of long rectangles."""
    chance = random.Random(1)
    live = 100_000
    for block in range(live):
        yield f"alloc {block + 1} {chance.randrange(1, 1 << 16)}"
    for _ in range((EVENTS - live) // 2):
        block = chance.randrange(live)
        yield f"free {block + 1}\nalloc {block + 1} {chance.randrange(1, 1 << 16)}"


def median_frame(browser: Any, actions: list[str]) -> float:
    """The milliseconds from each event until the page has drawn what it changed."""
    point = browser.point_in("#map")
    times = []
    for index, action in enumerate(actions):
        where = f"clientX: {point['x'] + index}, clientY: {point['y']}, cancelable: true"
        times.append(
            browser.evaluate(
                f"""(async () => {{
                  const start = performance.now();
                  byId("map").dispatchEvent(new {action.replace("WHERE", where)});
                  await new Promise(done => requestAnimationFrame(() => setTimeout(done)));
                  return performance.now() - start;
                }})()"""
            )
        )
    return float(statistics.median(times))


def busy_seconds(browser: Any) -> float:
    """The processor time of the page's thread, which other programs do not add to."""
    metrics = browser.call("Performance.getMetrics")["metrics"]
    return next(float(one["value"]) for one in metrics if one["name"] == "TaskDuration")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the built tenure")
    program = parser.parse_args().program
    sys.path.insert(0, str(ROOT / "tests/page"))
    print("\nthe page of tenure replay, at a million events\n")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        browser = import_module("browser").Browser(folder)
        browser.call("Performance.enable", timeDomain="threadTicks")
        # The models would take half a minute over so many live blocks, and one map is drawn anyway.
        for workload, options in ((training, []), (long_lives, ["--allocator", "pool"])):
            page = Path(folder) / f"{workload.__name__}.html"
            trace = "\n".join(["tenure-trace 1", *workload(), "end"]).encode()
            command = [program, "replay", "-", "--html", page, *options]
            subprocess.run(command, input=trace, stdout=subprocess.DEVNULL, check=True)
            start = time.perf_counter()
            browser.open(page, height=1800)
            loading = time.perf_counter() - start
            hover = median_frame(browser, ["PointerEvent('pointermove', {WHERE})"] * 9)
            wheel = [f"WheelEvent('wheel', {{deltaY: {delta}, WHERE}})" for delta in (-50, 50)]
            before = busy_seconds(browser)
            zoom = median_frame(browser, wheel * 5)
            busy = 1000 * (busy_seconds(browser) - before) / len(wheel * 5)
            megabytes = page.stat().st_size / 1e6
            print(
                f"{workload.__name__}: {megabytes:.0f} MB, drawn in {loading:.1f} s; "
                f"hover {hover:.0f} ms, zoom {zoom:.0f} ms ({busy:.0f} ms of processor time); "
                f"at most {TARGET_MILLISECONDS} ms  "
                + ("met" if max(hover, zoom) <= TARGET_MILLISECONDS else "MISSED")
            )
        browser.close()


if __name__ == "__main__":
    main()
