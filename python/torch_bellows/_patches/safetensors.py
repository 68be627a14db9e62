"""`safe_open` refuses the device's name. It takes an index to mean PyTorch's accelerator."""

import re
import sys
from types import ModuleType
from typing import Any

import torch

from torch_bellows._naming import device_name


def _as_index(device: Any) -> Any:
    is_name = isinstance(device, (str, torch.device))
    match = re.fullmatch(rf"{device_name()}(?::(\d+))?", str(device)) if is_name else None
    return int(match[1] or 0) if match else device


def accept_device(stock: Any) -> type:
    # The stock class is native, and can be neither derived from nor given another constructor.
    class LikeStock(type):
        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, stock)

        def __getattr__(cls, name: str) -> Any:
            return getattr(stock, name)

    class safe_open(metaclass=LikeStock):
        __doc__ = stock.__doc__

        def __new__(cls, *args: Any, **kwargs: Any) -> Any:
            if "device" in kwargs:
                kwargs["device"] = _as_index(kwargs["device"])
            return stock(*args[:2], *map(_as_index, args[2:3]), *args[3:], **kwargs)

    _rebind(stock, safe_open)
    return safe_open


def _rebind(stock: Any, replacement: type) -> None:
    """`from safetensors import safe_open` has run in any module that was imported earlier."""
    for name, module in list(sys.modules.items()):
        if not isinstance(module, ModuleType) or name.startswith("safetensors._"):
            continue
        # `vars` would make a lazily loaded module run.
        names = object.__getattribute__(module, "__dict__")
        if names.get("safe_open") is stock:
            names["safe_open"] = replacement
