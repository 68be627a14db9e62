"""The `device` argument that most functions of `torch.bellows` take."""

import torch

from torch_bellows._naming import device_name

Device = torch.device | str | int | None


def require_ours(device: Device) -> None:
    """None and a negative index mean the current device."""
    if isinstance(device, (str, torch.device)):
        device = torch.device(device)
        if device.type != device_name():
            raise ValueError(f"expected a {device_name()} device, but got {device}")
        device = device.index
    if device is not None and device > 0:
        raise ValueError(f"there is one Bellows device, with index 0, not {device}")
