"""This package's rows of Bellows' table of patches."""

import functools
import sys
import threading
from typing import Any

import torch

from torch_bellows._capture.graphs import backend
from torch_bellows._patches import encoders
from torch_bellows._patches.expectations import IsA, Native, Parameters, Schema
from torch_bellows._patches.patch import PASSES_THROUGH, Patch
from torch_xla import _dynamic_sizes


def _replace_openxla(_: object) -> None:
    sys.modules["torch._dynamo.backends.registry"]._COMPILER_FNS["openxla"] = backend


def _bfloat16_by_default(stock: Any) -> Any:
    """PyTorch keeps the default for each thread, and starts each with float16."""
    torch.set_autocast_dtype("xla", torch.bfloat16)
    importer = threading.current_thread()

    @functools.wraps(stock)
    def init(self: Any, device_type: str, dtype: Any = None, *args: Any, **options: Any) -> None:
        is_unset = device_type == "xla" and dtype is None and not torch.is_autocast_enabled("xla")
        if is_unset and threading.current_thread() is not importer:
            dtype = torch.bfloat16
        stock(self, device_type, dtype, *args, **options)

    return init


DEVICE_NAME = (
    Patch(
        target="torch:Tensor.is_xla",
        expects=Native(),
        replace=lambda _: property(lambda tensor: tensor.device.type == "xla"),
        why="PyTorch's own asks for a device type that the name no longer reaches.",
        off_device="Answers False, as before.",
    ),
    Patch(
        target="torch:autocast.__init__",
        expects=Parameters("self", "device_type", "dtype", "enabled", "cache_enabled"),
        replace=_bfloat16_by_default,
        why="The default dtype for `xla` would be float16, as for any custom device.",
        off_device=PASSES_THROUGH,
    ),
    Patch(
        target="torch.nn:MultiheadAttention.forward",
        expects=Parameters(
            *("self", "query", "key", "value", "key_padding_mask", "need_weights"),
            *("attn_mask", "average_attn_weights", "is_causal"),
        ),
        replace=encoders.ask_the_devices_autocast,
        why="PyTorch 2.11 would take the fast path under autocast, and miss the cast lists.",
        off_device=PASSES_THROUGH,
    ),
)

OPENXLA = (
    Patch(
        target="torch._dynamo.backends.torchxla:openxla",
        when_imported=True,
        expects=IsA(object),
        use=_replace_openxla,
        why="PyTorch's own back end of that name needs the bridge into XLA's compiler.",
        off_device=None,
    ),
)

DYNAMIC_SIZES = (
    Patch(
        target="torch_bellows._numbers:Count",
        expects=IsA(type),
        use=_dynamic_sizes.count_operations,
        why="With `XLA_EXPERIMENTAL`, the metrics count arithmetic on sizes, as `xla::size_add`.",
        off_device=None,
    ),
    Patch(
        target="torch:Tensor.view",
        expects=Native(),
        replace=_dynamic_sizes.checked_at_once,
        why="With `XLA_EXPERIMENTAL`, a shape that does not fit a count raises at its own line.",
        off_device=PASSES_THROUGH,
    ),
    *(
        Patch(
            target=f"torch_bellows._numbers:Count.{method}",
            expects=Parameters("self", "*args"),
            replace=replace,
            why="With `XLA_EXPERIMENTAL`, a size prints as its bound, such as `<=10`.",
            off_device=None,
        )
        for method, replace in (
            ("__repr__", lambda _: _dynamic_sizes.as_bound),
            ("__str__", lambda _: _dynamic_sizes.as_bound),
            ("__format__", lambda _: _dynamic_sizes.formatted),
        )
    ),
    *(
        Patch(
            target=f"torch:ops.aten.{name}.default",
            expects=Schema(f"aten::{name}({tensor} self) -> {tensor}"),
            use=_dynamic_sizes.squeeze_plain_ones,
            why="With `XLA_EXPERIMENTAL`, a data-dependent dimension is never squeezed.",
            off_device=None,
        )
        for name, tensor in (("squeeze", "Tensor(a)"), ("squeeze_", "Tensor(a!)"))
    ),
)
