"""Prints a tensor from one copy on the host."""

import traceback
from collections.abc import Callable
from typing import Any

import torch

from torch_bellows._naming import device_name

Printer = Callable[[torch.Tensor, int], str]


def from_host(stock: Printer) -> Printer:
    def tensor_str(tensor: torch.Tensor, indent: int) -> str:
        is_ours = tensor.device.type == device_name()
        return stock(tensor.detach().cpu() if is_ours else tensor, indent)

    return tensor_str


def release_on_error(stock: Callable[..., str]) -> Callable[..., str]:
    """A local variable of `stock` turns `torch.func` off, and a traceback would keep it alive."""

    def as_text(tensor: torch.Tensor, **options: Any) -> str:
        try:
            return stock(tensor, **options)
        except BaseException as error:
            if tensor.device.type == device_name():
                traceback.clear_frames(error.__traceback__)
            raise

    return as_text
