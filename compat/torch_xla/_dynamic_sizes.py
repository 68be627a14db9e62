"""PyTorch/XLA's conventions for data-dependent sizes, which `XLA_EXPERIMENTAL` asks for."""

import functools
import math
import warnings
from collections.abc import Callable
from typing import Any

import torch

from torch_bellows import _C
from torch_bellows._numbers import Count
from torch_xla._statistics import statistics

# The kernels last as long as this object.
_library = torch.library.Library("aten", "IMPL")


def as_bound(count: Count) -> str:
    bound = _C.upper_bound(count)
    return str(int(count)) if bound is None else f"<={bound}"


def formatted(count: Count, spec: str) -> str:
    return format(int(count), spec) if spec else as_bound(count)


def _counted(method: Callable[..., Any], counter: str) -> Callable[..., Any]:
    def run(count: Count, other: Any) -> Any:
        statistics.increment(counter)
        return method(count, other)

    return run


def count_operations(kind: type) -> None:
    arithmetic = ("add", "sub", "mul", "floordiv", "mod", "sym_min", "sym_max")
    for name in (*arithmetic, "eq", "ne", "lt", "le", "gt", "ge"):
        for method in filter(dir(kind).__contains__, (f"__{name}__", f"__r{name}__")):
            setattr(kind, method, _counted(getattr(kind, method), f"xla::size_{name}"))


def _is_strict() -> bool:
    before = _C.set_strict(False)
    _C.set_strict(before)
    return bool(before)


def checked_at_once(view: Callable[..., Any]) -> Callable[..., Any]:
    """Computes the counts only where their expressions do not show that the shape fits."""

    @functools.wraps(view)
    def run(tensor: torch.Tensor, *args: Any, **options: Any) -> Any:
        shape = args[0] if len(args) == 1 and isinstance(args[0], (list, tuple)) else args
        is_given = bool(args) and all(
            isinstance(x, Count) or (type(x) is int and x >= 0) for x in shape
        )
        if is_given and not torch.compiler.is_compiling():
            has, wants = tensor.numel(), math.prod(shape)
            is_dynamic = isinstance(has, Count) or isinstance(wants, Count)
            if is_dynamic and not _is_strict() and has != wants:
                sizes = [int(size) for size in shape]
                raise RuntimeError(f"shape '{sizes}' is invalid for input of size {int(has)}")
        return view(tensor, *args, **options)

    return run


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
