"""Meets the device's late errors before a save opens the file that it overwrites."""

import contextlib
import functools
import io
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from torch_bellows import _C
from torch_bellows._naming import device_name

Function = Callable[..., Any]


class _Unopened(contextlib.ExitStack):
    """Opens a file at its first use, by when each storage has been tagged, and so computed."""

    def __init__(self, destination: Any, opener: Callable[[], Any]) -> None:
        super().__init__()
        self.destination = destination
        self._opener = opener
        self._file: Any = None

    def __getattr__(self, name: str) -> Any:
        if self._file is None:
            self._file = self.enter_context(self._opener())
        return getattr(self._file, name)


def _is_opened_by_save() -> bool:
    """`from torch import save` may have run already, so `save` itself cannot be replaced."""
    caller = sys._getframe(2)
    return caller.f_code.co_name == "save" and caller.f_globals is vars(torch.serialization)


def open_zip_late(stock: Function) -> Function:
    def open_zip(name_or_buffer: Any) -> Any:
        opener = functools.partial(stock, name_or_buffer)
        return _Unopened(name_or_buffer, opener) if _is_opened_by_save() else opener()

    return open_zip


def open_path_late(stock: Function) -> Function:
    def open_file(name_or_buffer: Any, mode: str) -> Any:
        if isinstance(name_or_buffer, str) and _is_opened_by_save():
            return _Unopened(name_or_buffer, functools.partial(stock, name_or_buffer, mode))
        return stock(name_or_buffer, mode)

    return open_file


@contextlib.contextmanager
def errors_first(file: Any) -> Iterator[None]:
    """Raises a pending error in place of a save, or after it if the old contents are gone."""
    try:
        _C.settle_checks()
    except Exception:
        destination = file.destination if isinstance(file, _Unopened) else file
        if isinstance(destination, (str, io.BytesIO)):
            raise
        # The caller has opened the file, and so emptied it. Each tensor has its last good value.
        with contextlib.suppress(Exception):
            yield
        raise
    yield


def _storages_in(saved: Any) -> Iterator[torch.UntypedStorage]:
    if isinstance(saved, (torch.nn.Module, torch.export.ExportedProgram)):
        yield from _storages_in([*saved.parameters(), *saved.buffers()])
    elif isinstance(saved, (Mapping, list, tuple)):
        for part in saved.values() if isinstance(saved, Mapping) else saved:
            yield from _storages_in(part)
    elif isinstance(saved, torch.Tensor) and saved.device.type == device_name():
        if hasattr(saved, "__tensor_flatten__"):
            yield from _storages_in(
                [getattr(saved, name) for name in saved.__tensor_flatten__()[0]]
            )
        elif type(saved) in (torch.Tensor, torch.nn.Parameter) and saved.layout == torch.strided:
            yield saved.untyped_storage()


def compute_first(stock: Function) -> Function:
    """For the writers that open their file, and only then read the tensors in their arguments."""

    @functools.wraps(stock)
    def save(*args: Any, **kwargs: Any) -> Any:
        _C.sync("tensors were saved")
        for storage in _storages_in((args, kwargs)):
            _C.compute_for_saving(storage)
        return stock(*args, **kwargs)

    return save
