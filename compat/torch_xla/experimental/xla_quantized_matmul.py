"""`torch.ops.xla.quantized_matmul`: a product with a weight that is stored in int8."""

import torch
import torch.nn.functional as F
from torch import Tensor

_PER_CHANNEL = -1
_LARGEST_INT8 = 127


def quantized_matmul(
    x: Tensor,
    w: Tensor,
    scaler: Tensor,
    zero_point: Tensor | None = None,
    block_size: int = _PER_CHANNEL,
    int4_weight: bool = False,
    quantize_activation: bool = False,
) -> Tensor:
    """The weight's value is `w * scaler - zero_point`. Weights of 4 bits stay in their int8.

    `w` is [outputs, inputs], with a scale for each output. With a `block_size` it is
    [blocks, block_size, outputs], with a scale for each block and output.
    """
    _check_weight(x.shape[-1], block_size, w, scaler, zero_point)
    if block_size != _PER_CHANNEL:
        if quantize_activation:
            raise ValueError("quantize_activation does not go with a block_size")
        blocks = x.unflatten(-1, (-1, block_size))
        result = (torch.einsum("...bi,bio->...bo", blocks, w.to(x.dtype)) * scaler).sum(-2)
        return result if zero_point is None else result - blocks.sum(-1) @ zero_point

    if quantize_activation:
        step = x.abs().amax(-1, keepdim=True) / _LARGEST_INT8
        x = torch.where(step == 0, 0, x / step).round().clamp(max=_LARGEST_INT8)
        sums = torch._int_mm(x.reshape(-1, x.shape[-1]).to(torch.int8), w.T)
        result = sums.view(*x.shape[:-1], w.shape[0]) * scaler
    else:
        result = F.linear(x, w.to(x.dtype)) * scaler
    if zero_point is not None:
        result = result - x.sum(-1, keepdim=True) * zero_point
    return result * step if quantize_activation else result


def _shapes(inputs: int, outputs: int, block_size: int) -> tuple[list[int], list[int]]:
    """Of the weight, and of its scales."""
    if block_size == _PER_CHANNEL:
        return [outputs, inputs], [outputs]
    if block_size < 1 or inputs % block_size:
        raise ValueError(f"block_size must be -1 or divide the {inputs} inputs, not {block_size}")
    blocks = inputs // block_size
    return [blocks, block_size, outputs], [blocks, outputs]


def _check_weight(
    inputs: int, block_size: int, w: Tensor, scaler: Tensor, zero_point: Tensor | None
) -> None:
    if w.dtype != torch.int8:
        raise TypeError(f"The weight must be torch.int8, not {w.dtype}")
    weights, scales = _shapes(inputs, scaler.shape[-1], block_size)
    parts = (("weight", w, weights), ("scaler", scaler, scales), ("zero point", zero_point, scales))
    for name, tensor, shape in parts:
        if tensor is not None and list(tensor.shape) != shape:
            raise ValueError(f"The {name} must have the shape {shape}, not {list(tensor.shape)}")


_operators = torch.library.Library("xla", "FRAGMENT")
_operators.define(
    "quantized_matmul(Tensor x, Tensor w, Tensor scale, Tensor? zero_point=None, "
    "int block_size=-1, bool int4_weight=False, bool quantize_activation=False) -> Tensor"
)
_operators.impl("quantized_matmul", quantized_matmul, "CompositeImplicitAutograd")


class XlaQuantizedLinear(torch.nn.Module):
    weight: Tensor
    weight_scaler: Tensor
    zero_point: Tensor | None

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        is_symmetric: bool = False,
        block_size: int = _PER_CHANNEL,
        int4_weight: bool = False,
        quantize_activation: bool = False,
    ) -> None:
        super().__init__()
        self.input_dim, self.output_dim, self.is_symmetric = input_dim, output_dim, is_symmetric
        self.block_size, self.int4_weight = block_size, int4_weight
        self.quantize_activation = quantize_activation
        weights, scales = _shapes(input_dim, output_dim, block_size)
        self.register_buffer("weight", torch.zeros(weights, dtype=torch.int8))
        self.register_buffer("weight_scaler", torch.zeros(scales))
        self.register_buffer("zero_point", None if is_symmetric else torch.zeros(scales))

    def load_quantized_weight(
        self, weight: Tensor, weight_scaler: Tensor, zero_point: Tensor | None = None
    ) -> None:
        _check_weight(self.input_dim, self.block_size, weight, weight_scaler, zero_point)
        self.weight, self.weight_scaler, self.zero_point = weight, weight_scaler, zero_point

    def forward(self, x: Tensor) -> Tensor:
        options = self.block_size, self.int4_weight, self.quantize_activation
        return quantized_matmul(x, self.weight, self.weight_scaler, self.zero_point, *options)
