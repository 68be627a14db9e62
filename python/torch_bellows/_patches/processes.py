"""Sends the device's storages and counts to other processes, as copies."""

import functools
import threading
import weakref
from collections.abc import Callable
from multiprocessing import context, reduction
from typing import Any, NoReturn

import torch

from torch_bellows import _C
from torch_bellows._numbers import Condition, Count, Ratio
from torch_bellows._patches.storages import is_ours

Reducer = Callable[[Any], Any]

# A process that is being spawned inherits the descriptors of its arguments only after all of them
# have been pickled, so their copies must outlive the pickler.
_arguments_of: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()


def _raising_on_arrival(reduce: Reducer) -> Reducer:
    """A queue's thread drops what it cannot pickle, and the receiver would then wait for ever."""

    def reduce_or_forward_error(value: Any) -> Any:
        try:
            return reduce(value)
        except Exception as error:
            if threading.current_thread().name != "QueueFeederThread":
                raise
            return _raise, (type(error), f"{error} (in the process that sent this value)")

    return reduce_or_forward_error


def _raise(kind: type[Exception], message: str) -> NoReturn:
    raise kind(message)


@_raising_on_arrival
def _reduce_storage(storage: Any) -> Any:
    """Bytes in the message itself would fill the pipe, and block a sender until someone reads."""
    size = int(storage.nbytes())
    host = torch.UntypedStorage._new_shared(size) if size else torch.UntypedStorage()
    _C.download_storage(storage, host)
    if process := context.get_spawning_popen():
        _arguments_of.setdefault(process, []).append(host)
    return _rebuild_storage, (host,)


def _rebuild_storage(host: Any) -> Any:
    return _C.upload_storage(host)


def send_copies(stock: Reducer) -> Reducer:
    @functools.wraps(stock)
    def reduce_storage(storage: Any) -> Any:
        return _reduce_storage(storage) if is_ours(storage) else stock(storage)

    reduction.register(torch.UntypedStorage, reduce_storage)
    for kind in (Count, Ratio, Condition):
        reduction.register(kind, _raising_on_arrival(lambda number: number.__reduce_ex__(0)))
    return reduce_storage


def survive_printing(stock: Callable[..., None]) -> Callable[..., None]:
    """A pool reports a result that it cannot pickle with its `repr`, which raises as well."""

    @functools.wraps(stock)
    def initialize(self: Exception, exc: Any, value: Any) -> None:
        try:
            stock(self, exc, value)
        except Exception:
            stock(self, exc, type(value))

    return initialize
