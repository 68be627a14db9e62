"""FSDPv2: sharded data parallelism that is only annotations. XLA gathers and scatters."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

import torch_xla
from torch_xla import _tiling
from torch_xla.distributed import spmd
from torch_xla.distributed.fsdp._wrapper import Wrapper
from torch_xla.distributed.fsdp.wrap import recursive_wrap

_AXIS = "fsdp"


def _cut_along(tensor: torch.Tensor, dim: int, axes: tuple[str, ...]) -> spmd.PartitionSpec:
    return [axes if each == dim else None for each in range(tensor.dim())]


class SpmdFullyShardedDataParallel(Wrapper):
    """Cuts each weight's longest dimension, and the output's first, along the axis `fsdp`.

    A weight that is sharded already stays as it is. `shard_output(output, mesh)` is needed unless
    the output is a tensor, or a tuple that starts with one.
    """

    def __init__(
        self,
        module: nn.Module,
        *,
        mesh: spmd.Mesh | None = None,
        shard_output: Callable[[Any, spmd.Mesh], Any] | None = None,
        auto_wrap_policy: Callable[..., bool] | None = None,
        auto_wrapper_callable: Callable[..., nn.Module] | None = None,
        extra_data_axis: str | None = None,
    ) -> None:
        super().__init__()
        if isinstance(module, SpmdFullyShardedDataParallel):
            raise RuntimeError("The module is wrapped already. Wrap children before their parent.")
        if type(module).forward is nn.Module.forward:
            raise RuntimeError(f"A {type(module).__name__} has no forward, so wrap its children.")
        mesh = mesh or spmd.get_global_mesh()
        if mesh is None:
            raise ValueError("There is no mesh. Pass one, or call set_global_mesh first.")
        self._batch_axes = (extra_data_axis, _AXIS) if extra_data_axis else (_AXIS,)
        for axis in self._batch_axes:
            if mesh.get_axis_name_idx(axis) is None:
                raise ValueError(f"The mesh must have an axis named '{axis}'.")

        if auto_wrap_policy is not None:
            wrapper = auto_wrapper_callable or SpmdFullyShardedDataParallel
            options: dict[str, Any] = {"mesh": mesh, "shard_output": shard_output}
            if extra_data_axis:
                options["extra_data_axis"] = extra_data_axis
            recursive_wrap(
                module, auto_wrap_policy, wrapper, (), (), only_wrap_children=True, **options
            )
        # The name is part of the keys in a checkpoint.
        self._orig_module = module.to(torch_xla.device())
        self._mesh, self._shard_output = mesh, shard_output
        for weight in module.parameters():
            if weight.dim() > 0 and _tiling.tiling_of(weight) is None:
                longest = weight.shape.index(max(weight.shape))
                spmd.mark_sharding(weight, mesh, _cut_along(weight, longest, (_AXIS,)))

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        output = self._orig_module(*args, **kwargs)
        if self._shard_output is not None:
            self._shard_output(output, self._mesh)
            return output
        first = output[0] if isinstance(output, tuple) and output else output
        if not isinstance(first, torch.Tensor):
            raise RuntimeError(
                f"An output of type {type(output).__name__} needs a shard_output function."
            )
        spmd.ShardingSpec(self._mesh, _cut_along(first, 0, self._batch_axes)).apply(first)
        return output
