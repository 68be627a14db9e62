"""The switch from one device to all devices of the process."""

import os

from torch_bellows import _C, _pjrt, _startup

_ALL_ACCELERATORS = 0
# Each is a thread, and XLA's collectives make all of them meet.
_MOST_CPU_DEVICES = 256

_device_count: int | None = None


def is_on() -> bool:
    return _device_count is not None


def has_several_devices() -> bool:
    return _device_count is not None and _device_count > 1


def device_count() -> int:
    """Before the switch, the count that it would give. Accelerators are not opened to find it."""
    if _device_count is not None:
        return _device_count
    return _cpu_device_count() if _pjrt.hardware_of(_startup.plugin()) == "CPU" else 1


def turn_on() -> None:
    """With one CPU device, the back end stays as it is."""
    global _device_count
    if is_on():
        return
    plugin = _startup.plugin()
    hardware = _pjrt.hardware_of(plugin)
    count = _cpu_device_count() if hardware == "CPU" else _ALL_ACCELERATORS
    if count != 1:
        # XLA would warn at each compile that it has a newer partitioner.
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
        count = _C.use_devices(plugin or _cpu_plugin(), hardware, count)
    _device_count = count


def _cpu_device_count() -> int:
    given = os.environ.get("CPU_NUM_DEVICES") or "1"
    if not given.isdecimal() or not 1 <= int(given) <= _MOST_CPU_DEVICES:
        raise ValueError(
            f"CPU_NUM_DEVICES={given} is not valid. It must be from 1 to {_MOST_CPU_DEVICES}."
        )
    return int(given)


def _cpu_plugin() -> str:
    for path in _pjrt.installed_plugins():
        if _pjrt.hardware_of(path) == "CPU":
            return str(path)
    raise RuntimeError(
        "SPMD on several devices runs on XLA, whose plugin for the CPU is not installed. "
        "Install 'torch-bellows[xla]', or unset CPU_NUM_DEVICES."
    )
