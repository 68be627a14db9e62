"""Lets activation checkpointing restore the device's generator in every case.

It always restores the CPU's, but another device's only if a positional argument is there. Dropout
on a keyword argument or a closure would be drawn anew, and its gradient would be wrong.
"""

import functools
from collections.abc import Callable
from typing import Any

from torch_bellows import _C
from torch_bellows._naming import device_name


def save_generator(stock: Callable[..., Any]) -> Callable[..., Any]:
    from torch.utils.checkpoint import DefaultDeviceType

    @functools.wraps(stock)
    def get_device_states(*args: Any) -> Any:
        devices, states = stock(*args)
        if devices or not _C.is_device_used():
            return devices, states
        # With no argument to go by, PyTorch gives the states back to its default kind of device.
        if DefaultDeviceType.get_device_type() != device_name():
            return devices, states
        return [0], [_C.default_generator().get_state()]

    return get_device_states
