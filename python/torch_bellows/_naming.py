"""The device's name, and the methods that are named after it."""

import torch

_UNNAMED = "privateuseone"


def device_name() -> str:
    return torch._C._get_privateuse1_backend_name()


def claim(name: str) -> None:
    if device_name() != _UNNAMED:
        raise ImportError(
            f"PyTorch has room for one custom device, and {device_name()!r} has taken it."
        )
    torch.utils.rename_privateuse1_backend(name)


def add_methods() -> None:
    """`tensor.bellows()`, `tensor.is_bellows` and the like, unless PyTorch has the name already."""
    is_new = not hasattr(torch.Tensor, f"is_{device_name()}")
    torch.utils.generate_methods_for_privateuse1_backend(
        for_tensor=is_new, for_packed_sequence=is_new, for_module=is_new, for_storage=True
    )
