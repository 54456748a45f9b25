"""vLLM's real engine core and scheduler, and real connectors, around workers that have no model.

In place of attention, a worker writes a checksum of the sequence so far into each token's slot.
Before that it checks every slot that a real layer would read, so a wrong byte fails at once.
"""

import copy
import itertools
import pickle
import time
import zlib
from collections import Counter
from concurrent.futures import Future

import cpu_engine
import torch
from vllm import EngineArgs, SamplingParams
from vllm.config import KVTransferConfig
from vllm.distributed.kv_transfer import kv_transfer_state
from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory
from vllm.distributed.kv_transfer.kv_connector.v1 import KVConnectorRole
from vllm.forward_context import set_forward_context
from vllm.v1 import kv_cache_interface as interface
from vllm.v1.engine.core import EngineCore
from vllm.v1.executor.abstract import Executor
from vllm.v1.kv_cache_layout import KVCacheLayout
from vllm.v1.outputs import DraftTokenIds, ModelRunnerOutput
from vllm.v1.request import Request
from vllm.v1.worker.kv_connector_model_runner_mixin import KVConnectorModelRunnerMixin as Mixin
from vllm.v1.worker.utils import allocate_kv_cache
from vllm.v1.worker.worker_base import WorkerBase

BLOCK = 32
PROMPT = list(range(1000, 1200))  # six blocks and a bit
_ATTENTION = {"block_size": BLOCK, "num_kv_heads": 2, "head_size": 8, "dtype": torch.int32}
FULL = interface.FullAttentionSpec(**_ATTENTION)
WINDOW = interface.SlidingWindowSpec(**_ATTENTION, sliding_window=48)
CHUNKED = interface.ChunkedLocalAttentionSpec(**_ATTENTION, attention_chunk_size=96)
NARROW_WINDOW = interface.SlidingWindowSpec(**_ATTENTION | {"num_kv_heads": 1}, sliding_window=80)
LATENT = interface.MLAAttentionSpec(**_ATTENTION | {"num_kv_heads": 1}, max_tp_shards=1)
RECURRENT = interface.MambaSpec(
    BLOCK, ((16,),), (torch.int32,), FULL.page_size_bytes, mamba_cache_mode="align"
)


class Sequence:
    """A prompt, and the tokens that the pretended model generates after it."""

    def __init__(self, prompt):
        self.tokens, self.sums = [], []
        for position in range(len(prompt) + 256):
            last = self.sums[-1] if self.sums else 0
            self.tokens.append(prompt[position] if position < len(prompt) else 100 + last % 1000)
            self.sums.append(zlib.crc32(self.tokens[-1].to_bytes(4, "little"), last) >> 2)
        self.sums = torch.tensor(self.sums, dtype=torch.int32)


def first_attended(spec, position):
    if spec is CHUNKED:
        return position - position % spec.attention_chunk_size
    return max(0, position + 1 - spec.sliding_window) if spec.sliding_window else 0


class Worker(WorkerBase):
    def __init__(self, config, rank, layers, cache):
        config = copy.copy(config)
        config.parallel_config = copy.copy(config.parallel_config)
        config.parallel_config.rank = rank
        self.rank, self.layers, self.groups = rank, layers, cache.kv_cache_groups
        self.model = torch.nn.ParameterList([torch.arange(4096.0)])  # only the connector reads it
        self.caches = allocate_kv_cache(cache, "cpu", KVCacheLayout[cache.kv_cache_layout])
        self.connector = KVConnectorFactory.create_connector(config, KVConnectorRole.WORKER, cache)
        self.connector.register_kv_caches(self.caches)

    def get_model(self):
        return self.model

    def compute(self, sums, tables, start, end):
        for group, table in zip(self.groups, tables, strict=True):
            size, table = group.kv_cache_spec.block_size, torch.tensor(table)
            for name in group.layer_names:
                spec, cache = self.layers[name], self.caches[name].view(torch.int32)
                values = sums + zlib.crc32(name.encode()) % 1000 + (spec is not LATENT) * self.rank
                if spec is RECURRENT:
                    if start > 0:
                        assert (cache[table[(start - 1) // size]] == values[start - 1]).all()
                    cache[table[(end - 1) // size]] = values[end - 1]
                    continue
                first = first_attended(spec, start)
                read, written = torch.arange(first, start), torch.arange(start, end)
                assert (
                    cache[table[read // size], :, read % size] == values[read, None, None]
                ).all()
                cache[table[written // size], :, written % size] = values[written, None, None]


class ModellessExecutor(Executor):
    """`Engine` sets `layers` and `layout` in a subclass, and then `scheduler`."""

    def _init_executor(self):
        self.workers, self.sequences, self.drafts = [], {}, {}
        parallel = self.parallel_config
        names, stages = list(self.layers), parallel.pipeline_parallel_size
        self.layers_of_rank = [
            {name: self.layers[name] for name in names[stage::stages]}
            for stage in range(stages)
            for _ in range(parallel.tensor_parallel_size)
        ]

    def collective_rpc(self, *_, **__):
        return []

    def check_health(self):
        pass

    def get_kv_cache_specs(self):
        return [dict(layers) for layers in self.layers_of_rank]

    def get_supported_kv_cache_layouts(self):
        return [[self.layout]]

    def determine_available_memory(self):
        return [1 << 30] * len(self.layers_of_rank)

    def initialize_from_config(self, caches):
        for rank, cache in enumerate(caches):
            self.workers.append(Worker(self.vllm_config, rank, self.layers, cache))

    def get_kv_connector_handshake_metadata(self):
        return [{(0, w.rank): sent(w.connector.get_handshake_metadata())} for w in self.workers]

    def execute_model(self, step, non_block=False):
        ids = list(step.num_scheduled_tokens)
        plans = [self._plan(step, name) for name in ids]
        outputs = []
        for worker in self.workers:
            kv_transfer_state._KV_CONNECTOR_AGENT = worker.connector
            # As in vLLM's model runner, where only the last pipeline stage has a drafter.
            defers = bool(plans and self.vllm_config.speculative_config)
            with (
                set_forward_context(None, self.vllm_config),
                Mixin.maybe_get_kv_connector_output(step, defers) as transfers,
            ):
                for arguments, _ in plans:
                    worker.compute(*arguments)
            if defers and worker in self.workers[-self.parallel_config.tensor_parallel_size :]:
                Mixin.finalize_kv_connector()
            indices = {name: index for index, name in enumerate(ids)}
            outputs.append(ModelRunnerOutput(ids, indices, [sampled for _, sampled in plans]))
            outputs[-1].kv_connector_output = sent(transfers)
        kv_transfer_state._KV_CONNECTOR_AGENT = None
        self.output = Future()
        self.output.set_result(self.kv_output_aggregator.aggregate(outputs))
        return self.output

    def sample_tokens(self, *_, **__):
        return self.output

    def take_draft_token_ids(self):
        drafts, self.drafts = self.drafts, {}
        return DraftTokenIds(list(drafts), list(drafts.values()))

    def shutdown(self):
        for worker in self.workers:
            worker.connector.shutdown()

    def _plan(self, step, name):
        """What to compute for the request, and what it samples. Only the first draft is right."""
        request, sequence = self.scheduler.requests[name], self.sequences[name]
        end = request.num_computed_tokens
        start = end - step.num_scheduled_tokens[name]
        drafts = len(step.scheduled_spec_decode_tokens.get(name, ()))
        valid = end - max(0, drafts - 1)
        sums = sequence.sums.clone()
        sums[valid:] = -1
        tables = self.scheduler.kv_cache_manager.get_block_ids(name)
        if end < request.num_tokens:
            return (sums, tables, start, end), []
        self.drafts[name] = [sequence.tokens[valid + 1], 1, 1]
        return (sums, tables, start, end), sequence.tokens[end - drafts : valid + 1]


def sent(message):
    return pickle.loads(pickle.dumps(message))


def asynchronously(config):
    config.scheduler_config.async_scheduling = True


def ranks(tensor=1, pipeline=1):
    def adjust(config):
        parallel = config.parallel_config
        parallel.tensor_parallel_size, parallel.pipeline_parallel_size = tensor, pipeline
        parallel.world_size = tensor * pipeline

    return adjust


class Engine:
    def __init__(self, store, layers=(FULL, FULL), layout="LBHNC", adjust=None, **settings):
        defaults = {
            "model": cpu_engine.MODEL,
            "skip_tokenizer_init": True,
            "block_size": BLOCK,
            "max_model_len": 512,
            "max_num_batched_tokens": 80,
            "max_num_seqs": 4,
            "num_gpu_blocks_override": 64,
            "enforce_eager": True,
            "kv_transfer_config": KVTransferConfig(**cpu_engine.connector(store)),
        }
        config = EngineArgs(**defaults | settings).create_engine_config()
        if RECURRENT in layers and config.cache_config.enable_prefix_caching:
            config.cache_config.mamba_cache_mode = "align"
        if adjust:
            adjust(config)
        layers = {f"layers.{number}.attn": spec for number, spec in enumerate(layers)}
        executor = type("Executor", (ModellessExecutor,), {"layers": layers, "layout": layout})
        self.core = EngineCore(config, executor, log_stats=True)
        self.executor, self.scheduler = self.core.model_executor, self.core.scheduler
        self.executor.scheduler = self.scheduler
        self.names = map(str, itertools.count())
        self.cached, self.counts, self.events = {}, Counter(), []
        self.scheduler.kv_event_publisher.publish = lambda batch: self.events.extend(batch.events)

    def submit(self, prompt, count=1, sampling=None, **options):
        name = next(self.names)
        self.executor.sequences[name] = Sequence(prompt)
        sampling = SamplingParams(max_tokens=count, ignore_eos=True, **sampling or {})
        hasher = self.core.request_block_hasher
        request = Request(name, list(prompt), sampling, None, block_hasher=hasher, **options)
        self.core.add_request(request)
        return request

    def step(self):
        outputs, executed = self.core.step_fn()
        self.core.post_step(executed)
        for batch in (outputs or {}).values():
            for output in batch.outputs:
                assert str(output.finish_reason) != "error"
                if output.prefill_stats:
                    self.cached[output.request_id] = output.prefill_stats.num_external_cached_tokens
            if batch.scheduler_stats:
                self.counts.update(batch.scheduler_stats.kv_connector_stats or {})
        if not executed:
            time.sleep(0.001)

    def drain(self):
        """Steps until the engine is idle, and checks that no block has leaked."""
        deadline = time.monotonic() + 60
        while self.scheduler.has_requests() or self.core.batch_queue:
            assert time.monotonic() < deadline, "the engine makes no progress"
            self.step()
        assert self.scheduler.kv_cache_manager.usage == 0

    def hit(self, prompt, count=1, sampling=None, **options):
        """Runs the prompt past vLLM's own cache, and returns how many tokens were loaded."""
        assert self.core.reset_prefix_cache()
        return self.run(prompt, count, sampling, **options)

    def run(self, prompt, count=1, sampling=None, **options):
        request = self.submit(prompt, count, sampling, **options)
        self.drain()
        assert len(request.output_token_ids) == count
        return self.cached[request.request_id]
