"""Lets activation checkpointing compare counts without computing them."""

from collections.abc import Callable
from typing import Any

import torch

from torch_bellows._numbers import Count

Extractor = Callable[[torch.Tensor], dict[str, Any]]


class _ExpectedShape(tuple[Any, ...]):
    """A recomputed selection has a new count. That it equals the first is checked in the graph."""

    def __eq__(self, other: Any) -> bool:
        return len(self) == len(other) and all(map(_expect_equal, self, other))

    def __ne__(self, other: Any) -> bool:
        return not self == other


def _expect_equal(first: Any, second: Any) -> bool:
    is_equal = first == second
    return is_equal if isinstance(is_equal, bool) else bool(is_equal.node.expect_true("", 0))


def compare_lazily(checks: dict[str, Extractor]) -> None:
    stock = checks["default"]

    def extract(tensor: torch.Tensor) -> dict[str, Any]:
        metadata = stock(tensor)
        if Count in map(type, metadata["shape"]):
            metadata["shape"] = _ExpectedShape(metadata["shape"])
        return metadata

    checks["default"] = extract
