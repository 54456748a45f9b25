"""The programs that frameworks.py times. They know nothing of Tenure, and download nothing.

It prints "ready", and then for each line of input runs one step and prints its figures as JSON.
"""

import json
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

Step = Callable[[], object]


def trainer(model: Any, loss_of: Callable[[], Any]) -> Step:
    import torch

    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

    def step() -> None:
        loss_of().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def resnet() -> Step:
    import torch
    import torchvision

    torch.manual_seed(0)
    model = torchvision.models.resnet18()
    images, labels = torch.randn(32, 3, 224, 224), torch.randint(1000, (32,))
    return trainer(model, lambda: torch.nn.functional.cross_entropy(model(images), labels))


def gpt2() -> Step:
    import torch
    import transformers

    torch.manual_seed(0)
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=4)).train()
    tokens = torch.randint(model.config.vocab_size, (4, 256))
    return trainer(model, lambda: model(input_ids=tokens, labels=tokens).loss)


def generate() -> Step:
    """Each token makes every tensor of the KV cache a little larger."""
    import torch
    import transformers

    torch.manual_seed(0)
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=4)).eval()
    prompt = torch.randint(model.config.vocab_size - 1, (8, 128))
    options = {"min_new_tokens": 32, "max_new_tokens": 32, "do_sample": False, "pad_token_id": 0}
    return lambda: model.generate(prompt, attention_mask=torch.ones_like(prompt), **options)


def numpy() -> Step:
    """A stencil, a distance matrix and a histogram, whose temporaries take 30 to 250 MiB."""
    import numpy as np

    random = np.random.default_rng(0)
    grid, points = random.random((3000, 3000)), random.random((2000, 8))

    def step() -> object:
        smooth = (grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]) / 4
        change = np.zeros(grid.shape)
        change[1:-1, 1:-1] = np.where(smooth > 0.5, np.sqrt(smooth), smooth**2) - grid[1:-1, 1:-1]
        distances = np.sqrt(((points[:, None] - points[None]) ** 2).sum(axis=-1))
        return np.bincount((np.abs(change) * 255).astype(np.int64).ravel()), distances.mean()

    return step


WORKLOADS = {"resnet": resnet, "gpt2": gpt2, "generate": generate, "numpy": numpy}


def main() -> None:
    step = WORKLOADS[sys.argv[1]]()
    print("ready", flush=True)
    for _ in sys.stdin:
        before = resource.getrusage(resource.RUSAGE_SELF)
        start = time.perf_counter()
        step()
        seconds = time.perf_counter() - start
        after = resource.getrusage(resource.RUSAGE_SELF)
        faults = after.ru_minflt - before.ru_minflt
        figures = {"seconds": seconds, "faults": faults, "peak_rss": after.ru_maxrss * 1024}
        print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
