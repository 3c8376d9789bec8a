"""Out-of-core and distributed training data, on Dask. Requires the `distributed` extra."""

from ..core.extras import require_extra

with require_extra("distributed"):
    from .partitions import Partitions

__all__ = ["Partitions"]
