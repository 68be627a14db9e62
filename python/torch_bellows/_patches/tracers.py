"""Gives plain sizes to the selections that reach PyTorch's tracers."""

import functools
from collections.abc import Callable
from typing import Any

from torch_bellows import _C


def with_plain_sizes(stock: Callable[..., Any]) -> Any:
    wrapper = _C.with_plain_sizes(stock)
    is_method = "." in stock.__qualname__
    return functools.partialmethod(wrapper) if is_method else wrapper
