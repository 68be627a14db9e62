"""Functions that wait for the end of a step."""

import atexit
import collections
import functools
import os
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

_MAX_QUEUED = 100


class _Background:
    """Runs closures in order on one thread. The process ends only after the last."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._worker = ThreadPoolExecutor(1, "step closures")
        self._started: collections.deque[Future[Any]] = collections.deque()

    def start(self, closure: Callable[[], Any]) -> None:
        self._started.append(self._worker.submit(closure))

    def raise_errors(self) -> None:
        """Also waits if too many are queued, since each keeps its tensors alive."""
        while self._started and (self._started[0].done() or len(self._started) > _MAX_QUEUED):
            if error := self._started.popleft().exception():
                raise RuntimeError(f"An asynchronous step closure failed: {error!r}") from error

    def print_errors(self) -> None:
        for future in self._started:
            if error := future.exception():
                traceback.print_exception(error)


_waiting: list[tuple[Callable[[], Any], bool]] = []
_background = _Background()
atexit.register(_background.print_errors)
os.register_at_fork(after_in_child=_background.reset)


def add_step_closure(
    closure: Callable[..., Any], args: Sequence[Any] = (), run_async: bool = False
) -> None:
    """Calls `closure(*args)` after the next `sync()`; with `run_async`, on another thread."""
    _waiting.append((functools.partial(closure, *args), run_async))


def run_closures() -> None:
    global _waiting
    _background.raise_errors()
    due, _waiting = _waiting, []
    for closure, run_async in due:
        if run_async:
            _background.start(closure)
        else:
            closure()
