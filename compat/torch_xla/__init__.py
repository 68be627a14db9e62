"""The PyTorch/XLA interface, on the Bellows device."""

from torch_xla import _settings

__version__ = "2.9.0+bellows"

_settings.start_bellows()

import torch  # noqa: E402

import torch_bellows  # noqa: E402
from torch_xla import _XLAC, experimental, runtime  # noqa: E402
from torch_xla._launch import launch  # noqa: E402
from torch_xla._steps import compile, step, sync  # noqa: E402
from torch_xla.distributed import xla_backend as _xla_backend  # noqa: E402, F401

__all__ = [
    "_XLAC",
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
    return [f"{runtime.device_type()}:{runtime.global_ordinal()}"]


def device_count() -> int:
    return 1


def manual_seed(seed: int, device: torch.device | str | None = None) -> None:
    """Seeds the device alone. `torch.manual_seed` seeds the CPU too."""
    torch.get_device_module(torch_bellows.device()).manual_seed(seed)
