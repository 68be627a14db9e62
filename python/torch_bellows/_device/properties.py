"""What the device is, and what it can do."""

import dataclasses

import torch

from torch_bellows import _C
from torch_bellows._device.arguments import Device, require_ours
from torch_bellows._device.memory import mem_get_info


@dataclasses.dataclass(frozen=True)
class DeviceProperties:
    name: str
    total_memory: int
    # PyTorch's threads.
    multi_processor_count: int
    # No version of CUDA's hardware, so that a tool picks none of the kernels that need one.
    major: int = 0
    minor: int = 0


def get_device_name(device: Device = None) -> str:
    """The model of the processor, or of the accelerator behind a PJRT plugin."""
    require_ours(device)
    return str(_C.hardware_name())


def get_device_properties(device: Device = None) -> DeviceProperties:
    return DeviceProperties(get_device_name(device), mem_get_info()[1], torch.get_num_threads())


def get_device_capability(device: Device = None) -> tuple[int, int]:
    require_ours(device)
    return DeviceProperties.major, DeviceProperties.minor


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return True


def is_tf32_supported() -> bool:
    return False
