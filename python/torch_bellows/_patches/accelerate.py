"""Accelerate finds the device by itself, but joins processes only for the devices on its list."""

import functools
import os
from collections.abc import Callable
from typing import Any

import torch

from torch_bellows._naming import device_name


def join_processes(stock: Callable[..., Any]) -> Callable[..., Any]:
    """Gloo serves the device, so its processes can be joined as those on the CPU are."""

    @functools.wraps(stock)
    def prepare_backend(state: Any, cpu: bool = False, *args: Any, **kwargs: Any) -> Any:
        backend, kind = stock(state, cpu, *args, **kwargs)
        is_launched = int(os.environ.get("LOCAL_RANK", -1)) != -1
        if cpu or kind != "NO" or not is_launched:
            return backend, kind
        if (state.device or state.default_device).type != device_name():
            return backend, kind
        state.device = torch.device(device_name(), 0)
        return stock(state, True, *args, **kwargs)

    return prepare_backend
