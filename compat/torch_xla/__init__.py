"""The PyTorch/XLA interface, on the Bellows device."""

import importlib
import os

from torch_xla import _settings

__version__ = "2.9.0+bellows"

_settings.start_bellows()

import torch  # noqa: E402

import torch_bellows  # noqa: E402
from torch_xla import _XLAC, _missing, backends, experimental, runtime  # noqa: E402
from torch_xla._launch import launch  # noqa: E402
from torch_xla._steps import compile, step, sync  # noqa: E402

__all__ = [
    "_XLAC",
    "backends",
    "compile",
    "device",
    "device_count",
    "devices",
    "experimental",
    "launch",
    "manual_seed",
    "real_devices",
    "runtime",
    "step",
    "sync",
]


def device(index: int | None = None) -> torch.device:
    if index not in (None, 0):
        raise IndexError(f"each process has one device, with index 0, not {index}")
    return torch_bellows.device()


def devices() -> list[torch.device]:
    return [device()]


def real_devices() -> list[str]:
    """With SPMD, all that stand behind the one device that tensors name."""
    first = runtime.process_index() * device_count()
    return [f"{runtime.device_type()}:{first + index}" for index in range(device_count())]


def device_count() -> int:
    return runtime.addressable_runtime_device_count() if runtime.is_spmd() else 1


def manual_seed(seed: int, device: torch.device | str | None = None) -> None:
    """Seeds the device alone. `torch.manual_seed` seeds the CPU too."""
    torch.get_device_module(torch_bellows.device()).manual_seed(seed)


_missing.install()

# It registers the back end and the rendezvous that are named "xla".
importlib.import_module("torch_xla.distributed.xla_backend")

_settings.start_spmd_if_asked()
if os.environ.get("XLA_USE_EAGER_DEBUG_MODE") == "1":
    experimental.eager_mode(True)
