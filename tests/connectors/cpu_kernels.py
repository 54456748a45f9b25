"""The CPU kernels that vLLM's wheel lacks, in plain PyTorch.

An engine gets them with `worker_cls="cpu_kernels.Worker"`. Caches have the shape (blocks, heads,
tokens, width).
"""

from itertools import pairwise

import torch
from vllm.triton_utils.dispatcher import register_kernels
from vllm.v1.worker.cpu_worker import CPUWorker


def spans(query_starts):
    return enumerate(pairwise(query_starts.tolist()))


def map_slots(_tokens, _limit, query_starts, positions, table, _stride, slots, size, *_):
    for request, (start, end) in spans(query_starts):
        at = positions[start:end]
        slots[start:end] = table[request, at // size].long() * size + at % size


def write_cache(keys, values, key_cache, value_cache, slots, *_):
    size = key_cache.shape[2]
    key_cache[slots // size, :, slots % size] = keys[: len(slots)]
    value_cache[slots // size, :, slots % size] = values[: len(slots)]


def attend(queries, key_cache, value_cache, out, query_starts, lengths, scale, *options):
    _causal, _alibi, window, table, *_ = options
    size = key_cache.shape[2]
    for request, (start, end) in spans(query_starts):
        length = int(lengths[request])
        asking = torch.arange(length - (end - start), length)[:, None]
        window = window if window > 0 else 1 << 30
        seen = torch.arange(max(0, int(asking[0]) - window + 1), length)
        blocks = table[request, seen // size].long()
        keys, values = (cache[blocks, :, seen % size] for cache in (key_cache, value_cache))
        result = torch.nn.functional.scaled_dot_product_attention(
            *(part.transpose(0, 1)[None].float() for part in (queries[start:end], keys, values)),
            attn_mask=(seen <= asking) & (seen > asking - window),
            scale=scale,
            enable_gqa=True,
        )
        out[start:end] = result[0].transpose(0, 1).reshape(out[start:end].shape)


class Worker(CPUWorker):
    def __init__(self, *arguments, **options):
        register_kernels({"vllm.v1.worker.block_table.ComputeSlotMappingKernel.kernel": map_slots})
        torch.ops._C.cpu_attn_reshape_and_cache = write_cache
        torch.ops._C.cpu_attention_with_kv_cache = attend
        torch.ops._C.get_scheduler_metadata = lambda *_: torch.empty(0)
        torch.ops._C.init_cpu_memory_env = lambda *_: None
        torch.ops._C.greedy_argmax = lambda logits: logits.argmax(-1).view(-1)
        super().__init__(*arguments, **options)
