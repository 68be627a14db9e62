"""Broadcasts and checks shapes that hold counts."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.jit._builtins import _register_builtin

from torch_bellows import _C
from torch_bellows._naming import device_name
from torch_bellows._numbers import Condition, Count

InferSize = Callable[[torch.Size, torch.Size], torch.Size]
VerifySize = Callable[[Any], None]


def infer_size_of_counts(stock: InferSize) -> InferSize:
    def infer_size(a: torch.Size, b: torch.Size) -> torch.Size:
        if not any(isinstance(size, Count) for size in (*a, *b)):
            return stock(a, b)
        # The device broadcasts without computing a count, where `torch.broadcast_shapes` would.
        scalar = torch.empty((), device=device_name())
        broadcast: torch.Tensor = torch.broadcast_tensors(scalar.expand(a), scalar.expand(b))[0]
        return broadcast.shape

    # TorchScript knows the stock function by its identity, and could not compile this one.
    _register_builtin(infer_size, "aten::_infer_size")
    return infer_size


def verify_batch_size_lazily(stock: VerifySize) -> VerifySize:
    def verify_batch_size(size: Any) -> None:
        if Count not in map(type, size):
            return stock(size)
        is_enough = math.prod(size[2:], start=size[0]) != 1
        if isinstance(is_enough, Condition):
            _C.expect_valid(is_enough, "Expected more than 1 value per channel when training")
        elif not is_enough:
            stock(size)

    # TorchScript compiles the stock function in its place.
    verify_batch_size.__prepare_scriptable__ = lambda: stock  # type: ignore[attr-defined]
    return verify_batch_size
