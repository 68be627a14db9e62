"""Prints a tensor from one copy on the host."""

from collections.abc import Callable

import torch

from torch_bellows._naming import device_name

Printer = Callable[[torch.Tensor, int], str]


def from_host(stock: Printer) -> Printer:
    def tensor_str(tensor: torch.Tensor, indent: int) -> str:
        is_ours = tensor.device.type == device_name()
        return stock(tensor.detach().cpu() if is_ours else tensor, indent)

    return tensor_str
