"""A loop over the first dimension, with a value that is carried from turn to turn."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree as pytree

from torch_xla.experimental import _turns


def scan(
    fn: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any,
    partition_fn: Callable[..., Any] | None = None,
    is_fn_pure: bool = False,
) -> tuple[Any, Any]:
    """Runs `carry, y = fn(carry, x)` for each row of `xs`. Gives the carry and the stacked `y`s.

    All of these may be nested. `fn` is recorded in each turn, pure or not, and the turns share
    their kernels. With a `partition_fn` other than the default, backward runs each turn again.
    """
    if not callable(fn):
        raise ValueError(f"`fn` must be callable, and {fn!r} is not")
    turn = _turns.as_turn(fn, partition_fn)
    carry, outputs = init, []
    for row in _rows(xs):
        result = turn(carry, row)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise ValueError("`fn` must return a pair: the next carry, and this turn's output")
        carry, output = result
        outputs.append(output)
    return carry, pytree.tree_map(_stacked, *outputs)


def _rows(xs: Any) -> list[Any]:
    leaves, structure = pytree.tree_flatten(xs)
    if not leaves:
        raise ValueError(f"`xs` has no tensor to scan over: it is {xs!r}")
    if not all(isinstance(leaf, torch.Tensor) and leaf.dim() > 0 for leaf in leaves):
        raise ValueError("Each leaf of `xs` must be a tensor with at least one dimension")
    lengths = [len(leaf) for leaf in leaves]
    if len(set(lengths)) > 1 or lengths[0] == 0:
        raise ValueError(
            f"The leaves of `xs` must have the same leading dimension, above 0, and have {lengths}"
        )
    columns = [leaf.unbind() for leaf in leaves]
    return [pytree.tree_unflatten(row, structure) for row in zip(*columns, strict=True)]


def _stacked(*values: Any) -> torch.Tensor | None:
    return None if values[0] is None else torch.stack(values)
