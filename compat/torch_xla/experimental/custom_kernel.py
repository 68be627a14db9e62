"""`flash_attention`, on the device's own attention. There are no Pallas kernels."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def flash_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool = False,
    q_segment_ids: Tensor | None = None,
    kv_segment_ids: Tensor | None = None,
    sm_scale: float = 1.0,
    *,
    ab: Tensor | None = None,
    partition_spec: Any = None,
    mesh: Any = None,
) -> Tensor:
    """`softmax((q @ k.mT + ab) * sm_scale) @ v`, for tensors of [..., heads, length, width].

    Segment ids are [..., length]. A query sees only the keys of its segment, and gives zeros if
    there are none. `partition_spec` and `mesh` are not needed: XLA can partition this attention.
    """
    if q.dim() < 4 or not q.shape[:-2] == k.shape[:-2] == v.shape[:-2]:
        raise ValueError(
            "q, k and v must be [batch, heads, length, width] with the same batch and heads, "
            f"and are {list(q.shape)}, {list(k.shape)} and {list(v.shape)}"
        )
    mask = _same_segment(q, k, q_segment_ids, kv_segment_ids)
    # PyTorch takes either a mask or `is_causal`.
    if causal and (mask is not None or ab is not None):
        earlier = q.new_ones(q.shape[-2], k.shape[-2], dtype=torch.bool).tril()
        mask, causal = earlier if mask is None else mask & earlier, False
    if ab is not None:
        bias = (ab * sm_scale).to(q.dtype)
        mask = bias if mask is None else torch.where(mask, bias, -torch.inf)

    # Attention is fused only for one batch dimension.
    batch = q.shape[:-3]
    if mask is not None:
        mask = mask[(None,) * (q.dim() - mask.dim())]
        mask = mask.expand(*batch, -1, -1, -1).flatten(end_dim=-4)
    q, k, v = (tensor.flatten(end_dim=-4) for tensor in (q, k, v))
    result = F.scaled_dot_product_attention(q, k, v, mask, is_causal=causal, scale=sm_scale)
    return torch.unflatten(result, 0, batch)


def _same_segment(
    q: Tensor, k: Tensor, q_ids: Tensor | None, kv_ids: Tensor | None
) -> Tensor | None:
    if q_ids is None and kv_ids is None:
        return None
    if q_ids is None or kv_ids is None:
        raise ValueError("Give both q_segment_ids and kv_segment_ids, or neither")
    for name, ids, tensor in (("q_segment_ids", q_ids, q), ("kv_segment_ids", kv_ids, k)):
        expected = [*tensor.shape[:-3], tensor.shape[-2]]
        if list(ids.shape) != expected:
            raise ValueError(f"{name} must have the shape {expected}, not {list(ids.shape)}")
    return q_ids[..., None, :, None] == kv_ids[..., None, None, :]


_operators = torch.library.Library("xla", "FRAGMENT")
_operators.define("flash_attention(Tensor q, Tensor k, Tensor v, bool causal=False) -> Tensor")
_operators.impl("flash_attention", flash_attention, "CompositeImplicitAutograd")
