"""GPT-2 and ResNet-18 in plain PyTorch, so that nothing has to be installed or downloaded."""

import contextlib
import os
from collections.abc import Iterator

import torch
from torch import nn
from torch.nn import functional

Batch = tuple[torch.Tensor, torch.Tensor]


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


def gpt2(tiny: bool) -> Gpt:
    """GPT-2's smallest size."""
    return Gpt(100, 64, 1) if tiny else Gpt(50257, 768, 12)


def resnet18(tiny: bool) -> nn.Module:
    width = 4 if tiny else 64
    widths = [width * factor for factor in (1, 1, 1, 2, 2, 4, 4, 8, 8)]
    return nn.Sequential(
        convolution(3, width, 7, 2),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
        *map(Residual, widths, widths[1:]),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(widths[-1], 1000),
    )


def text(model: Gpt, count: int, length: int, device: str) -> Batch:
    tokens = torch.randint(model.words.num_embeddings, (count, length + 1)).to(device)
    return tokens[:, :-1], tokens[:, 1:].flatten()


def step(model: nn.Module, optimizer: torch.optim.Optimizer, batch: Batch) -> float:
    """One step of training. It waits for the loss."""
    loss = functional.cross_entropy(model(batch[0]), batch[1])
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.item()


@contextlib.contextmanager
def sharded(model: Gpt, device: str, ranks: int) -> Iterator[None]:
    """Under FSDP2, as rank 0. With several ranks the collectives are PyTorch's fake ones: each
    tensor and stream is then as in a real job, but the values are wrong."""
    import torch.testing._internal.distributed.fake_pg  # registers that backend
    from torch import distributed
    from torch.distributed.fsdp import fully_shard

    os.environ |= {"NCCL_SOCKET_IFNAME": "lo", "GLOO_SOCKET_IFNAME": "lo"}
    backend = "fake" if ranks > 1 else "nccl" if device == "cuda" else "gloo"
    if device == "cuda":
        torch.cuda.set_device(0)
    distributed.init_process_group(backend, store=distributed.HashStore(), rank=0, world_size=ranks)
    mesh = distributed.init_device_mesh(device, (ranks,))
    for module in (*model.layers, model):
        fully_shard(module, mesh=mesh)
    yield
    distributed.destroy_process_group()
