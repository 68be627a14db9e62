"""Makes `init_process_group("xla", init_method="xla://")` start Gloo."""

import itertools
import os
from collections.abc import Iterator
from typing import Any

import torch.distributed as dist

import torch_bellows
from torch_xla import _collectives, runtime

_meetings = itertools.count()


def _meet(url: str, **options: Any) -> Iterator[tuple[dist.Store, int, int]]:
    if runtime.process_count() == 1:
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    # A group that follows a destroyed one must not find that one's addresses.
    store = dist.PrefixStore(f"meeting {next(_meetings)}", _collectives.store())
    yield store, runtime.process_index(), runtime.process_count()


dist.Backend.register_backend(
    "xla", dist.ProcessGroupGloo, devices=["cpu", torch_bellows.device().type]
)
dist.register_rendezvous_handler("xla", _meet)
