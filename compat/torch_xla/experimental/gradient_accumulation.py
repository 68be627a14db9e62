"""One step's gradients from several small batches."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from torch_xla.experimental.scan import scan


def gradient_accumulation(
    train_step: Callable[..., Any],
    iterable_tensors: Sequence[Tensor],
    model: torch.nn.Module,
    *carried_tensors: Tensor,
) -> Any:
    """Adds the gradients of the mean of `train_step(*row, *carried_tensors)` over the rows.

    With carried tensors, `train_step` returns their next values after its loss, and so does this.
    """

    def accumulate(carried: Sequence[Tensor], row: Sequence[Tensor]) -> tuple[Any, Tensor]:
        result = train_step(*row, *carried)
        loss, *carried = result if carried else [result]
        share = loss / len(iterable_tensors[0])
        share.backward()
        return [tensor.detach() for tensor in carried], share.detach()

    carried, shares = scan(accumulate, carried_tensors, tuple(iterable_tensors))
    return (shares.sum(), *carried) if carried else shares.sum()
