"""`torch.bellows`: what PyTorch asks of a device's module, as it does of `torch.cuda`."""

# The imports are part of the interface.
# ruff: noqa: F401

import contextlib
from typing import Any

import torch

from torch_bellows import _C
from torch_bellows._device import memory, random
from torch_bellows._device.memory import (
    empty_cache,
    max_memory_allocated,
    max_memory_reserved,
    mem_get_info,
    memory_allocated,
    memory_reserved,
    memory_stats,
    memory_stats_as_nested_dict,
    memory_summary,
    reset_accumulated_memory_stats,
    reset_peak_memory_stats,
)
from torch_bellows._device.properties import (
    get_device_capability,
    get_device_name,
    get_device_properties,
    is_bf16_supported,
    is_tf32_supported,
)
from torch_bellows._device.random import (
    get_rng_state,
    get_rng_state_all,
    initial_seed,
    manual_seed,
    manual_seed_all,
    seed,
    seed_all,
    set_rng_state,
    set_rng_state_all,
)
from torch_bellows._device.streams import (
    Event,
    Stream,
    current_stream,
    default_stream,
    is_current_stream_capturing,
    set_stream,
    stream,
)

# Without it, activation checkpointing does not replay the random stream.
_initialized = True

default_generators = (_C.default_generator(),)


def is_available() -> bool:
    return True


def init() -> None:
    """The import has done it."""


def is_initialized() -> bool:
    return True


def device_count() -> int:
    return 1


def current_device() -> int:
    return 0


def set_device(device: torch.device | str | int | None) -> None:
    index = torch.device(device).index if isinstance(device, (str, torch.device)) else device
    if index is not None and index > 0:
        raise ValueError(f"there is one Bellows device, with index 0, not {index}")


def device(device: torch.device | str | int | None) -> contextlib.AbstractContextManager[None]:
    set_device(device)
    return contextlib.nullcontext()


def device_of(obj: object) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext()


def synchronize(device: Any = None) -> None:
    _C.sync("the device was synchronized")
    _C.wait()


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.bfloat16, torch.float16]


def _is_in_bad_fork() -> bool:
    return False
