"""Streams and events. A stream is only a name, since the graph orders all work by what it reads."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from torch_bellows._device.arguments import Device, require_ours
from torch_bellows._naming import device_name

# It makes streams of the current accelerator, which is always this device.
Stream = torch.Stream


class _AnyOfOurEvents(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch.Event) and instance.device.type == device_name()


class Event(metaclass=_AnyOfOurEvents):
    """Makes a `torch.Event` from CUDA's parameters. PyTorch's streams refuse a subclass."""

    def __new__(
        cls,
        enable_timing: bool = False,
        blocking: bool = False,
        interprocess: bool = False,
        external: bool = False,
    ) -> Any:
        return torch.Event(
            device_name(), enable_timing=enable_timing, blocking=blocking, interprocess=interprocess
        )


def current_stream(device: Device = None) -> torch.Stream:
    require_ours(device)
    return torch.accelerator.current_stream()


def default_stream(device: Device = None) -> torch.Stream:
    device_type = current_stream(device).device_type
    return torch.Stream(stream_id=0, device_index=0, device_type=device_type)


def set_stream(stream: torch.Stream | None) -> None:
    if stream is not None:
        require_ours(stream.device)
        torch.accelerator.set_stream(stream)


@contextlib.contextmanager
def stream(stream: torch.Stream | None) -> Iterator[None]:
    before = current_stream()
    set_stream(stream)
    try:
        yield
    finally:
        if stream is not None:
            set_stream(before)


def is_current_stream_capturing() -> bool:
    return False
