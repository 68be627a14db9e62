"""Parts of PyTorch that take any accelerator for a GPU, and would fail even on CPU tensors."""

import importlib
from collections.abc import Callable
from typing import Any

import torch

from torch_bellows._naming import device_name


def without_device(stock: Callable[[], str | None]) -> Callable[[], str | None]:
    def device_type() -> str | None:
        found = stock()
        return None if found == device_name() else found

    return device_type


def load_serially(stock: Any) -> Callable[..., Any]:
    serial = importlib.import_module(stock.__module__)._SerialCpuLoader

    def make_loader(resolve_fun: Any, *args: Any, **kwargs: Any) -> Any:
        is_ours = torch._utils._get_available_device_type() == device_name()
        return serial(resolve_fun) if is_ours else stock(resolve_fun, *args, **kwargs)

    return make_loader
