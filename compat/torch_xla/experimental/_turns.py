"""What the bodies of all loops have in common."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils.checkpoint import checkpoint


def as_turn(
    body: Callable[..., Any], partition_fn: Callable[..., Any] | None = None
) -> Callable[..., Any]:
    """`body` on copies of its arguments, which it may overwrite. Only a write makes a copy real."""

    def turn(*arguments: Any) -> Any:
        return body(*pytree.tree_map_only(torch.Tensor, torch.clone, arguments))

    if partition_fn is None:
        return turn
    # Slow to import, but whoever has a partitioner has done so.
    from functorch.compile import default_partition  # type: ignore[import-untyped]

    if partition_fn is default_partition:
        return turn
    # The other partitioners are there to keep fewer activations.
    return functools.partial(checkpoint, turn, use_reentrant=False)
