"""Shows which devices hold each tile of a tensor."""

import itertools
from typing import Any

import torch

from torch_xla import _tiling, runtime
from torch_xla.distributed.spmd._sharded_tensor import XLAShardedTensor


def visualize_tensor_sharding(t: torch.Tensor, **style: Any) -> str:
    """Prints a line for each tile, and returns the text. It is plain, so `style` has no effect."""
    tiling = XLAShardedTensor(t)._tiling() or _tiling.replicated()
    lines = []
    for number, tile in enumerate(itertools.product(*map(range, tiling.tiles))):
        holders = tiling.devices[number * tiling.copies : (number + 1) * tiling.copies]
        place = "whole" if tiling.is_replicated else f"tile {list(tile)}"
        lines.append(f"{place}: {runtime.device_type()} {list(holders)}")
    text = "\n".join(lines)
    print(text)
    return text
