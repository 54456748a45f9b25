"""A KV cache for vLLM: a whole connector, and a tier for vLLM's own offloading."""

from ._connector import TenureConnector
from ._tier import TenureTier

__all__ = ["TenureConnector", "TenureTier"]
