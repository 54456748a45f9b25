"""Trains two models and decodes, on made-up data under one allocator, and prints JSON.

Peak device memory is what the driver counts as used after each step, less what it did before the
model was made. So other programs on the GPU disturb it.
"""

import argparse
import json
import random
import statistics
import time

import torch
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel


class Gpt(nn.Module):
    def __init__(self, words, width, layers):
        super().__init__()
        self.words = nn.Embedding(words, width)
        self.places = nn.Embedding(1024, width)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                width, width // 64, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(layers)
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, words, bias=False))

    def forward(self, tokens):
        length = tokens.shape[1]
        mask = nn.Transformer.generate_square_subsequent_mask(length, device=tokens.device)
        state = self.words(tokens) + self.places.weight[:length]
        for layer in self.layers:
            state = layer(state, mask, is_causal=True)
        return self.head(state).flatten(0, 1)


def convolution(inputs, outputs, size, stride):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)
    )


class Residual(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.main = nn.Sequential(
            convolution(inputs, outputs, 3, stride), nn.ReLU(), convolution(outputs, outputs, 3, 1)
        )
        self.skip = convolution(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, images):
        return functional.relu(self.main(images) + self.skip(images))


def gpt2(device, tiny):
    """GPT-2's smallest size. The length changes with each batch, as real text's does."""
    words, width, layers, longest = (100, 64, 1, 32) if tiny else (50257, 768, 12, 768)
    lengths = random.Random(0)

    def batch():
        length = lengths.randint(longest // 2, longest)
        tokens = torch.randint(words, (4, length + 1)).to(device)
        return tokens[:, :-1], tokens[:, 1:].flatten()

    return Gpt(words, width, layers), batch


def resnet18(device, tiny):
    width, count, side = (4, 2, 64) if tiny else (64, 64, 224)
    widths = [width * factor for factor in (1, 1, 1, 2, 2, 4, 4, 8, 8)]
    model = nn.Sequential(
        convolution(3, width, 7, 2),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
        *map(Residual, widths, widths[1:]),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(widths[-1], 1000),
    )
    images = torch.randn(count, 3, side, side).to(device)
    return model, lambda: (images, torch.randint(1000, (count,)).to(device))


def used_bytes(device):
    """It waits for the device."""
    if device == "cpu":
        return 0
    torch.cuda.synchronize()
    free, total = torch.cuda.mem_get_info()
    return total - free


def train(make, device):
    torch.manual_seed(0)
    before = used_bytes(device)
    model, batch = make(device, tiny=device == "cpu")
    optimizer = torch.optim.AdamW(model.to(device).parameters(), lr=1e-4)
    times, peak = [], 0
    for _ in range(3 if device == "cpu" else 40):
        inputs, targets = batch()
        start = time.perf_counter()
        loss = functional.cross_entropy(model(inputs), targets)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        last_loss = loss.item()
        times.append(1000 * (time.perf_counter() - start))
        peak = max(peak, used_bytes(device) - before)
    return figures(device, times, peak, last_loss)


@torch.no_grad()
def decode(device):
    """Sizes that never repeat: each token replaces every layer's KV cache by a longer one."""
    layers, shape, tokens = (2, (1, 2), 3) if device == "cpu" else (24, (32, 16), 300)
    torch.manual_seed(0)
    before = used_bytes(device)
    caches = [torch.randn(*shape, 256, 128, device=device).bfloat16() for _ in range(layers)]
    state = torch.randn(*shape, 1, 128, device=device).bfloat16()
    times, peak = [], 0
    for _ in range(tokens):
        start = time.perf_counter()
        for layer in range(layers):
            cache = caches[layer] = torch.cat([caches[layer], state], 2)
            with sdpa_kernel(SDPBackend.FLASH_ATTENTION):  # cuDNN would plan anew for each length
                state = functional.scaled_dot_product_attention(state, cache, cache)
        result = state.float().square().mean().item()
        times.append(1000 * (time.perf_counter() - start))
        peak = max(peak, used_bytes(device) - before)
    return figures(device, times, peak, result)


def figures(device, times, peak, result):
    return {
        "first_ms": times[0],
        "median_ms": statistics.median(times[len(times) // 4 :]),
        "total_ms": sum(times),
        "live": torch.cuda.max_memory_allocated() if device == "cuda" else 0,
        "reserved": torch.cuda.max_memory_reserved() if device == "cuda" else 0,
        "device": peak,
        "result": result,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tenure", action="store_true")
    parser.add_argument("--cpu", action="store_true")
    options = parser.parse_args()
    device = "cpu" if options.cpu else "cuda"
    if options.tenure:
        from tenure.adapters import torch_cuda

        torch_cuda.install()
    torch.set_float32_matmul_precision("high")

    results = {}
    for work in (gpt2, resnet18, decode):
        results[work.__name__] = decode(device) if work is decode else train(work, device)
        if device == "cuda":
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
    backend = torch.cuda.get_allocator_backend() if device == "cuda" else None
    print(json.dumps({"backend": backend, "workloads": results}))


if __name__ == "__main__":
    main()
