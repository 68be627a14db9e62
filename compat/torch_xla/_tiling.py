"""Which device holds which part of a tensor, as the core takes and gives it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from torch_bellows import _C
from torch_xla import _spmd_mode


class Tiling(NamedTuple):
    tiles: Sequence[int]
    """Into how many parts each dimension is cut."""
    devices: Sequence[int]
    """Tile by tile, in row-major order."""

    @property
    def is_replicated(self) -> bool:
        return math.prod(self.tiles) == 1

    @property
    def copies(self) -> int:
        """How many devices hold each tile."""
        return len(self.devices) // math.prod(self.tiles)

    def __str__(self) -> str:
        """As XLA writes it."""
        if self.is_replicated:
            return "{replicated}"
        is_partial = self.copies > 1
        counts = ",".join(map(str, [*self.tiles, self.copies] if is_partial else self.tiles))
        ending = " last_tile_dim_replicate" if is_partial else ""
        return f"{{devices=[{counts}]{','.join(map(str, self.devices))}{ending}}}"


def replicated() -> Tiling:
    return Tiling((), range(_spmd_mode.device_count() if _spmd_mode.is_on() else 1))


def as_real(tensor: torch.Tensor) -> torch.Tensor:
    """The core sees a complex tensor as pairs of reals."""
    return torch.view_as_real(tensor.detach()) if tensor.is_complex() else tensor


def tiling_of(tensor: torch.Tensor) -> Tiling | None:
    """Nothing unless the tensor was marked, or XLA has cut it into tiles. Evaluates nothing."""
    found = _C.sharding_of(as_real(tensor)) if _spmd_mode.has_several_devices() else None
    if found is None:
        return None
    tiles, devices = found
    return Tiling(tiles[: tensor.dim()], devices) if tiles else replicated()


def apply_tiling(tensor: torch.Tensor, tiling: Tiling) -> None:
    """In place. A weight's gradient gets its sharding too, and passes it on to the optimizer."""
    if not _spmd_mode.has_several_devices():
        return
    tiles = [*tiling.tiles, 1] if tensor.is_complex() else tiling.tiles
    is_first = _C.mark_sharding(as_real(tensor), tiles, tiling.devices)
    if is_first and tensor.is_leaf and tensor.requires_grad:
        tensor.register_post_accumulate_grad_hook(_shard_gradient)


def _shard_gradient(weight: torch.Tensor) -> None:
    tiling = tiling_of(weight)
    if tiling and weight.grad is not None and weight.grad.layout == torch.strided:
        apply_tiling(weight.grad, tiling)
