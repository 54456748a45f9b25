"""A storage back end for SGLang's hierarchical cache (HiCache)."""

from ._storage import TenureStorage

__all__ = ["TenureStorage"]
