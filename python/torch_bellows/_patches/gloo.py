"""Tells `torch.distributed` that Gloo serves the device."""

from torch_bellows._naming import device_name


def add_capability(devices_by_backend: dict[str, list[str]]) -> None:
    devices_by_backend["gloo"].append(device_name())


def make_default(backends_by_device: dict[str, str]) -> None:
    backends_by_device[device_name()] = "gloo"
