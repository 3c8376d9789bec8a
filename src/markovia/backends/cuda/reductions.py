"""Sums over steps in a fixed order. Atomic additions would round differently in each run."""

import torch
from torch import Tensor

from .. import tuning
from .device import count_tiles


def plan_groups(step_count: int, tile_size: int, result_size: int) -> tuple[int, int]:
    """The count and size of groups of steps, each of whole tiles, that are summed separately."""
    max_count = min(max(tuning.MAX_GPU_PARTIAL_SIZE // result_size, 1), tuning.MAX_GPU_GROUP_COUNT)
    group_size = count_tiles(count_tiles(max(step_count, 1), max_count), tile_size) * tile_size
    return count_tiles(max(step_count, 1), group_size), group_size


def sum_outer_products(left: Tensor, right: Tensor) -> Tensor:
    """`left.T @ right`, in groups of rows: a small result alone would occupy few processors."""
    group_count, size = plan_groups(len(left), 256, 8 * left.shape[1] * right.shape[1])
    split = (group_count - 1) * size
    groups = [each[:split].view(-1, size, each.shape[1]) for each in (left, right)]
    return (groups[0].mT @ groups[1]).sum(0).addmm_(left[split:].T, right[split:])


class Grouping:
    """The steps that have each of `key_count` keys."""

    def __init__(self, keys: Tensor, key_count: int) -> None:
        sorted_keys, self.order = keys.sort(stable=True)
        all_keys = torch.arange(key_count + 1, device=keys.device, dtype=keys.dtype)
        bounds = torch.searchsorted(sorted_keys, all_keys)
        # One thread sums each run, so frequent keys are first summed in parts.
        splits = torch.arange(0, len(keys), tuning.GPU_RUN_LENGTH, device=keys.device)
        self.part_bounds = torch.cat([bounds, splits]).sort().values
        self.key_bounds = torch.searchsorted(self.part_bounds, bounds)

    def sum_rows(self, rows: Tensor) -> Tensor:
        """The sum of `rows` for each key."""
        if (width := rows.shape[1]) < tuning.MIN_GPU_GATHER_WIDTH:
            ordered = rows[self.order[:, None], torch.arange(width, device=rows.device)]
        else:
            ordered = rows.index_select(0, self.order)
        parts = sum_runs(ordered, self.part_bounds)
        return sum_runs(parts, self.key_bounds)


def sum_runs(rows: Tensor, bounds: Tensor) -> Tensor:
    """The sum of the rows from each of `bounds` to the next."""
    return torch.segment_reduce(rows, "sum", offsets=bounds, unsafe=True)
