"""Broadcasts shapes that hold counts."""

from collections.abc import Callable

import torch
from torch.jit._builtins import _register_builtin

from torch_bellows._naming import device_name
from torch_bellows._numbers import Count

InferSize = Callable[[torch.Size, torch.Size], torch.Size]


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
