"""Parts of PyTorch that take any accelerator for a GPU, or know of only one."""

from collections.abc import Callable
from typing import Any

import torch

from torch_bellows._naming import device_name


def without_device(stock: Callable[[], str | None]) -> Callable[[], str | None]:
    def device_type() -> str | None:
        found = stock()
        return None if found == device_name() else found

    return device_type


def download_first(stock: Callable[..., Any]) -> Callable[..., Any]:
    """The loader downloads only from the first kind of device that it finds, and CUDA is first."""

    def make_loader(resolve_fun: Callable[[Any], torch.Tensor], *args: Any, **kwargs: Any) -> Any:
        def resolve(item: Any) -> torch.Tensor:
            tensor = resolve_fun(item)
            return tensor.cpu() if tensor.device.type == device_name() else tensor

        return stock(resolve, *args, **kwargs)

    return make_loader
