"""The wrapper that shards a module. PyTorch's `fully_shard` does the work."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor

import torch_bellows
from torch_xla import _collectives
from torch_xla.distributed.fsdp._mesh import GroupMesh
from torch_xla.distributed.fsdp._wrapper import Wrapper
from torch_xla.distributed.fsdp.wrap import recursive_wrap

FLOAT_DTYPES = (torch.float32, torch.float16, torch.bfloat16)

_WRAPPED = "_fsdp_wrapped_module._fpw_module."


def original_name(name: str) -> str:
    """A parameter's or a buffer's name from before the model was wrapped."""
    return name.replace(_WRAPPED, "")


class _Unit(Wrapper):
    """What `fully_shard` is given, since it changes the class of its argument."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self._fpw_module = module

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._fpw_module(*args, **kwargs)


class XlaFullyShardedDataParallel(Wrapper):
    """Shards the parameters of `module` that no inner wrapper has, along their first dimension.

    They become `DTensor`s, so make the optimizer afterwards, and call its own `step()`.
    `state_dict()` has this rank's shards, as plain tensors.

    The options for flattening, padding, barriers, layouts and buckets are accepted and change
    nothing: a wrapper's parameters always travel in one buffer, and are freed after their use.
    """

    def __init__(
        self,
        module: nn.Module,
        reshard_after_forward: bool = True,
        flatten_parameters: bool = False,
        execute_sharding_on_init: bool = True,
        optimization_barrier_in_forward: bool = True,
        optimization_barrier_in_backward: bool = True,
        sync_on_finalization: bool = False,
        disable_reshard_on_root: bool = True,
        compute_dtype: torch.dtype | None = None,
        buffer_dtype: torch.dtype | None = None,
        fp32_reduce_scatter: bool = False,
        sharding_groups: _collectives.Groups = None,
        sharding_rank: int | None = None,
        sharding_world_size: int | None = None,
        shard_param_on_dim_0: bool = False,
        pin_layout_in_collective_ops: bool = True,
        reduce_scatter_bucket_size_mb: int | None = 0,
        coalesce_all_gather_ops: bool = False,
        auto_wrap_policy: Callable[..., bool] | None = None,
        auto_wrapper_callable: Callable[..., nn.Module] | None = None,
        param_init_fn: Callable[[nn.Module], None] | None = None,
        _shard_size_multiple: int = 128,
        _use_xla_patched_linear: bool = True,
        **debugging: Any,
    ) -> None:
        _check_arguments(module, debugging, compute_dtype=compute_dtype, buffer_dtype=buffer_dtype)
        super().__init__()
        mesh = GroupMesh(sharding_groups)
        self.rank, self.world_size = mesh.get_local_rank(), mesh.size()
        if sharding_groups and (sharding_rank, sharding_world_size) != (self.rank, self.world_size):
            raise ValueError(
                f"With these sharding_groups, sharding_rank must be {self.rank} and "
                f"sharding_world_size {self.world_size}, not {sharding_rank} and "
                f"{sharding_world_size}"
            )
        self.sharding_groups = sharding_groups
        self.reshard_after_forward = reshard_after_forward
        self.flatten_parameters = flatten_parameters
        self.compute_dtype = compute_dtype or torch.float32
        self.buffer_dtype = buffer_dtype or self.compute_dtype
        self.xla_device = torch_bellows.device()

        if auto_wrap_policy is not None:
            recursive_wrap(
                module,
                auto_wrap_policy,
                auto_wrapper_callable or XlaFullyShardedDataParallel,
                ignored_modules=(),
                ignored_params=(),
                only_wrap_children=True,
                reshard_after_forward=reshard_after_forward,
                flatten_parameters=flatten_parameters,
                execute_sharding_on_init=execute_sharding_on_init,
                disable_reshard_on_root=disable_reshard_on_root,
                compute_dtype=compute_dtype,
                buffer_dtype=buffer_dtype,
                fp32_reduce_scatter=fp32_reduce_scatter,
                sharding_groups=sharding_groups,
                sharding_rank=sharding_rank,
                sharding_world_size=sharding_world_size,
                param_init_fn=param_init_fn,
            )
        _materialize(module, param_init_fn)
        self.original_buffer_dtypes = _cast_buffers(module, buffer_dtype or compute_dtype)
        own = [each for each in module.parameters() if not isinstance(each, DTensor)]
        for parameter in own:
            parameter.data = parameter.data.contiguous()
        self._fsdp_wrapped_module = _Unit(module)
        # To `fully_shard`, None means all but the root.
        spares_root = reshard_after_forward and disable_reshard_on_root
        fully_shard(
            self._fsdp_wrapped_module,
            mesh=mesh,
            reshard_after_forward=None if spares_root else bool(reshard_after_forward),
            mp_policy=MixedPrecisionPolicy(
                param_dtype=compute_dtype,
                reduce_dtype=torch.float32 if fp32_reduce_scatter else None,
                cast_forward_inputs=self.compute_dtype != torch.float32,
            ),
        )
        self.syncs_gradients = True
        self.register_state_dict_post_hook(_give_shards)
        self.register_load_state_dict_pre_hook(_take_shards)
        if execute_sharding_on_init:
            torch_bellows.sync()

    @property
    def _unit(self) -> FSDPModule:
        return cast(FSDPModule, self._fsdp_wrapped_module)

    def _wrappers(self) -> list["XlaFullyShardedDataParallel"]:
        return [each for each in self.modules() if isinstance(each, XlaFullyShardedDataParallel)]

    def _named_shards(self) -> dict[str, Any]:
        """Between forward and backward, a module may hold its whole parameters instead."""
        for wrapper in self._wrappers():
            wrapper._unit.reshard()
        return dict(self.named_parameters(remove_duplicate=False))

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        result = self._fsdp_wrapped_module(*args, **kwargs)
        if not torch.is_grad_enabled():
            # No backward will free the whole parameters, and a step would leave them out of date.
            self._unit.reshard()
        return result

    def extra_repr(self) -> str:
        names = ("world_size", "rank", "compute_dtype", "buffer_dtype", "reshard_after_forward")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)

    @property
    def params_with_grad(self) -> list[nn.Parameter]:
        return [each for each in self.parameters() if each.grad is not None]

    @torch.no_grad()
    def clip_grad_norm_(
        self, max_norm: float, norm_type: float | str = 2.0, groups: _collectives.Groups = None
    ) -> Tensor:
        """Clips by the norm of all ranks' gradients, and returns it. Every rank must call it."""
        order = float(norm_type)
        shards = [cast(DTensor, each.grad).to_local() for each in self.params_with_grad]
        shards = [shard for shard in shards if shard.numel()]
        own = nn.utils.get_total_norm(shards, order).to(self.xla_device)
        kind, power = ("max", 1.0) if order == math.inf else ("sum", order)
        total: Tensor = _collectives.all_reduce(kind, own**power, groups=groups) ** (1 / power)
        factor = (float(max_norm) / (total + 1e-6)).clamp(max=1)
        for shard in shards:
            shard.mul_(factor)
        return total

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Gradients add up whole on each rank, until the first backward after the block."""
        before = {wrapper: wrapper.syncs_gradients for wrapper in self._wrappers()}
        for wrapper in before:
            wrapper._sync_gradients(False)
        try:
            yield
        finally:
            for wrapper, did_sync in before.items():
                wrapper._sync_gradients(did_sync)

    def _sync_gradients(self, enabled: bool) -> None:
        self.syncs_gradients = enabled
        self._unit.set_requires_gradient_sync(enabled, recurse=False)

    def set_gradient_divide_factors(self, pre: float, post: float, recursive: bool) -> None:
        """Divides the sum of the ranks' gradients by `pre * post`. Two ones mean their mean."""
        for wrapper in self._wrappers() if recursive else [self]:
            factor = wrapper.world_size if pre == post == 1 else pre * post
            wrapper._unit.set_gradient_divide_factor(factor)
            # Gloo cannot scale while it sums. One rank alone divides without a collective.
            wrapper._unit.set_force_sum_reduction_for_comms(wrapper.world_size > 1)

    def get_original_names_and_sharded_parameters(self) -> list[tuple[str, nn.Parameter]]:
        return [(original_name(name), shard) for name, shard in self._named_shards().items()]

    def get_shard_metadata(self) -> dict[str, Any]:
        """What `consolidate_sharded_model_checkpoints` needs beside `state_dict()`."""
        buffers = {
            f"{prefix}.{_WRAPPED}{name}".removeprefix("."): {"_orig_dtype": dtype}
            for prefix, wrapper in self.named_modules(remove_duplicate=False)
            if isinstance(wrapper, XlaFullyShardedDataParallel)
            for name, dtype in wrapper.original_buffer_dtypes.items()
        }
        shards = {
            name: {"_orig_name": original_name(name), "_orig_size": shard.shape}
            for name, shard in self._named_shards().items()
        }
        return {
            "shard_info": shards,
            "flatten_info": {},
            "buffer_info": buffers,
            "world_size": self.world_size,
            "rank": self.rank,
        }


def _check_arguments(module: nn.Module, debugging: dict[str, Any], **dtypes: Any) -> None:
    for name, value in debugging.items():
        if not name.startswith("_debug_"):
            raise TypeError(f"XlaFullyShardedDataParallel has no argument {name!r}")
        if value and name != "_debug_msg":
            raise NotImplementedError(
                f"{name} is not provided by Bellows. Use torch_bellows.explain() to see what runs, "
                "and torch.accelerator.max_memory_allocated() for memory."
            )
    if isinstance(module, XlaFullyShardedDataParallel):
        raise RuntimeError("The module is wrapped already. Wrap each once, and children first.")
    if getattr(module.forward, "__func__", None) is nn.Module.forward:
        raise RuntimeError(
            f"{type(module).__name__} has no forward, which is where its parameters would be "
            "gathered. Wrap its children, or the module that calls them."
        )
    for name, dtype in dtypes.items():
        if dtype is not None and dtype not in FLOAT_DTYPES:
            raise ValueError(f"{name} must be one of {FLOAT_DTYPES}, not {dtype}")


def _own_modules(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    """Those that are in no inner wrapper, each with the prefix of its names."""
    if not isinstance(module, XlaFullyShardedDataParallel):
        yield prefix, module
        for name, child in module.named_children():
            yield from _own_modules(child, f"{prefix}{name}.")


def _materialize(module: nn.Module, initialize: Callable[[nn.Module], None] | None) -> None:
    """Gives values to a module that was made on the meta device."""
    if not any(parameter.is_meta for parameter in module.parameters()):
        return
    if initialize is not None:
        initialize(module)
        return
    own = [each for _, each in _own_modules(module)]
    # A module that can reset itself does so for its children too.
    for each in [module] if hasattr(module, "reset_parameters") else own:
        if list(each.parameters(recurse=False)) and not hasattr(each, "reset_parameters"):
            raise RuntimeError(
                f"{type(each).__name__} is on the meta device and has no reset_parameters(). "
                "Give it one, or pass param_init_fn."
            )
    for each in own:
        if any(x.is_meta for x in (*each.parameters(recurse=False), *each.buffers(recurse=False))):
            each.to_empty(device="cpu", recurse=False)
    with torch.no_grad():
        for each in [module] if hasattr(module, "reset_parameters") else own:
            getattr(each, "reset_parameters", lambda: None)()


def _cast_buffers(module: nn.Module, dtype: torch.dtype | None) -> dict[str, torch.dtype]:
    """Returns the dtypes that the changed ones had."""
    before = {}
    for prefix, owner in _own_modules(module):
        for name, buffer in list(owner.named_buffers(recurse=False)):
            if dtype is not None and buffer.is_floating_point() and buffer.dtype != dtype:
                before[prefix + name] = buffer.dtype
                setattr(owner, name, buffer.to(dtype))
    return before


def _give_shards(_: nn.Module, state: dict[str, Any], prefix: str, metadata: Any) -> None:
    for name, value in state.items():
        if name.startswith(prefix) and isinstance(value, DTensor):
            state[name] = value.to_local()


def _take_shards(wrapper: Any, state: dict[str, Any], prefix: str, *_: Any) -> None:
    for name, parameter in wrapper._named_shards().items():
        saved = state.get(prefix + name)
        if not isinstance(saved, Tensor) or isinstance(saved, DTensor):
            continue
        shape = parameter.to_local().shape
        if saved.shape != shape:
            raise RuntimeError(
                f"This rank's shard of {original_name(prefix + name)} is {list(shape)}, but the "
                f"saved one is {list(saved.shape)}. Load each rank's own file. For another number "
                "of ranks, use consolidate_sharded_model_checkpoints, and load before wrapping."
            )
        state[prefix + name] = DTensor.from_local(
            saved.detach(),
            parameter.device_mesh,
            parameter.placements,
            shape=parameter.shape,
            stride=parameter.stride(),
        )
