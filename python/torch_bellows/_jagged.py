"""Jagged tensors on the device.

PyTorch's subclass runs most operators on its values, and those need nothing from us. For work along
the ragged dimension it reads lengths on the host or pads every sequence to the total length. Here
those functions are written in dense differentiable operators. `_patches/jagged.py` calls them.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nested._internal import ops, sdpa
from torch.nested._internal.nested_tensor import (
    NestedTensor,
    nested_from_padded,
    nested_view_from_values_offsets_lengths,
)

# Each takes a function's arguments. It returns None to leave the call to PyTorch.
Handler = Callable[..., Any]
# The only functions whose first operand may be dense.
PRODUCTS = (torch.matmul, torch.bmm, Tensor.matmul, Tensor.bmm, Tensor.__matmul__)


def _like(x: NestedTensor, values: Tensor, ragged_dim: int) -> NestedTensor:
    """The sequences of `x`, with other values."""
    result: NestedTensor = nested_view_from_values_offsets_lengths(
        values, x.offsets(), x.lengths(), ragged_dim, x._maybe_min_seqlen, x._maybe_max_seqlen
    )
    return result


def _tokens(x: NestedTensor) -> Tensor:
    """The values of `x`, with the ragged dimension first."""
    return torch.movedim(x.values(), x._ragged_idx - 1, 0)


def _from_tokens(x: NestedTensor, tokens: Tensor) -> Tensor:
    return _like(x, tokens.movedim(0, x._ragged_idx - 1), x._ragged_idx)


def _per_row(vector: Tensor, rank: int) -> Tensor:
    return vector[(..., *[None] * (rank - 1))]


class _Segments:
    """Reduces tokens by sequence. Two spare sequences hold the tokens outside the offsets."""

    def __init__(self, x: NestedTensor) -> None:
        offsets, total = x.offsets(), x._values.shape[x._ragged_idx - 1]
        self.bounds = torch.cat([offsets.new_zeros(1), offsets, offsets.new_full((1,), total)])
        self.count = offsets.shape[0] + 1
        labels = torch.arange(self.count, device=x.device)[:, None].expand(-1, total)
        self.of_token = torch.ops.aten._padded_dense_to_jagged_forward(labels, [self.bounds], total)

    def sum(self, tokens: Tensor) -> Tensor:
        return tokens.new_zeros(self.count, *tokens.shape[1:]).index_add(0, self.of_token, tokens)

    def mean(self, tokens: Tensor) -> Tensor:
        return self.sum(tokens) / _per_row(self.bounds.diff(), tokens.dim())

    def maximum(self, tokens: Tensor) -> Tensor:
        lowest = tokens.new_full((self.count, *tokens.shape[1:]), -torch.inf)
        index = _per_row(self.of_token, tokens.dim()).expand_as(tokens)
        return lowest.scatter_reduce(0, index, tokens, "amax")

    def spread(self, per_sequence: Tensor) -> Tensor:
        return per_sequence.index_select(0, self.of_token)


def _longest(offsets: Tensor, total: int) -> int:
    """The length of the longest sequence, as a symbolic size."""
    longest = F.pad(offsets.diff(), (0, 1)).amax()
    return (torch.arange(total, device=offsets.device) < longest).nonzero().shape[0]


def _padded(x: NestedTensor, padding: float, length: int | None = None) -> Tensor:
    # PyTorch's gradient of padding holds only where the ragged dimension comes first.
    tokens = _tokens(x)
    length = _longest(x.offsets(), tokens.shape[0]) if length is None else length
    padded = _like(x, tokens, 1).to_padded_tensor(padding, [x.shape[0], length, *tokens.shape[1:]])
    return padded.movedim(1, x._ragged_idx)


def _unpadded(padded: Tensor, x: NestedTensor) -> Tensor:
    total = x._values.shape[x._ragged_idx - 1]
    result: Tensor = nested_from_padded(
        padded, x.offsets(), x._ragged_idx, x._maybe_min_seqlen, x._maybe_max_seqlen, total
    )
    return result


def _single_dim(x: NestedTensor, dim: Any) -> int:
    """The one dimension that `dim` names. 0, which no handler takes, stands for anything else."""
    if isinstance(dim, (tuple, list)) and len(dim) == 1:
        dim = dim[0]
    return dim % x.dim() if type(dim) is int and -x.dim() <= dim < x.dim() else 0


def _widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _total(
    name: str, x: NestedTensor, dim: Any = None, keepdim: bool = False, **options: Any
) -> Any:
    axis = _single_dim(x, dim)
    dtype = options.pop("dtype", None) or x.dtype
    if axis == 0 or options or not dtype.is_floating_point:
        return None
    if axis != x._ragged_idx:
        values = getattr(x.values(), name)(axis - 1, keepdim, dtype=dtype)
        return _like(x, values, x._ragged_idx - (axis < x._ragged_idx and not keepdim))
    if x.lengths() is not None:
        return None
    totals = getattr(_Segments(x), name)(_widened(_tokens(x).to(dtype)))[1:-1].to(dtype)
    return totals.unsqueeze(axis) if keepdim else totals


def _reduce_padded(name: str, x: NestedTensor, dim: Any = None, *args: Any, **options: Any) -> Any:
    if _single_dim(x, dim) != x._ragged_idx or x.lengths() is not None or "out" in options:
        return None
    if name.endswith(("max", "min")):
        padding = ops._get_padding_value(x.dtype, "min" if name.endswith("max") else "max")
    else:
        padding = name != "any"
    return getattr(_padded(x, padding), name)(dim, *args, **options)


def _softmax(
    name: str, x: NestedTensor, dim: Any = None, dtype: torch.dtype | None = None, **options: Any
) -> Any:
    axis = _single_dim(x, dim) if type(dim) is int else 0
    dtype = dtype or x.dtype
    if axis == 0 or options.keys() - {"_stacklevel"} or not dtype.is_floating_point:
        return None
    if axis != x._ragged_idx:
        return _like(x, getattr(x.values(), name)(axis - 1, dtype), x._ragged_idx)
    if x.lengths() is not None:
        return None
    segments, tokens = _Segments(x), _widened(_tokens(x).to(dtype))
    shifted = tokens - segments.spread(segments.maximum(tokens.detach()))
    weights = shifted.exp()
    sums = segments.spread(segments.sum(weights))
    return _from_tokens(
        x, (weights / sums if name == "softmax" else shifted - sums.log()).to(dtype)
    )


def _layer_norm(
    x: NestedTensor,
    normalized_shape: Any,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Any:
    is_plain = x._ragged_idx == 1 and x.lengths() is None and weight is None and bias is None
    if not is_plain or x.dim() < 3 or tuple(normalized_shape) != tuple(x.shape[1:]):
        return None
    segments, tokens = _Segments(x), _widened(x.values())

    def over_sequence(values: Tensor) -> Tensor:
        per_token = values.mean(tuple(range(1, values.dim())), keepdim=True)
        return segments.spread(segments.sum(per_token)) / lengths

    lengths = _per_row(segments.spread(segments.bounds.diff()), tokens.dim())
    centred = tokens - over_sequence(tokens)
    return _like(x, (centred / (over_sequence(centred.square()) + eps).sqrt()).to(x.dtype), 1)


def _split(name: str, x: NestedTensor, sizes: Any = None, dim: Any = 0, **options: Any) -> Any:
    """PyTorch's own gradient of a split by sizes crashes."""
    axis = _single_dim(x, dim) if type(dim) is int else 0
    if axis in (0, x._ragged_idx) or options:
        return None
    return tuple(_like(x, v, x._ragged_idx) for v in getattr(x.values(), name)(sizes, axis - 1))


def _matmul(a: Any, b: Any = None, **options: Any) -> Any:
    """Products with a matrix for each sequence, padded to the longest one only."""
    if options or not all(isinstance(x, Tensor) and x.dim() == 3 for x in (a, b)):
        return None
    if a.shape[0] != b.shape[0] or a.shape[2] != b.shape[1]:
        return None
    if any(x.is_nested and x.lengths() is not None for x in (a, b)):
        return None
    if not b.is_nested:
        return _unpadded(_padded(a, 0).bmm(b), a)
    if not a.is_nested:
        return _unpadded(a.bmm(_padded(b, 0)), b)
    if a._ragged_idx != 2:
        return None
    left = _padded(a, 0)
    return left.bmm(_padded(b, 0, left.shape[2]))


def _without_holes(x: NestedTensor) -> tuple[Tensor, Tensor, Tensor | None]:
    """The tokens in the sequences of `x`, their offsets and, if it has holes, where they were."""
    tokens, lengths = _tokens(x), x.lengths()
    if lengths is None:
        return tokens, x.offsets(), None
    starts = x.offsets()[:-1]
    fit = (starts >= 0) & (lengths >= 0) & (lengths <= tokens.shape[0] - starts)
    lengths = lengths * fit
    offsets = F.pad(lengths.cumsum(0), (1, 0))
    shifts = (starts - offsets[:-1]).repeat_interleave(lengths, dim=0)
    positions = torch.arange(shifts.shape[0], device=x.device) + shifts
    # A sequence that does not fit spoils the offsets, which their users check.
    return tokens.index_select(0, positions), torch.where(fit.all(), offsets, -1), positions


def _attend_padded(
    operands: list[Tensor], offsets: list[Tensor], dropout: float, causal: bool, scale: float | None
) -> Tensor:
    """For float64, which the primitive does not take."""
    lengths = [_longest(bounds, x.shape[0]) for x, bounds in zip(operands, offsets, strict=False)]
    query, key, value = (
        nested_view_from_values_offsets_lengths(x, offsets[side], None)
        for x, side in zip(operands, (0, 1, 1), strict=True)
    )
    rows, columns = (torch.arange(length, device=query.device) for length in lengths)
    visible = columns < offsets[1].diff()[:, None, None, None]
    result = F.scaled_dot_product_attention(
        _padded(query, 0, lengths[0]).transpose(1, 2),
        _padded(key, 0, lengths[1]).transpose(1, 2),
        _padded(value, 0, lengths[1]).transpose(1, 2),
        attn_mask=visible & (columns <= rows[:, None]) if causal else visible,
        dropout_p=dropout,
        scale=scale,
    )
    return _unpadded(result.transpose(1, 2), query).values()


def _with_heads(tokens: Tensor, heads: int, grouped: bool) -> Tensor:
    own = tokens.shape[1]
    if own == heads:
        return tokens
    if own != 1 and not (grouped and heads % own == 0):
        raise RuntimeError(f"attention: cannot match {own} heads to {heads} heads")
    return tokens.unsqueeze(2).expand(-1, -1, heads // own, -1).flatten(1, 2)


def _check_attention(query: NestedTensor, key: NestedTensor, value: NestedTensor) -> None:
    shapes = f"got {tuple(query.shape)}, {tuple(key.shape)} and {tuple(value.shape)}"
    rank = query.dim()
    if rank > 4 or not rank == key.dim() == value.dim() or query._ragged_idx != rank - 2:
        raise RuntimeError(f"attention: expected [batch, heads, ragged, depth], {shapes}")
    if not query.is_floating_point():
        raise RuntimeError(f"attention: expected floating-point operands, got {query.dtype}")
    if not query.shape[0] == key.shape[0] == value.shape[0] or query.shape[-1] != key.shape[-1]:
        raise RuntimeError(f"attention: batch sizes or depths differ, {shapes}")


def _attention(
    query: NestedTensor,
    key: NestedTensor,
    value: NestedTensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    cast: Any = sdpa._autocast(query, key, value, attn_mask)
    query, key, value, attn_mask = cast
    sdpa._validate_sdpa_input(query, key, value, attn_mask)
    if query._ragged_idx == 1 and query.dim() > 3:
        return None
    _check_attention(query, key, value)
    if not 0 <= dropout_p <= 1:
        raise RuntimeError(f"dropout probability has to be between 0 and 1, but got {dropout_p}")

    q, query_offsets, positions = _without_holes(query)
    k, key_offsets, _ = _without_holes(key)
    v, value_offsets, _ = _without_holes(value)
    if key.shape[-2] != value.shape[-2]:
        agree = (key_offsets == value_offsets).all()
        message = "attention: keys and values have different lengths"
        torch._check(k.shape[0] == v.shape[0], lambda: message)
        torch._assert_async(agree, message)
    operands = [x if x.dim() == 3 else x.unsqueeze(1) for x in (q, k, v)]
    heads = max(x.shape[1] for x in operands)
    operands = [_with_heads(x, heads, enable_gqa) for x in operands]
    offsets = [query_offsets, key_offsets]
    if query.dtype == torch.float64:
        result = _attend_padded(operands, offsets, dropout_p, is_causal, scale)
    else:
        batch = (x.unsqueeze(0) for x in operands)
        result = torch.ops.aten._efficient_attention_forward(
            *batch, None, *offsets, None, None, dropout_p, int(is_causal), scale=scale
        )[0].squeeze(0)

    if query.dim() == 3:
        result = result.squeeze(1)
    if positions is not None:
        total = query._values.shape[query._ragged_idx - 1]
        result = result.new_zeros(total, *result.shape[1:]).index_copy(0, positions, result)
    return _from_tokens(query, result)


def _is_contiguous(x: NestedTensor, **options: Any) -> Any:
    return x.lengths() is None and x._values.is_contiguous(**options)


def handlers_by_function() -> dict[Callable[..., Any], Handler]:
    handlers: dict[Callable[..., Any], Handler] = {
        F.scaled_dot_product_attention: _attention,
        F.layer_norm: _layer_norm,
        Tensor.is_contiguous: _is_contiguous,
    }
    families: list[tuple[Handler, tuple[str, ...]]] = [
        (_total, ("sum", "mean")),
        (_reduce_padded, ("amax", "amin", "max", "min", "argmax", "argmin", "prod", "any", "all")),
        (_softmax, ("softmax", "log_softmax")),
        (_split, ("split", "split_with_sizes")),
    ]
    for handler, names in families:
        for name in names:
            for owner in (torch, Tensor, F):
                if hasattr(owner, name):
                    handlers[getattr(owner, name)] = functools.partial(handler, name)
    for product in PRODUCTS:
        handlers[product] = _matmul
    return handlers
