"""Lets PyTorch's transformer modules give the CPU's results in eval mode, with no mask read.

An encoder asks whether all padding is at the ends. If so, it runs its layers on a nested tensor and
pads the result with zeros. On the device, the layers run on the padded batch, and that question and
those zeros are part of the graph.
"""

import functools
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from torch_bellows import _C
from torch_bellows._naming import device_name

Function = Callable[..., Any]


def _scriptable(replacement: Any, stock: Any) -> Function:
    """TorchScript compiles the source of `stock`, but finds its names in the replacement's module.

    So the replacement moves to that of `stock`. It may use only its closure, and `torch`.
    """
    moved = types.FunctionType(
        replacement.__code__, stock.__globals__, None, stock.__defaults__, replacement.__closure__
    )
    return functools.update_wrapper(moved, stock)


def _is_ours(tensor: object) -> bool:
    """A tracer's tensors are not, since its graph must be the one that the CPU would give."""
    is_plain = type(tensor) in (Tensor, nn.Parameter) and not torch.jit.is_tracing()
    return is_plain and isinstance(tensor, Tensor) and tensor.device.type == device_name()


def _would_read_padding(encoder: Any, source: Any, padding: Any) -> bool:
    """False also for a bad mask, about which the stock code has an error to raise."""
    return bool(
        _is_ours(source)
        and _is_ours(padding)
        and getattr(encoder, "use_nested_tensor", False)
        and not encoder.layers[0].training
        and torch.backends.mha.get_fastpath_enabled()
        and not source.is_nested
        and source.dim() == 3
        and padding.shape == source.shape[:2]
        and (padding.dtype == torch.bool or padding.is_floating_point())
    )


def _needs_general_code(*tensors: Tensor) -> bool:
    needs_gradient = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
    return needs_gradient or torch.overrides.has_torch_function(tensors)


def _weights(layer: Any) -> list[Tensor]:
    """Those that the fast path reads. An adapter's own are not among them."""
    attention = layer.self_attn
    parts = (attention.out_proj, layer.norm1, layer.norm2, layer.linear1, layer.linear2)
    weights = [tensor for part in parts for tensor in (part.weight, part.bias)]
    return [attention.in_proj_weight, attention.in_proj_bias, *weights]


def _is_stock(layer: Any) -> bool:
    """Whether only PyTorch's own fast path would see the nested tensor."""
    return (
        getattr(layer.forward, "__func__", None) is nn.TransformerEncoderLayer.forward
        and not layer.training
        and layer.activation_relu_or_gelu != 0
        and not any(part._forward_hooks or part._forward_pre_hooks for part in layer.modules())
        and not _needs_general_code(*_weights(layer))
    )


def _encode(
    stock: Function, encoder: Any, source: Any, mask: Any, padding: Any, is_causal: Any
) -> Any:
    if not _would_read_padding(encoder, source, padding):
        return stock(encoder, source, mask, padding, is_causal)
    layers = types.SimpleNamespace(layers=encoder.layers, norm=None, use_nested_tensor=False)
    if mask is not None or _needs_general_code(source, *_weights(encoder.layers[0])):
        output = stock(layers, source, mask, padding, is_causal)
    elif all(map(_is_stock, encoder.layers)):
        padding = padding.bool()
        lengths = padding.logical_not().sum(1, keepdim=True)
        at_ends = torch.arange(padding.shape[1], device=padding.device) >= lengths
        if getattr(encoder, "mask_check", True):
            dropped = padding & (padding == at_ends).all()
        else:
            dropped = padding = at_ends
        # A NaN among the dropped tokens would survive its weight of 0.
        kept = source.masked_fill(dropped.unsqueeze(2), 0)
        output = stock(layers, kept, None, padding, is_causal).masked_fill(dropped.unsqueeze(2), 0)
    else:
        return stock(encoder, source, mask, padding, is_causal)
    return output if encoder.norm is None else encoder.norm(output)


def stay_padded(stock: Function) -> Function:
    encode = functools.partial(_encode, stock)

    def forward(self: Any, src: Any, mask: Any, src_key_padding_mask: Any, is_causal: Any) -> Any:
        run = stock if torch.compiler.is_compiling() else encode
        return run(self, src, mask, src_key_padding_mask, is_causal)

    return _scriptable(forward, stock)


class _TorchForFastPath:
    """`torch`, as it answers code that runs under the CPU's autocast.

    A device that is named `xla` follows PyTorch/XLA, whose autocast never meets the fast path.
    """

    def is_autocast_enabled(self) -> bool:
        return device_name() == "xla" and torch.is_autocast_enabled("xla")

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)


def _with_fast_path_rules(stock: Any) -> Function:
    """A copy of `stock` that asks `_TorchForFastPath` whether autocast is on."""
    return types.FunctionType(stock.__code__, {**stock.__globals__, "torch": _TorchForFastPath()})


def keep_fast_path(stock: Any) -> Function:
    """Only an accelerator's autocast turns the fast path off, and the other gives wider results."""
    as_on_cpu, is_ours = _with_fast_path_rules(stock), _is_ours

    def forward(
        self: Any, src: Any, src_mask: Any, src_key_padding_mask: Any, is_causal: Any
    ) -> Any:
        is_stock = self.training or torch.compiler.is_compiling() or not is_ours(src)
        run = stock if is_stock or src.is_nested else as_on_cpu
        return run(self, src, src_mask, src_key_padding_mask, is_causal)

    return _scriptable(forward, stock)


def ask_the_devices_autocast(stock: Any) -> Function:
    """For `nn.MultiheadAttention`, which in PyTorch 2.11 asks only about CUDA's."""
    asking, is_ours = _with_fast_path_rules(stock), _is_ours

    def forward(
        self: Any,
        query: Any,
        key: Any,
        value: Any,
        key_padding_mask: Any,
        need_weights: Any,
        attn_mask: Any,
        average_attn_weights: Any,
        is_causal: Any,
    ) -> Any:
        is_stock = self.training or torch.compiler.is_compiling() or not is_ours(query)
        options = (key_padding_mask, need_weights, attn_mask, average_attn_weights, is_causal)
        return (stock if is_stock else asking)(self, query, key, value, *options)

    return _scriptable(forward, stock)


def apply_mask_unread(stock: Function) -> Function:
    """A causal mask gives the same results whether or not it is known to be one.

    Knowing it halves the work of attention and its gradient, so training still reads the mask,
    unless it is being captured.
    """
    is_ours, is_tracing = _is_ours, _C.is_tracing

    def detect_is_causal_mask(mask: Any, is_causal: Any, size: Any) -> Any:
        if torch.compiler.is_compiling() or not is_ours(mask):
            return stock(mask, is_causal, size)
        if torch.is_grad_enabled() and not is_tracing():
            return stock(mask, is_causal, size)
        return is_causal is True

    return _scriptable(detect_is_causal_mask, stock)
