"""`xp`, on PyTorch's profiler. A trace is a Chrome trace, which Perfetto and TensorBoard open."""

import contextlib
import functools
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import torch_xla
from torch_xla import runtime
from torch_xla.debug import _profiling


class Trace:
    """A named span in the trace."""

    def __init__(self, name: str, **kwargs: Any) -> None:
        self.name = name
        self._details = ", ".join(f"{key}={value}" for key, value in kwargs.items()) or None

    def __enter__(self) -> None:
        self._span = torch.profiler.record_function(self.name, self._details)
        self._span.__enter__()

    def __exit__(self, *error: Any) -> None:
        self._span.__exit__(*error)


class StepTrace(Trace):
    """A span that ends the step, and so contains its execution."""

    def __exit__(self, *error: Any) -> None:
        try:
            torch_xla.sync()
        finally:
            super().__exit__(*error)


def trace_me(scope: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def traced(*args: Any, **kwargs: Any) -> Any:
            with Trace(scope):
                return function(*args, **kwargs)

        return traced

    return decorate


def start_trace(log_dir: str | os.PathLike[str]) -> None:
    """Profiles all threads until `stop_trace()`."""
    _profiling.recorder.start(_folder(log_dir))


def stop_trace() -> None:
    _profiling.recorder.stop()


def start_server(port: int, only_on_master: bool = True) -> object:
    """Lets `trace` profile this process for as long as the result is kept. Loopback only."""
    if only_on_master and runtime.local_ordinal() != 0:
        return None
    return _profiling.Server(port)


def trace(
    service_addr: str,
    logdir: str | os.PathLike[str],
    duration_ms: int = 1000,
    num_tracing_attempts: int = 3,
    host_tracer_level: int = 2,
    device_tracer_level: int = 1,
    delay_ms: int = 0,
    timeout_s: float = 120,
    interval_s: float = 5,
) -> None:
    """Profiles the servers in a list such as "localhost:9012,localhost:9013", all at once.

    It waits `timeout_s` for each to appear. There is one level of detail, and one attempt.
    """
    ports, folder = _ports(service_addr), _folder(logdir)
    if duration_ms <= 0:
        raise ValueError(f"duration_ms must be positive, not {duration_ms}")
    time.sleep(delay_ms / 1000)
    with contextlib.ExitStack() as held:
        links = [held.enter_context(_profiling.connect(p, timeout_s, interval_s)) for p in ports]
        for link in links:
            _profiling.request(link, duration_ms)
        for link in links:
            _profiling.receive(link, folder, duration_ms / 1000 + timeout_s)


def trace_detached(
    service_addr: str, logdir: str | os.PathLike[str], *args: Any, **kwargs: Any
) -> None:
    """`trace` on a thread of its own."""
    # These errors belong to the caller.
    _ports(service_addr)
    folder = _folder(logdir)
    threading.Thread(target=trace, args=(service_addr, folder, *args), kwargs=kwargs).start()


def _ports(addresses: str) -> list[int]:
    ports = []
    for address in addresses.split(","):
        host, _, port = address.strip().rpartition(":")
        if host not in ("localhost", _profiling.LOOPBACK) or not port.isdecimal():
            raise ValueError(
                f"An address must be like localhost:9012, not {address!r}. "
                "Take the trace on the machine that trains."
            )
        ports.append(int(port))
    return ports


def _folder(logdir: str | os.PathLike[str]) -> Path:
    if "://" in os.fspath(logdir):
        raise ValueError(f"A trace goes to a local folder, not to {logdir}")
    Path(logdir).mkdir(parents=True, exist_ok=True)
    return Path(logdir)
