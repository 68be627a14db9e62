"""This package's rows of Bellows' table of patches."""

from torch_bellows._patches.expectations import Native, Parameters, Schema
from torch_bellows._patches.patch import Patch
from torch_xla import _dynamic_sizes

DEVICE_NAME = (
    Patch(
        target="torch:Tensor.is_xla",
        expects=Native(),
        replace=lambda _: property(lambda tensor: tensor.device.type == "xla"),
        why="PyTorch's own asks for a device type that the name no longer reaches.",
        off_device="Answers False, as before.",
    ),
)

DYNAMIC_SIZES = (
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
