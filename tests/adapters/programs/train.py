"""Trains ResNet-18 and GPT-2 for a few steps, and prints the exact losses. It knows no Tenure."""

import concurrent.futures
import copy
import json
import os
import sys

import numpy as np
import torch
import torchvision
import transformers


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 6

    def __getitem__(self, index):
        random = np.random.default_rng(index)
        image = torch.from_numpy(random.standard_normal((3, 64, 64), np.float32)) * 2
        return image, torch.from_numpy(random.integers(0, 1000, 24))


def loss_of(model, images, tokens):
    if isinstance(getattr(model, "module", model), torchvision.models.ResNet):
        return torch.nn.functional.cross_entropy(model(images), tokens[:, 0])
    return model(input_ids=tokens, labels=tokens).loss


def train(model, **loading):
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    losses = []
    for batch in torch.utils.data.DataLoader(Samples(), **loading):
        loss = loss_of(model, *batch)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item().hex())
    return losses


def make_models(dropout):
    torch.manual_seed(0)
    shape = {"n_layer": 2, "n_embd": 128, "n_head": 4, "vocab_size": 1000}
    rates = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], dropout)
    gpt2 = transformers.GPT2LMHeadModel(transformers.GPT2Config(**shape, **rates))
    return [torchvision.models.resnet18(), gpt2.train()]


def alone():
    models = make_models(0.1)
    forking = {"num_workers": 2, "multiprocessing_context": "fork"}
    losses = {
        "plain": [train(copy.deepcopy(model), batch_size=2) for model in models],
        "workers": [train(model, batch_size=2, **forking) for model in models],
    }
    # Threads would draw from the one generator in any order, so there is no dropout.
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        losses["threads"] = list(pool.map(lambda m: train(m, batch_size=2), make_models(0.0)))
    return losses


def as_rank(rank):
    torch.distributed.init_process_group("gloo")
    parallel = torch.nn.parallel.DistributedDataParallel
    loading = {"batch_size": 2, "sampler": [rank, rank + 2, rank + 4, rank], "num_workers": 1}
    losses = [
        train(parallel(model), **loading, multiprocessing_context="fork")
        for model in make_models(0.1)
    ]
    torch.distributed.destroy_process_group()
    return {f"rank {rank}": losses}


result = as_rank(int(os.environ["RANK"])) if "RANK" in os.environ else alone()
sys.stdout.write(json.dumps(result) + "\n")
