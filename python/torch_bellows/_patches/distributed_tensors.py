"""Gives `DTensor` the values of counts. Its local tensors keep their symbols."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from torch_bellows._numbers import Count, LazyNumber, plain

Function = Callable[..., Any]


def with_plain_sizes(stock: Function) -> Any:
    @functools.wraps(stock)
    def new(cls: type, shape: Any, stride: Any, dtype: Any) -> Any:
        if Count in map(type, (*(shape or ()), *(stride or ()))):
            shape, stride = torch.Size(map(plain, shape)), tuple(map(plain, stride))
        return stock(cls, shape, stride, dtype)

    return staticmethod(new)


def with_plain_arguments(stock: Function) -> Function:
    @functools.wraps(stock)
    def unwrap_to_op_info(self: Any, op_call: Any, args: Any, kwargs: Any) -> Any:
        return stock(self, op_call, *tree_map_only(LazyNumber, plain, (args, kwargs)))

    return unwrap_to_op_info
