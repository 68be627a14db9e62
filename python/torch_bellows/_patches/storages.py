"""The methods of a storage that read at its pointer, need a plain size, or share its memory."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

from torch_bellows import _C
from torch_bellows._naming import device_name

Function = Callable[..., Any]

_ASKED_TO_SHARE = "_bellows_asked_to_share"


def is_ours(storage: Any) -> bool:
    return bool(storage.device.type == device_name())


def _on_device(own: Function) -> Callable[[Function], Function]:
    """Makes a patch of a function whose first parameter is the stock method."""

    def replace(stock: Function) -> Function:
        @functools.wraps(stock)
        def method(storage: Any, /, *args: Any, **kwargs: Any) -> Any:
            if is_ours(storage):
                return own(stock, storage, *args, **kwargs)
            return stock(storage, *args, **kwargs)

        return method

    return replace


def _compute_size(storage: Any) -> None:
    """A storage whose size is a count gets a plain one once that count is known."""
    int(storage.nbytes())


@_on_device
def with_plain_size(stock: Function, storage: Any, *args: Any) -> Any:
    _compute_size(storage)
    return stock(storage, *args)


@_on_device
def get_item(stock: Function, storage: Any, index: Any) -> Any:
    _compute_size(storage)
    item = stock(storage, index)
    if isinstance(index, slice):
        _C.mark_as_slice(item, storage)
    return item


@_on_device
def change_on_host(stock: Function, storage: Any, *args: Any) -> None:
    host = storage.cpu()
    stock(host, *args)
    storage.copy_(host)


@_on_device
def share_memory(stock: Function, storage: Any) -> Any:
    warnings.warn(
        f"Processes do not share memory on {storage.device}. Each gets a copy of this tensor, and "
        "sees only its own writes. Keep the tensor on the CPU to share them.",
        stacklevel=1,
    )
    setattr(storage, _ASKED_TO_SHARE, True)
    return storage


@_on_device
def is_shared(stock: Function, storage: Any) -> bool:
    return hasattr(storage, _ASKED_TO_SHARE)
