"""Changes to a module that go with sharding it."""

import types
from collections.abc import Callable
from typing import Any, TypeVar

from torch import nn
from torch.utils.checkpoint import checkpoint

Module = TypeVar("Module", bound=nn.Module)


def _recomputed_forward(module: Any, /, *args: Any, **kwargs: Any) -> Any:
    # The keywords are packed, since `checkpoint` would take some of them for its own.
    return checkpoint(
        lambda args, kwargs: module.forward_without_checkpoint(*args, **kwargs),
        args,
        kwargs,
        use_reentrant=False,
    )


def checkpoint_module(module: Module) -> Module:
    """Makes `module` compute its activations again in backward, and returns it."""
    if not isinstance(module, nn.Module):
        raise TypeError(f"checkpoint_module takes an nn.Module, not {type(module).__name__}")
    if "forward_without_checkpoint" not in vars(module):
        vars(module).update(
            forward_without_checkpoint=module.forward,
            forward=types.MethodType(_recomputed_forward, module),
        )
    return module


def apply_xla_patch_to_nn_linear(
    module: Module, patched_function: Callable[..., Any] | None = None
) -> Module:
    """`nn.Linear` needs no repair here, but gets any `patched_function(linear, input)`."""
    for linear in module.modules():
        is_stock = getattr(linear.forward, "__func__", None) is nn.Linear.forward
        if patched_function is not None and is_stock:
            vars(linear)["forward"] = types.MethodType(patched_function, linear)
    return module
