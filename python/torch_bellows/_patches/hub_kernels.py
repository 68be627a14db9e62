"""Lets pretrained Transformers models change mode on the device.

On `train()` and `eval()` they ask the `kernels` package for faster layers, and it raises for a
device that is not on its list. Once the device is accepted, it finds none and keeps each layer.
"""

from collections.abc import Callable

from torch_bellows._naming import device_name


def accept_device(stock: Callable[[str], None]) -> Callable[[str], None]:
    return lambda device_type: None if device_type == device_name() else stock(device_type)
