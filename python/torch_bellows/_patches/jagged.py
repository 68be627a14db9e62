"""Hands jagged tensors on the device to `_jagged.py`. Those on other devices go on as before."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from torch_bellows import _jagged
from torch_bellows._naming import device_name

IS_CONTIGUOUS = torch.ops.aten.sym_is_contiguous.default


def take_over_functions(stock: Callable[..., Any]) -> Callable[..., Any]:
    device_type, handlers = device_name(), _jagged.handlers_by_function()

    @functools.wraps(stock)
    def jagged_torch_function(func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        handler = handlers.get(func)
        first: Any = args[0] if args else kwargs.get("query")
        is_ours = handler and isinstance(first, torch.Tensor) and first.device.type == device_type
        if handler and is_ours and (first.is_nested or func in _jagged.PRODUCTS):
            result = handler(*args, **kwargs)
            if result is not None:
                return result
        return stock(func, *args, **kwargs)

    return jagged_torch_function


def answer_contiguity(operators: dict[Any, Callable[..., Any]]) -> None:
    """PyTorch's callers copy when in doubt, so under a count they get what `contiguous` decides."""
    device_type, stock = device_name(), operators[IS_CONTIGUOUS]

    def is_surely_contiguous(x: Any, memory_format: Any = torch.contiguous_format) -> Any:
        values = x._values
        is_counted = values.device.type == device_type and isinstance(values.numel(), torch.SymInt)
        if not is_counted or x.lengths() is not None or memory_format == torch.preserve_format:
            return stock(x, memory_format)
        return values.contiguous(memory_format=memory_format) is values

    operators[IS_CONTIGUOUS] = is_surely_contiguous
