"""`xmp`."""

import itertools
from collections.abc import Callable
from typing import Any

import torch

from torch_xla import _collectives, runtime
from torch_xla._launch import spawn

__all__ = ["MpModelWrapper", "MpSerialExecutor", "spawn"]


class MpModelWrapper:
    """Holds a model on the host until each forked process moves it."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._model = model

    def to(self, device: torch.device | str) -> torch.nn.Module:
        return self._model.to(device)


class MpSerialExecutor:
    """Lets one of this host's processes at a time run a function, such as a download."""

    _numbers = itertools.count()

    def __init__(self) -> None:
        self._number = next(self._numbers)

    def run(self, fn: Callable[[], Any]) -> Any:
        # Tickets in the store, since a spawned process makes its own copy of a module's lock.
        store, queue = _collectives.store(), f"queue {self._number} of {runtime.host_index()}"
        ticket = store.add(queue, 1)
        if ticket > 1:
            store.wait([f"{queue} served {ticket - 1}"])
        try:
            return fn()
        finally:
            store.set(f"{queue} served {ticket}", "")
