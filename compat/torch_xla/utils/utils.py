"""`xu`: made-up data, environment variables, nested values and timing."""

import concurrent.futures
import contextlib
import copy
import os
import socket
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

Print = Callable[..., None]


class SampleGenerator:
    """A loader that gives the same batch `sample_count` times."""

    def __init__(self, data: Any, sample_count: int) -> None:
        self._data, self._sample_count = data, sample_count
        self.given, self.is_one_pass = 0, False

    def __len__(self) -> int:
        return self._sample_count

    def __iter__(self) -> "SampleGenerator":
        if self.is_one_pass:
            return self
        fresh = copy.copy(self)
        fresh.given, fresh.is_one_pass = 0, True
        return fresh

    def __next__(self) -> Any:
        return self.next()

    def next(self) -> Any:
        if self.given >= self._sample_count:
            raise StopIteration
        self.given += 1
        return self._data


class FnDataGenerator(SampleGenerator):
    """A loader of `count` pairs of `gen_tensor(batch_size, *dims)` and `func` of that."""

    def __init__(
        self,
        func: Callable[[Any], Any],
        batch_size: int,
        gen_tensor: Callable[..., Any],
        dims: Sequence[int] | None = None,
        count: int = 1,
    ) -> None:
        super().__init__((batch_size, *(dims or [1])), count)
        self._func, self._gen_tensor = func, gen_tensor

    def next(self) -> Any:
        inputs = self._gen_tensor(*super().next())
        return inputs, self._func(inputs)


class DataWrapper:
    """A batch that tells the loader which tensors it has, and how to make one with others."""

    def get_tensors(self) -> Sequence[Any]:
        raise NotImplementedError(f"{type(self).__name__} must define get_tensors")

    def from_tensors(self, tensors: Sequence[Any]) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define from_tensors")


def getenv_as(name: str, type: Callable[[Any], Any], defval: Any = None) -> Any:
    if name not in os.environ:
        return defval
    return type(int(os.environ[name]) if type is bool else os.environ[name])


def check_env_flag(name: str, default: str = "") -> bool:
    text = os.environ.get(name, default)
    return int(text) > 0 if text.isdecimal() else text == "true"


def as_list(t: Any) -> Any:
    return t if isinstance(t, list | tuple) else [t]


def flatten_nested_tuple(inputs: Any) -> tuple[Any, ...]:
    if not isinstance(inputs, list | tuple):
        return (inputs,)
    return tuple(leaf for part in inputs for leaf in flatten_nested_tuple(part))


def null_print(*args: Any, **kwargs: Any) -> None:
    """Prints nothing."""


def eprint(*args: Any, **kwargs: Any) -> None:
    print(*args, **kwargs, file=sys.stderr)


def get_print_fn(debug: bool | None = None) -> Print:
    is_on = getenv_as("DEBUG", bool) if debug is None else debug
    return eprint if is_on else null_print


class TimedScope:
    """Prints how long the block took, unless it calls `set_error`."""

    def __init__(self, msg: str = "", printfn: Print | None = eprint) -> None:
        self._message, self._print = msg, printfn or get_print_fn()
        self._error: object = None

    def __enter__(self) -> "TimedScope":
        self._start = time.perf_counter()
        return self

    def __exit__(self, *error: object) -> None:
        if self._error is None:
            self._print(f"{self._message}{(time.perf_counter() - self._start) * 1e3:.3f}ms")

    def set_error(self, error: object) -> None:
        self._error = error


def timed(fn: Callable[[], Any], msg: str = "", printfn: Print | None = eprint) -> Any:
    with TimedScope(msg, printfn):
        return fn()


def get_free_tcp_ports(n: int = 1) -> list[int]:
    # All are held until the end, so that no port comes twice.
    with contextlib.ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(n)]
        return [each.getsockname()[1] for each in sockets]


def parallel_work(num_workers: int, fn: Callable[..., Any], *args: Iterable[Any]) -> list[Any]:
    with concurrent.futures.ThreadPoolExecutor(num_workers) as pool:
        return list(pool.map(fn, *args))
