"""Turns PyTorch/XLA's environment variables into the settings that Bellows starts with."""

import importlib.util
import os
import sys
import warnings

_HARDWARE = {"CPU": "CPU", "CUDA": "CUDA", "GPU": "CUDA", "TPU": "TPU"}


def _wanted_hardware() -> str:
    given = os.environ.get("PJRT_DEVICE", "")
    if given and given not in _HARDWARE:
        valid = ", ".join(_HARDWARE)
        raise ValueError(f"PJRT_DEVICE={given} is not valid. The valid values are: {valid}")
    return _HARDWARE.get(given, "")


def start_spmd_if_asked() -> None:
    from torch_xla import runtime

    if os.environ.get("XLA_USE_SPMD", "0") in ("", "0"):
        return
    if runtime.world_size() > 1:
        warnings.warn("XLA_USE_SPMD has no effect with several processes", stacklevel=3)
    else:
        runtime.use_spmd()


def start_bellows() -> None:
    """Names the device `xla`, unless Bellows has started already."""
    hardware = _wanted_hardware()
    if importlib.util.find_spec("torch_bellows") is None:
        raise ImportError("This torch_xla runs on torch-bellows. Install that first.")
    for name in ("XLA_USE_BF16", "XLA_DOWNCAST_BF16", "XLA_AUTO_SPMD"):
        if os.environ.get(name, "0") not in ("", "0"):
            warnings.warn(f"{name} has no effect on Bellows", stacklevel=3)
    if "torch_bellows" in sys.modules:
        return

    experiments = os.environ.get("XLA_EXPERIMENTAL", "").split(":")
    has_dynamic_sizes = "nonzero" in experiments or "masked_select" in experiments
    defaults = {
        "BELLOWS_SIZES": "symbolic" if has_dynamic_sizes else "int",
        "BELLOWS_BACKEND": "cpu" if hardware in ("", "CPU") else "pjrt",
    }
    added = {name: value for name, value in defaults.items() if not os.environ.get(name)}
    added |= {
        "_BELLOWS_DEVICE_NAME": "xla",
        "_BELLOWS_HARDWARE": hardware,
        "_BELLOWS_INTERFACE_FILE": __file__,
    }
    # They are taken back, so that they do not reach a child process that uses Bellows directly.
    os.environ.update(added)
    try:
        importlib.import_module("torch_bellows")
    finally:
        for name in added:
            del os.environ[name]

    from torch_bellows._patches import patch
    from torch_xla import _patches

    patch.apply(_patches.DEVICE_NAME + _patches.OPENXLA)
    if has_dynamic_sizes:
        patch.apply(_patches.DYNAMIC_SIZES)
