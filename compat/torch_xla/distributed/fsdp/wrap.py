"""Choosing the submodules that are sharded as units of their own.

A policy is asked twice about a module: with `recurse`, whether to look inside it, and without,
whether to wrap the `unwrapped_params` elements that its children have left over.
"""

from collections.abc import Callable, Collection
from typing import Any

from torch import nn

Classes = Collection[type[nn.Module]]


def always_wrap_policy(*args: Any, **kwargs: Any) -> bool:
    return True


def lambda_auto_wrap_policy(
    module: nn.Module, recurse: bool, unwrapped_params: int, lambda_fn: Callable[[nn.Module], bool]
) -> bool:
    return recurse or lambda_fn(module)


def transformer_auto_wrap_policy(
    module: nn.Module, recurse: bool, unwrapped_params: int, transformer_layer_cls: Classes
) -> bool:
    return recurse or isinstance(module, tuple(transformer_layer_cls))


def size_based_auto_wrap_policy(
    module: nn.Module,
    recurse: bool,
    unwrapped_params: int,
    min_num_params: int = 100_000_000,
    force_leaf_modules: Classes | None = None,
    exclude_wrap_modules: Classes | None = None,
) -> bool:
    """Never looks inside `force_leaf_modules`, and never wraps `exclude_wrap_modules`."""
    barred = force_leaf_modules if recurse else exclude_wrap_modules
    if barred is None:
        default = "FORCE_LEAF_MODULES" if recurse else "EXCLUDE_WRAP_MODULES"
        barred = getattr(size_based_auto_wrap_policy, default)
    return unwrapped_params >= min_num_params and not isinstance(module, tuple(barred))


vars(size_based_auto_wrap_policy).update(
    # Attention reads its projection's weight without calling it, and containers are never called.
    FORCE_LEAF_MODULES={nn.MultiheadAttention},
    EXCLUDE_WRAP_MODULES={nn.ModuleList, nn.ModuleDict},
)


def recursive_wrap(
    module: nn.Module,
    auto_wrap_policy: Callable[..., bool],
    wrapper_cls: Callable[..., nn.Module],
    ignored_modules: Collection[nn.Module],
    ignored_params: Collection[nn.Parameter],
    only_wrap_children: bool = False,
    **kwargs: Any,
) -> tuple[nn.Module, int]:
    """Wraps from the leaves up, as `wrapper_cls(submodule, **kwargs)`.

    Returns the module or its wrapper, and how many elements of parameters were wrapped.
    """
    skipped = {id(each) for each in (*ignored_modules, *ignored_params)}
    if isinstance(wrapper_cls, type):
        for name, inner in module.named_modules():
            if isinstance(inner, wrapper_cls) and id(inner) not in skipped:
                raise ValueError(
                    f"{name or 'The module'} is wrapped already. Wrap submodules either by hand "
                    "or with auto_wrap_policy."
                )

    def visit(current: nn.Module, may_wrap: bool) -> tuple[nn.Module, int]:
        size = sum(each.numel() for each in current.parameters() if id(each) not in skipped)
        if not auto_wrap_policy(module=current, recurse=True, unwrapped_params=size):
            return current, 0
        taken = 0
        for name, child in list(current.named_children()):
            if id(child) not in skipped:
                replacement, count = visit(child, may_wrap=True)
                setattr(current, name, replacement)
                taken += count
        left = size - taken
        if may_wrap and auto_wrap_policy(module=current, recurse=False, unwrapped_params=left):
            return wrapper_cls(current, **kwargs | getattr(current, "_wrap_overrides", {})), size
        return current, taken

    return visit(module, may_wrap=not only_wrap_children)
