"""Prints a tensor from one copy on the host, where PyTorch would run a dozen operators on it."""

import torch
from torch import _tensor_str


def install() -> None:
    stock = _tensor_str._tensor_str

    def from_host(tensor: torch.Tensor, indent: int) -> str:
        is_ours = tensor.device.type == torch._C._get_privateuse1_backend_name()
        return str(stock(tensor.detach().cpu() if is_ours else tensor, indent))

    _tensor_str._tensor_str = from_host
