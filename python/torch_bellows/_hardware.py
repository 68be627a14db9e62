"""Which accelerators this machine has. It only looks at files, so no driver starts."""

import os
from pathlib import Path

ROOT = Path("/")

# The last is the driver under the Windows Subsystem for Linux, which has no such devices.
_NVIDIA_DEVICES = ("dev/nvidiactl", "dev/nvidia0", "usr/lib/wsl/lib/libcuda.so.1")
_GOOGLE = "0x1ae0"
# The disks and network cards of Google's machines have the same vendor.
_TPU_CHIPS = {"0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076"}


def has_nvidia_gpu() -> bool:
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not is_hidden and any((ROOT / name).exists() for name in _NVIDIA_DEVICES)


def has_tpu() -> bool:
    vendors = ROOT.glob("sys/bus/pci/devices/*/vendor")
    return any(
        vendor.read_text().strip() == _GOOGLE
        and vendor.with_name("device").read_text().strip() in _TPU_CHIPS
        for vendor in vendors
    )


def is_present(hardware: str) -> bool:
    return has_tpu() if hardware == "TPU" else has_nvidia_gpu() if hardware == "CUDA" else True
