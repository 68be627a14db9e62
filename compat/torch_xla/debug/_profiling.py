"""Taking a trace of this process, for itself or for a client on the same machine.

A client sends a line with the milliseconds. The answer is the trace's JSON, or an error's text.
The client writes the file, so no request can choose what the server writes.
"""

import contextlib
import os
import socket
import tempfile
import threading
import time
import weakref
from pathlib import Path

from torch import profiler

LOOPBACK = "127.0.0.1"
_LONGEST_REQUEST = 16
_PATIENCE_SECONDS = 30


def _new_trace_file(folder: Path) -> Path:
    return folder / f"{os.getpid()}.{time.time_ns()}.pt.trace.json"


class Recorder:
    """PyTorch's profiler takes one trace at a time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: tuple[profiler.profile, Path] | None = None

    def start(self, folder: Path) -> None:
        with self._lock:
            if self._running:
                raise RuntimeError("A trace is running. Only one profile may be run at a time.")
            profile = profiler.profile(
                activities=[profiler.ProfilerActivity.CPU],
                experimental_config=profiler._ExperimentalConfig(profile_all_threads=True),
            )
            profile.start()
            self._running = profile, folder

    def stop(self) -> Path:
        with self._lock:
            if not self._running:
                raise RuntimeError("No profile started: call start_trace() first")
            (profile, folder), self._running = self._running, None
            profile.stop()
            file = _new_trace_file(folder)
            profile.export_chrome_trace(str(file))
            return file


recorder = Recorder()


class Server:
    """Listens until it is dropped."""

    def __init__(self, port: int) -> None:
        try:
            listener = socket.create_server((LOOPBACK, port))
        except (OSError, OverflowError) as error:
            raise RuntimeError(f"The profiler cannot listen on port {port}: {error}") from error
        self.port: int = listener.getsockname()[1]
        threading.Thread(target=_serve, args=(listener,), daemon=True).start()
        weakref.finalize(self, _close, listener, os.getpid())


def _close(listener: socket.socket, owner: int) -> None:
    # This wakes the thread. In a forked worker it would also end the parent's server.
    if os.getpid() == owner:
        listener.shutdown(socket.SHUT_RDWR)
    listener.close()


def _serve(listener: socket.socket) -> None:
    while True:
        try:
            link, _ = listener.accept()
        except OSError:
            return
        link.settimeout(_PATIENCE_SECONDS)
        # A client that has left is no reason to stop.
        with contextlib.suppress(OSError), link, link.makefile("rb") as lines:
            link.sendall(_answer(lines.readline(_LONGEST_REQUEST)))


def _answer(line: bytes) -> bytes:
    try:
        seconds = int(line) / 1000
        with tempfile.TemporaryDirectory() as folder:
            recorder.start(Path(folder))
            # A script that has ended has nothing more to show.
            threading.main_thread().join(min(seconds, threading.TIMEOUT_MAX))
            return recorder.stop().read_bytes()
    except (RuntimeError, ValueError) as error:
        return str(error).encode()


def connect(port: int, timeout: float, interval: float) -> socket.socket:
    deadline = time.monotonic() + timeout
    while True:
        try:
            return socket.create_connection((LOOPBACK, port))
        except ConnectionRefusedError as error:
            if time.monotonic() + interval >= deadline:
                raise RuntimeError(
                    f"No profiler listens on port {port}. Call start_server({port}) in the "
                    "process that trains, and keep its result."
                ) from error
            time.sleep(interval)


def request(link: socket.socket, milliseconds: int) -> None:
    link.sendall(b"%d\n" % milliseconds)


def receive(link: socket.socket, folder: Path, timeout: float) -> None:
    link.settimeout(timeout)
    with link.makefile("rb") as stream:
        answer = stream.read().strip()
    if not (answer.startswith(b"{") and answer.endswith(b"}")):
        reason = answer[:200].decode(errors="replace") or "its process has ended"
        raise RuntimeError(f"The profiler's server gave no trace: {reason}")
    _new_trace_file(folder).write_bytes(answer)
