"""Raises late errors before an optimizer changes its state, and ends the device's step after."""

import functools
import types
from collections.abc import Callable
from typing import Any

import torch

from torch_bellows import _C

# Any other argument of an optimizer's step may have a type or attributes that the optimizer needs.
_PLAIN_FUNCTIONS = (types.FunctionType, types.MethodType, functools.partial)


def settle_checks(_: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if torch.compiler.is_compiling():
        return None
    _C.settle_checks()
    if len(args) > 1 and isinstance(args[1], _PLAIN_FUNCTIONS):
        return (args[0], _then_settle(args[1]), *args[2:]), kwargs
    if isinstance(kwargs.get("closure"), _PLAIN_FUNCTIONS):
        return args, {**kwargs, "closure": _then_settle(kwargs["closure"])}
    return None


def _then_settle(closure: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(closure)
    def run(*args: Any, **kwargs: Any) -> Any:
        loss = closure(*args, **kwargs)
        _C.settle_checks()
        return loss

    return run


def settle_before_scaler(stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def method(*args: Any, **kwargs: Any) -> Any:
        _C.settle_checks()
        return stock(*args, **kwargs)

    return method


def end_step(*_: Any) -> None:
    if not torch.compiler.is_compiling():
        _C.sync("optimizer.step() ended the step")
