"""Fused attention of `DTensor`s. Each rank attends within its own rows of the batch, and heads."""

import sys
from typing import Any

import torch

_FORWARD = torch.ops.aten._scaled_dot_product_fused_attention_overrideable.default
_BACKWARD = torch.ops.aten._scaled_dot_product_fused_attention_overrideable_backward.default


def add_handlers(handlers: dict[Any, Any]) -> None:
    handlers.update({_FORWARD: _forward, _BACKWARD: _backward})


class _Split:
    """The query's own, but for any split of positions or features."""

    def __init__(self, query: Any, *others: Any) -> None:
        self._library = library = sys.modules["torch.distributed.tensor"]
        if not all(isinstance(each, library.DTensor) for each in (query, *others)):
            raise RuntimeError("Attention takes DTensors for all of query, key and value, or none")
        self._mesh = query.device_mesh
        self._dims = [
            each.dim if type(each) is library.Shard and each.dim < 2 else None
            for each in query.placements
        ]

    def _placements(self, missing_dims: int = 0) -> list[Any]:
        return [
            self._library.Replicate()
            if dim is None or dim < missing_dims
            else self._library.Shard(dim - missing_dims)
            for dim in self._dims
        ]

    def local(self, operand: Any, missing_dims: int = 0) -> Any:
        if not isinstance(operand, self._library.DTensor):
            return operand
        return operand.detach().redistribute(placements=self._placements(missing_dims)).to_local()

    def local_mask(self, mask: Any) -> Any:
        """It has the last dimensions of the scores. A plain one is the same on all ranks."""
        if mask is None:
            return None
        if not isinstance(mask, self._library.DTensor):
            mask = self._library.DTensor.from_local(mask, self._mesh)
        return self.local(mask, 4 - mask.dim())

    def whole(self, local: Any, like: Any) -> Any:
        if local is None:
            return None
        shape = torch.Size((*like.shape[:2], *local.shape[2:]))
        # The dimensions keep their order in memory.
        order = sorted(range(local.dim()), key=local.stride, reverse=True)
        stride = torch.empty_permuted(shape, order, device="meta").stride()
        return self._library.DTensor.from_local(
            local, self._mesh, self._placements(), shape=shape, stride=stride
        )


def _forward(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    split, operands, mask = _Split(*args[:3]), args[:3], args[3:4]
    output, *rest = operator(
        *map(split.local, operands), *map(split.local_mask, mask), *args[4:], **kwargs
    )
    return split.whole(output, args[0]), *rest


def _backward(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    split = _Split(*args[1:4])
    local = *map(split.local, args[:4]), split.local_mask(args[4]), *map(split.local, args[5:])
    return tuple(split.whole(gradient, args[1]) for gradient in operator(*local, **kwargs))
