"""Saying how a tensor is to be spread over a mesh. No annotation changes a value."""

import dataclasses
from typing import Any

import torch

import torch_bellows
from torch_bellows import _C
from torch_xla import _spmd_mode, _tiling
from torch_xla._tiling import Tiling
from torch_xla.distributed.spmd._mesh import Mesh, PartitionSpec, ShardingError, tiling_for
from torch_xla.distributed.spmd._sharded_tensor import XLAShardedTensor, unwrap_sharded_tensor


def _checked_tiling(tensor: torch.Tensor, mesh: Mesh, partition_spec: PartitionSpec) -> Tiling:
    if tensor.device != torch_bellows.device():
        raise ShardingError(
            f"Only a tensor on {torch_bellows.device()} can be sharded, and this one is on "
            f"{tensor.device}. Move it first."
        )
    if isinstance(partition_spec, str) or len(partition_spec) != tensor.dim():
        raise ShardingError(
            f"The partition spec {partition_spec!r} needs one entry for each of the tensor's "
            f"{tensor.dim()} dimensions."
        )
    if mesh.size() > 1 and not _spmd_mode.is_on():
        raise RuntimeError("Call torch_xla.runtime.use_spmd() before sharding a tensor.")
    if _spmd_mode.is_on() and mesh.size() != _spmd_mode.device_count():
        raise ShardingError(
            f"The mesh has {mesh.size()} devices, and the process has {_spmd_mode.device_count()}. "
            "Make it after torch_xla.runtime.use_spmd()."
        )
    return tiling_for(mesh, partition_spec)


def mark_sharding(t: torch.Tensor, mesh: Mesh, partition_spec: PartitionSpec) -> XLAShardedTensor:
    """Shards `t` in place. It stays so when it is updated or loaded, until it is marked anew."""
    tiling = _checked_tiling(t, mesh, partition_spec)
    _tiling.apply_tiling(t, tiling)
    sharded = XLAShardedTensor(t, mesh.mesh_shape, partition_spec)
    sharded.marked_tiling = tiling
    return sharded


annotate_custom_sharding = mark_sharding


def _sharded_copy(tensor: torch.Tensor, tiling: Tiling) -> torch.Tensor:
    copy = tensor.clone()
    _tiling.apply_tiling(copy, tiling)
    return copy


class _ShardBothWays(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, tiling: Tiling) -> torch.Tensor:
        ctx.tiling = tiling
        return _sharded_copy(tensor, tiling)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return _sharded_copy(gradient, ctx.tiling), None


def mark_sharding_with_gradients(
    t: torch.Tensor, mesh: Mesh, partition_spec: PartitionSpec
) -> torch.Tensor:
    """A new tensor with this sharding. The gradient that flows back through it gets it too."""
    result: torch.Tensor = _ShardBothWays.apply(t, _checked_tiling(t, mesh, partition_spec))
    return result


def clear_sharding(t: torch.Tensor) -> torch.Tensor:
    """Gives each device all of the tensor again, and returns the plain tensor."""
    tensor = unwrap_sharded_tensor(t)
    if _spmd_mode.has_several_devices():
        _C.clear_sharding(_tiling.as_real(tensor))
    if isinstance(t, XLAShardedTensor):
        t.marked_tiling = None
    return tensor


@dataclasses.dataclass
class ShardingSpec:
    """A sharding for the tensors of a batch that have as many dimensions as its spec."""

    mesh: Mesh
    partition_spec: PartitionSpec
    minibatch: bool | None = False
    """Whether a batch is one host's share. With one host, that is all of it."""

    def __post_init__(self) -> None:
        tiling_for(self.mesh, self.partition_spec)

    def can_apply(self, t: torch.Tensor) -> bool:
        return t.dim() == len(self.partition_spec)

    def apply(self, t: torch.Tensor) -> None:
        _tiling.apply_tiling(t, _checked_tiling(t, self.mesh, self.partition_spec))
