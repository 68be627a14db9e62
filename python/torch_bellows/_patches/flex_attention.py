"""Runs `flex_attention` as ordinary operators, which the device fuses and autograd follows."""

import sys
from collections.abc import Callable
from typing import Any

import torch

from torch_bellows._naming import device_name
from torch_bellows._patches.compiling import replaces_inductor

Tensor = torch.Tensor


def accept_device(stock: Callable[[Tensor, Tensor, Tensor], None]) -> Any:
    name = device_name()

    def validate(query: Tensor, key: Tensor, value: Tensor) -> None:
        if query.device.type != name:
            stock(query, key, value)
        elif not torch.compiler.is_compiling():
            # The warning says to use `torch.compile`, which the script may well have done.
            sys.modules[stock.__module__]._WARNINGS_SHOWN.add("flex_attention_performance")

    return validate


def register_kernels(operator: Any) -> None:
    for key in (torch.DispatchKey.AutogradPrivateUse1, torch.DispatchKey.PrivateUse1):
        operator.py_impl(key)(_attend)


def _attend(
    query: Tensor, key: Tensor, value: Tensor, score_mod: Any, block_mask: Any, *rest: Any
) -> Any:
    from torch._higher_order_ops.flex_attention import sdpa_dense

    name = device_name()
    if torch.is_autocast_enabled(name):
        dtype = torch.get_autocast_dtype(name)
        query, key, value = (
            x if x.dtype == torch.float64 else x.to(dtype) for x in (query, key, value)
        )
    if replaces_inductor.get():
        block_mask = (*block_mask[:-1], _mask_of_blocks(block_mask))
    with torch.autocast(name, enabled=False):
        return sdpa_dense(query, key, value, score_mod, block_mask, *rest)


def _mask_of_blocks(block_mask: tuple[Any, ...]) -> Callable[..., Tensor]:
    """Inductor visits only the listed blocks, and asks `mask_mod` only in those that are not full.

    Eager asks `mask_mod` alone. The two differ for a mask from `BlockMask.from_kv_blocks`.
    """
    _, length, counts, columns, full_counts, full_columns, *_, height, width, mask_mod = block_mask
    blocks = (length + width - 1) // width
    partial = _listed(counts, columns, blocks)
    full = None if full_counts is None else _listed(full_counts, full_columns, blocks)

    def mask(batch: Tensor, head: Tensor, row: Tensor, column: Tensor, *captured: Any) -> Tensor:
        place = (batch % partial.size(0), head % partial.size(1), row // height, column // width)
        is_kept: Tensor = partial[place] & mask_mod(batch, head, row, column, *captured)
        return is_kept if full is None else is_kept | full[place]

    return mask


def _listed(counts: Tensor, columns: Tensor, blocks: int) -> Tensor:
    """For each row of blocks, which of them are among its first `counts` of `columns`."""
    is_valid = torch.arange(columns.size(-1), device=columns.device) < counts[..., None]
    is_named = columns[..., None] == torch.arange(blocks, device=columns.device)
    return (is_named & is_valid[..., None]).any(-2)
