"""Makes what `torch.save` writes open in plain PyTorch too, with `weights_only`."""

import contextlib
import pickle
import types
from collections.abc import Callable
from typing import Any

import torch

from torch_bellows._naming import device_name
from torch_bellows._numbers import LazyNumber, plain

# PyTorch reads a location in bytes as the same text, but never writes one. So plain PyTorch loads
# these storages on the CPU, and with Bellows they can be told apart and go back to the device.
# Checkpoints hold this value, so it can never change.
_LOCATION = b"cpu"
_BEFORE_STOCK_TAGGERS = 9

Function = Callable[..., Any]


def _reduce_sparse(obj: Any) -> Any:
    """PyTorch would write a sparse tensor as a copy on the host and the device's name."""
    is_sparse = type(obj) is torch.Tensor and obj.layout != torch.strided
    if not is_sparse or obj.device.type != device_name():
        return NotImplemented
    parts: tuple[Any, ...]
    if obj.is_sparse:
        parts = (obj._indices(), obj._values(), obj.size(), obj.is_coalesced())
    elif obj.layout in (torch.sparse_csr, torch.sparse_bsr):
        parts = (obj.crow_indices(), obj.col_indices(), obj.values(), obj.size())
    else:
        parts = (obj.ccol_indices(), obj.row_indices(), obj.values(), obj.size())
    return torch._utils._rebuild_sparse_tensor, (obj.layout, parts)


class _HoldsCount(Exception):
    pass


class _FastPickler(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, LazyNumber):
            raise _HoldsCount
        return _reduce_sparse(obj)


class _CountPickler(pickle._Pickler):
    """Only the pickler that is written in Python can put a literal in an object's place."""

    def reducer_override(self, obj: Any) -> Any:
        return _reduce_sparse(obj)

    def save(self, obj: Any, save_persistent_id: bool = True) -> None:
        """Writes a count as a literal. By itself it is a call, which `weights_only` refuses."""
        super().save(plain(obj), save_persistent_id)  # type: ignore[misc]


def _with_pickler(save: Function, pickler: type) -> Function:
    own = types.SimpleNamespace(Pickler=pickler, dump=pickle.dump)

    def wrapper(obj: Any, file: Any, module: Any, *args: Any, **kwargs: Any) -> None:
        save(obj, file, own if module is pickle else module, *args, **kwargs)

    return wrapper


def save_zip(stock: Function) -> Function:
    """Nothing reaches the file until the pickle is whole, so a save can start again."""
    fast, with_counts = _with_pickler(stock, _FastPickler), _with_pickler(stock, _CountPickler)

    def save(*args: Any, **kwargs: Any) -> Any:
        with contextlib.suppress(_HoldsCount):
            return fast(*args, **kwargs)
        return with_counts(*args, **kwargs)

    return save


def save_legacy(stock: Function) -> Function:
    """This format goes to the file as it is pickled, so there is no second try."""
    return _with_pickler(stock, _CountPickler)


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
        return _LOCATION if storage.device.type == device_name() else None

    register_package(_BEFORE_STOCK_TAGGERS, tag, lambda storage, location: None)


def decode_location(stock: Function) -> Function:
    def decode(bytes_str: bytes | str) -> Any:
        return f"{device_name()}:0" if bytes_str == _LOCATION else stock(bytes_str)

    return decode
