"""Makes what `torch.save` writes open in plain PyTorch too, with `weights_only`."""

import contextlib
import pickle
import types
from collections.abc import Callable
from typing import Any

import torch

from torch_bellows import _C
from torch_bellows._naming import device_name
from torch_bellows._patches.pickling import CountFoundError, CountPickler, Pickler
from torch_bellows._patches.saving import errors_first

# PyTorch reads a location in bytes as the same text, but never writes one. So plain PyTorch loads
# these storages on the CPU, and with Bellows they can be told apart and go back to the device.
# Checkpoints hold this value, so it can never change.
_LOCATION = b"cpu"
_BEFORE_STOCK_TAGGERS = 9

Function = Callable[..., Any]


class _HeldWrites:
    """A file that gets nothing until it is flushed, as the older format does after its pickles."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self._held: list[bytes] | None = []
        # PyTorch tells a compressed file by this.
        self.__module__ = getattr(file, "__module__", "")

    def write(self, data: bytes) -> Any:
        if self._held is None:
            return self._file.write(data)
        self._held.append(bytes(data))
        return len(data)

    def flush(self) -> None:
        held, self._held = self._held or [], None
        for data in held:
            self._file.write(data)
        self._file.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)


def _with_own_picklers(stock: Function, hold: Callable[[Any], Any]) -> Function:
    """Nothing reaches the file until the pickle is whole, so a save can start again."""
    usual = types.SimpleNamespace(Pickler=Pickler, dump=pickle.dump)
    with_counts = types.SimpleNamespace(Pickler=CountPickler, dump=pickle.dump)

    def save(obj: Any, file: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
        # A lone storage is how `pickle` writes a tensor, to a file that may be open already.
        is_storage = isinstance(obj, (torch.TypedStorage, torch.UntypedStorage))
        if is_storage and getattr(obj, "_untyped_storage", obj).device.type != device_name():
            return stock(obj, file, module, *args, **kwargs)
        with contextlib.nullcontext() if is_storage else errors_first(file):
            with contextlib.suppress(CountFoundError):
                return stock(
                    obj, hold(file), usual if module is pickle else module, *args, **kwargs
                )
            return stock(obj, hold(file), with_counts, *args, **kwargs)

    return save


def save_zip(stock: Function) -> Function:
    return _with_own_picklers(stock, lambda file: file)


def save_legacy(stock: Function) -> Function:
    return _with_own_picklers(stock, _HeldWrites)


def write_through_host(stock: Function) -> Function:
    def write_file(storage: Any, *args: Any) -> Any:
        return stock(storage.cpu() if storage.device.type == device_name() else storage, *args)

    return write_file


def read_through_host(stock: Function) -> Function:
    def set_from_file(storage: Any, *args: Any) -> Any:
        if storage.device.type != device_name():
            return stock(storage, *args)
        return storage.copy_(stock(torch.UntypedStorage(storage.nbytes()), *args))

    return set_from_file


def tag_storages(register_package: Function) -> None:
    def tag(storage: Any) -> bytes | None:
        if storage.device.type != device_name():
            return None
        # Tags are written before the file is opened, and elements after.
        _C.compute_for_saving(storage)
        return _LOCATION

    register_package(_BEFORE_STOCK_TAGGERS, tag, lambda storage, location: None)


def decode_location(stock: Function) -> Function:
    def decode(bytes_str: bytes | str) -> Any:
        return f"{device_name()}:0" if bytes_str == _LOCATION else stock(bytes_str)

    return decode
