"""Makes what `torch.save` writes open in plain PyTorch too, with `weights_only`."""

import pickle
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import serialization

from torch_bellows import _numbers

# PyTorch reads a location in bytes as the same text, but never writes one. So plain PyTorch loads
# these storages on the CPU, and with Bellows they can be told apart and go back to the device.
_LOCATION = b"cpu"
_BEFORE_STOCK_TAGGERS = 9


class _Pickler(pickle._Pickler):
    def reducer_override(self, obj: Any) -> Any:
        """PyTorch would write a sparse tensor as a copy on the host and the device's name."""
        name = torch._C._get_privateuse1_backend_name()
        if type(obj) is not torch.Tensor or obj.layout == torch.strided or obj.device.type != name:
            return NotImplemented
        parts: tuple[Any, ...]
        if obj.is_sparse:
            parts = (obj._indices(), obj._values(), obj.size(), obj.is_coalesced())
        elif obj.layout in (torch.sparse_csr, torch.sparse_bsr):
            parts = (obj.crow_indices(), obj.col_indices(), obj.values(), obj.size())
        else:
            parts = (obj.ccol_indices(), obj.row_indices(), obj.values(), obj.size())
        return torch._utils._rebuild_sparse_tensor, (obj.layout, parts)

    def save(self, obj: Any, save_persistent_id: bool = True) -> None:
        """Writes a count as a literal. By itself it is a call, which `weights_only` refuses."""
        super().save(_numbers.plain(obj), save_persistent_id)  # type: ignore[misc]


def _with_plain_numbers(save: Callable[..., None]) -> Callable[..., None]:
    own = types.SimpleNamespace(Pickler=_Pickler, dump=pickle.dump)

    def wrapper(obj: Any, file: Any, module: Any, *args: Any, **kwargs: Any) -> None:
        save(obj, file, own if module is pickle else module, *args, **kwargs)

    return wrapper


def _pass_files_through_the_host(name: str) -> None:
    """The older format, which `pickle` uses too, would take a storage's pointer for memory."""
    write, read = torch.UntypedStorage._write_file, torch.UntypedStorage._set_from_file

    def write_file(storage: Any, *args: Any) -> Any:
        return write(storage.cpu() if storage.device.type == name else storage, *args)

    def set_from_file(storage: Any, *args: Any) -> Any:
        if storage.device.type != name:
            return read(storage, *args)
        return storage.copy_(read(torch.UntypedStorage(storage.nbytes()), *args))

    torch.UntypedStorage._write_file = write_file  # type: ignore[method-assign]
    torch.UntypedStorage._set_from_file = set_from_file  # type: ignore[method-assign]


def install(name: str) -> None:
    _pass_files_through_the_host(name)
    decode = serialization._maybe_decode_ascii

    def tag(storage: Any) -> Any:
        return _LOCATION if storage.device.type == name else None

    def decode_location(bytes_str: bytes | str) -> str:
        return f"{name}:0" if bytes_str == _LOCATION else decode(bytes_str)

    serialization.register_package(_BEFORE_STOCK_TAGGERS, tag, lambda storage, location: None)
    serialization._maybe_decode_ascii = decode_location
    serialization._save = _with_plain_numbers(serialization._save)
    serialization._legacy_save = _with_plain_numbers(serialization._legacy_save)
