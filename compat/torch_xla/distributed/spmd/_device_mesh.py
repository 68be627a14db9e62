"""Where `distribute_tensor` and `distribute_module` of PyTorch go for a `DeviceMesh("xla")`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

import torch_bellows
from torch_xla import runtime
from torch_xla.distributed.spmd._annotations import mark_sharding
from torch_xla.distributed.spmd._mesh import Mesh, ShardingError
from torch_xla.distributed.spmd._sharded_tensor import XLAShardedTensor


def xla_distribute_tensor(
    tensor: torch.Tensor, device_mesh: Any, placements: Sequence[Any] | None = None
) -> XLAShardedTensor:
    """`placements` has a `Shard` or a `Replicate` for each axis of the mesh."""
    runtime.use_spmd()
    mesh = Mesh(device_mesh.mesh.tolist(), device_mesh.mesh.shape, device_mesh.mesh_dim_names)
    if placements is not None and len(placements) != device_mesh.ndim:
        raise ShardingError(
            f"A mesh of {device_mesh.ndim} axes needs as many placements, not {len(placements)}."
        )
    spec: list[list[int]] = [[] for _ in tensor.shape]
    for axis, placement in enumerate(placements or ()):
        if placement.is_shard():
            spec[placement.dim].append(axis)
        elif not placement.is_replicate():
            raise ShardingError(f"A tensor can be sharded or replicated, but not be {placement!r}.")
    return mark_sharding(tensor.to(torch_bellows.device()), mesh, spec)


def xla_distribute_module(
    module: nn.Module,
    device_mesh: Any = None,
    partition_fn: Callable[..., Any] | None = None,
    input_fn: Callable[..., Any] | None = None,
    output_fn: Callable[..., Any] | None = None,
) -> nn.Module:
    """What `partition_fn` does not shard is replicated."""
    runtime.use_spmd()
    if partition_fn:
        for name, submodule in module.named_modules():
            partition_fn(name, submodule, device_mesh)
    if input_fn:
        module.register_forward_pre_hook(lambda own, inputs: input_fn(own, inputs, device_mesh))
    if output_fn:
        module.register_forward_hook(lambda own, _, output: output_fn(own, output, device_mesh))
    return module
