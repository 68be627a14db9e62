"""What Lightning asks whenever it finds this package, to choose an accelerator."""

from torch_xla import runtime


def num_available_devices() -> int:
    return runtime.addressable_device_count() if runtime.device_type() == "TPU" else 0
