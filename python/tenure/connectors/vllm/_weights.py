"""Follows the weights, which may change while an engine runs, and of which vLLM says nothing.

They are checksummed after each reset of vLLM's prefix cache. For an update that comes with no
reset, a few bytes of each parameter are compared whenever the engine has been idle or paused.
"""

from __future__ import annotations

import hashlib
import secrets
import time
from collections.abc import Iterator

import torch
from vllm.config import VllmConfig
from vllm.logger import init_logger
from vllm.v1.worker.worker_base import WorkerBase

from .._identity import digest
from . import _model
from ._keys import KeyChains
from ._messages import Orders, Report

logger = init_logger(f"vllm.{__name__}")

_SAMPLE_BYTES = 64  # of each parameter
_PAUSE = 1.0  # so many seconds without a step may have been an update


class Weights:
    """In a worker. Only `have_changed` is cheap, and both calls wait for the device."""

    def __init__(self, config: VllmConfig) -> None:
        self._worker = _model.held_by_caller(WorkerBase)
        if self._worker is None:
            logger.warning("Tenure cannot find the weights, so each reset will lose its blocks")
        self._are_described = _model.has_known_weights(config)
        self._first_checksum = ""
        self._sample: str | None = None

        # These move weights about as the model runs.
        self._stay_in_place = not (
            config.parallel_config.enable_eplb or config.offload_config.prefetch.offload_group_size
        )

    def identify(self) -> str:
        """Their checksum, or nothing while they are those that the configuration describes."""
        checksum = self._checksum() if self._worker else secrets.token_hex()
        self._first_checksum = self._first_checksum or checksum
        return "" if self._are_described and checksum == self._first_checksum else checksum

    def have_changed(self) -> bool:
        """Since `identify`, as far as a sample shows."""
        return bool(self._worker) and self._stay_in_place and self._take_sample() != self._sample

    def _checksum(self) -> str:
        self._sample = self._take_sample()  # unlike the sums, it depends on the order of the bytes
        sums = []
        for content in self._contents():
            words, tail = content.tensor_split([len(content) // 8 * 8])
            sums.append(words.view(torch.int64).sum() + tail.sum())
        return digest([self._sample, [int(total) for total in sums]])

    def _take_sample(self) -> str:
        by_device: dict[torch.device, list[torch.Tensor]] = {}
        for content in self._contents():
            stride = len(content) // _SAMPLE_BYTES | 1  # odd, so as to meet every byte of a number
            by_device.setdefault(content.device, []).append(content[::stride])
        samples = (torch.cat(parts).cpu().numpy().tobytes() for parts in by_device.values())
        return hashlib.sha256(b"".join(samples)).hexdigest()

    def _contents(self) -> Iterator[torch.Tensor]:
        """The bytes of each parameter, where they are."""
        drafter = getattr(self._worker, "get_draft_model", lambda: None)()
        models = [model for model in (self._worker.get_model(), drafter) if model is not None]
        tensors = [parameter for model in models for parameter in model.parameters()]
        seen = set()
        for tensor in tensors:
            if hasattr(tensor, "__tensor_flatten__"):  # a wrapper, with no storage of its own
                tensors += [getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]]
            elif not tensor.is_meta and tensor.layout == torch.strided and tensor.numel() > 0:
                storage = tensor.untyped_storage()
                if storage.data_ptr() not in seen:
                    seen.add(storage.data_ptr())
                    yield torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage)


class WeightChecks:
    """In the scheduler. It has the workers look at their weights, and changes the keys to match."""

    def __init__(self, chains: KeyChains, workers: int) -> None:
        self._chains = chains
        self._workers = workers
        self._must_ask = False
        self._answers_due = 0
        self._answers: dict[int, str] = {}  # each rank's latest
        self._was_reset = False
        self._must_sample = False
        self._last_step = time.monotonic()

    def distrust(self) -> None:
        self._must_ask = True

    def note_reset(self, succeeded: bool) -> None:
        """Unless it succeeded, vLLM's own cache may have blocks of the weights so far."""
        self._was_reset = succeeded
        if succeeded:
            self._chains.share()

    def note_idleness(self) -> None:
        self._must_sample = True

    def hold_requests_back(self, orders: Orders) -> bool:
        """Call it when a request waits, since only then is the engine sure to be awake."""
        if self._must_ask:
            self._must_ask, orders.checksum_weights = False, True
            self._answers_due += self._workers
        return self._answers_due > 0

    def end_step(self, orders: Orders) -> None:
        previous, self._last_step = self._last_step, time.monotonic()
        self._must_sample |= self._last_step - previous >= _PAUSE
        if orders.loads or orders.saves:
            orders.sample_weights, self._must_sample = self._must_sample, False

    def hear(self, report: Report) -> None:
        if not report.weights:
            return
        self._answers_due -= len(report.weights)
        self._answers |= report.weights
        if self._chains.set_weights(self._answers.values()) and not self._was_reset:
            logger.warning(
                "The weights have changed, so Tenure shares this engine's blocks with no other "
                "until reset_prefix_cache succeeds"
            )
            self._chains.start_afresh()
        self._was_reset &= self._answers_due > 0 or self._must_ask
