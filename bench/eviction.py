"""Compare the block store's default eviction with LRU on generated request traces of many shapes.

Each trace is played by `tenure kv` on one tier, at several capacities. The figures are shares of
blocks hit, and the same on every machine.
"""

import argparse
import itertools
import json
import random
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

Request = list[int]
CAPACITIES = (1000, 4000, 10000)
REQUESTS = 6000


class Shapes:
    """Each request gets a last block that never comes back, as a partly filled one does not."""

    def __init__(self) -> None:
        self.random = random.Random(1)
        self.ids = itertools.count()
        self.documents = [self.fresh(25) for _ in range(3000)]

    def fresh(self, median: float) -> Request:
        count = min(250, max(1, int(median * self.random.lognormvariate(0, 0.8))))
        return [next(self.ids) for _ in range(count)]

    def popular(self, items: list[Request], count: int) -> list[Request]:
        return self.random.choices(items, [1 / (1 + i) for i in range(len(items))], k=count)

    def sessions(self, prompts: list[Request], gap: float, goes_on: float) -> list[Request]:
        timed = []
        for prompt in prompts:
            time, turn = self.random.random(), prompt + self.fresh(8)
            while time < 1:
                timed.append((time, turn))
                if self.random.random() > goes_on:
                    break
                time, turn = time + gap * self.random.lognormvariate(0, 1), turn + self.fresh(2)
        return [turn for _, turn in sorted(timed)]

    def chats(self) -> list[Request]:
        return self.sessions([self.fresh(1)] * 3000, gap=0.04, goes_on=0.6)

    def agents(self) -> list[Request]:
        prompts = self.popular([self.fresh(12) for _ in range(8)], 700)
        return self.sessions(prompts, gap=0.02, goes_on=0.88)

    def draining(self) -> list[Request]:
        """Sessions take turns at random until each has run out, so reuse gets ever faster."""
        waiting = [[text] * len(self.fresh(5)) for text in self.documents[:800]]
        requests = []
        while waiting:
            index = self.random.randrange(len(waiting))
            requests.append(waiting[index].pop())
            if not waiting[index]:
                del waiting[index]
        return requests

    def all(self) -> dict[str, list[Request]]:
        def each(pick: Callable[[int], float]) -> list[Request]:
            return [self.documents[int(pick(i)) % 3000] for i in range(REQUESTS)]

        below = self.random.randrange
        return {
            "chats": self.chats(),
            "agents": self.agents(),
            "popular documents": self.popular(self.documents, REQUESTS),
            "equally likely documents": each(lambda _: below(1200)),
            "a drifting window": each(lambda i: i / 2 - self.random.expovariate(1 / 80)),
            "sudden phases": each(lambda i: i // 1000 * 400 + below(300)),
            "scans": each(lambda i: below(150) if i % 1000 < 600 else 150 + i % 2850),
            "a loop": each(lambda i: i % 400),
            "draining sessions": self.draining(),
        }


def hit_rate(program: Path, trace: Path, capacity: int, eviction: str) -> float:
    store = f"tiers(null(size={capacity}), eviction={eviction})"
    command = [str(program), "kv", str(trace), "--store", store, "--block", "1", "--json"]
    return float(json.loads(subprocess.check_output(command))["hit_rate"])


def main() -> None:
    parser = argparse.ArgumentParser(description="Compare the default eviction with LRU.")
    parser.add_argument("program", type=Path, help="the built tenure")
    program = parser.parse_args().program
    shapes = Shapes()
    print(f"\n{'LRU, and the gain, at blocks':<30}" + "".join(f"{n:>16,}" for n in CAPACITIES))
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder) / "requests.jsonl"
        for name, requests in shapes.all().items():
            lines = (json.dumps({"hash_ids": [*ids, next(shapes.ids)]}) for ids in requests)
            trace.write_text("\n".join(lines))
            row = f"{name:<30}"
            for capacity in CAPACITIES:
                lru, ours = (hit_rate(program, trace, capacity, e) for e in ("lru", "adaptive"))
                row += f"{lru:9.3f}{ours - lru:+7.3f}"
            print(row, flush=True)


if __name__ == "__main__":
    main()
