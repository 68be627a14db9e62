"""Loops whose end may depend on tensors. The host runs them, so they have gradients."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import torch_bellows
from torch_xla.experimental import _turns


def fori_loop(
    lower: int | Tensor, upper: int | Tensor, body_fun: Callable[..., Any], *input_value: Tensor
) -> list[Tensor]:
    """Runs `values = body_fun(*values)` `upper - lower` times.

    Returns the counter, which has run down to 0, and then the values.
    """
    counter = upper - lower
    turns = operator.index(counter)
    if turns < 0:
        raise ValueError(f"upper must not be below lower, and upper - lower is {turns}")
    turn, values = _turns.as_turn(body_fun), list(input_value)
    for _ in range(turns):
        values = _next_values(turn(*values), len(values))
    return [torch.zeros_like(torch.as_tensor(counter), device=torch_bellows.device()), *values]


def while_loop(
    cond_fn: Callable[..., Any],
    body_fn: Callable[..., Any],
    carried_inputs: Sequence[Tensor],
    additional_inputs: Sequence[Tensor] | None = None,
) -> list[Tensor]:
    """Runs `values = body_fn(*values, *additional_inputs)` while `cond_fn` of the same holds."""
    turn, values = _turns.as_turn(body_fn), list(carried_inputs)
    others = additional_inputs or ()
    while True:
        goes_on = cond_fn(*values, *others)
        # With the condition alone, the rest would pile up into another graph for each count.
        torch_bellows.sync()
        if not goes_on:
            return values
        values = _next_values(turn(*values, *others), len(values))


def _next_values(result: Any, count: int) -> list[Tensor]:
    values = list(result) if isinstance(result, tuple | list) else [result]
    if len(values) != count:
        raise ValueError(f"The loop carries {count} values, but its body returned {len(values)}")
    return values
