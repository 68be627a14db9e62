"""Starting one process for each device."""

import os
import socket
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
import torch.multiprocessing

from torch_xla import _collectives, runtime

_LOOPBACK = "127.0.0.1"


def launch(
    fn: Callable[..., Any],
    args: Sequence[Any] = (),
    start_method: str = "spawn",
    debug_single_process: bool = False,
) -> None:
    """Like `spawn`. But under torchrun, `fn` is given the rank among this host's processes."""
    if runtime.is_spmd():
        raise NotImplementedError(
            "With SPMD one process drives all devices. Call the function, without launch()."
        )
    if _was_started_from_outside():
        fn(runtime.local_ordinal(), *args)
    else:
        spawn(fn, args, nprocs=1 if debug_single_process else None, start_method=start_method)


def _was_started_from_outside() -> bool:
    return "WORLD_SIZE" in os.environ or dist.is_torchelastic_launched()


def spawn(
    fn: Callable[..., Any],
    args: Sequence[Any] = (),
    nprocs: int | None = None,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> None:
    """Calls `fn(ordinal, *args)` in `nprocs` or `CPU_NUM_DEVICES` processes, and waits for them.

    One process is this one. Under torchrun, which has started the processes, so is each. With SPMD
    the variable counts the devices of this one process.
    """
    given = str(nprocs if nprocs is not None else os.environ.get("CPU_NUM_DEVICES", 1))
    if not given.isdecimal() or int(given) < 1:
        raise ValueError(f"nprocs and CPU_NUM_DEVICES must be positive integers, not {given!r}")
    count = int(given)
    if count == 1 or runtime.is_spmd() or _was_started_from_outside():
        fn(runtime.global_ordinal(), *args)
        return
    # The store would listen on every address if it made the socket itself.
    listener = socket.create_server((_LOOPBACK, 0))
    port = listener.getsockname()[1]
    store = dist.TCPStore(_LOOPBACK, port, is_master=True, master_listen_fd=listener.detach())
    torch.multiprocessing.start_processes(
        _run_rank, (count, store.port, fn, args), count, daemon=daemon, start_method=start_method
    )


def _run_rank(
    rank: int, count: int, port: int, fn: Callable[..., Any], args: Sequence[Any]
) -> None:
    """Sets what torchrun would."""
    os.environ.update(
        dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank)),
        **dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(count)),
        MASTER_ADDR=_LOOPBACK,
        MASTER_PORT=str(port),
        TORCHELASTIC_USE_AGENT_STORE="True",
    )
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(torch.get_num_threads() // count, 1))
    _collectives.forget_connections()
    fn(rank, *args)
