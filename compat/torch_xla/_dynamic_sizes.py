"""PyTorch/XLA's conventions for data-dependent sizes, which `XLA_EXPERIMENTAL` asks for."""

import warnings
from typing import Any

import torch

from torch_bellows import _C
from torch_bellows._numbers import Count

# The kernels last as long as this object.
_library = torch.library.Library("aten", "IMPL")


def as_bound(count: Count) -> str:
    bound = _C.upper_bound(count)
    return str(int(count)) if bound is None else f"<={bound}"


def formatted(count: Count, spec: str) -> str:
    return format(int(count), spec) if spec else as_bound(count)


def _plain_ones(tensor: torch.Tensor) -> list[int]:
    return [dim for dim, size in enumerate(tensor.shape) if isinstance(size, int) and size == 1]


def squeeze_plain_ones(operator: Any) -> None:
    """Replaces `squeeze()` or `squeeze_()` by its form that names the dimensions."""

    def kernel(tensor: torch.Tensor) -> Any:
        return operator.overloadpacket.dims(tensor, _plain_ones(tensor))

    # Above autograd, whose formula for squeeze() would ask for the sizes. Inference mode skips
    # that level, so the device's own kernel is replaced too.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for key in ("AutogradPrivateUse1", "PrivateUse1"):
            _library.impl(operator, kernel, key)
