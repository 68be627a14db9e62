"""Finds the PJRT plugins that are installed, and chooses one whose hardware is present."""

import os
import sys
from pathlib import Path

from torch_bellows import _hardware

# Libraries within site-packages, best first. Someone who has installed a plugin for an accelerator
# means to use it, so those come before the CPU's. JAX's is the CUDA plugin that the tests compile
# with.
_LIBRARIES = (
    "libtpu/libtpu.so",
    "jax_plugins/xla_cuda13/xla_cuda_plugin.so",
    "jax_plugins/xla_cuda12/xla_cuda_plugin.so",
    "xla_plugins/xla_cuda13_pjrt/xla_gpu_pjrt.so",
    "xla_plugins/xla_cuda12_pjrt/xla_gpu_pjrt.so",
    "xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so",
)
_ABSENCES = {"CUDA": "no NVIDIA GPU is visible", "TPU": "this machine has no TPU chip"}


def _named_tpu_library() -> list[Path]:
    return [Path(name)] if (name := os.environ.get("TPU_LIBRARY_PATH")) else []


def installed_plugins() -> list[Path]:
    """Imports nothing: some of these packages start JAX or a device when they are imported."""
    candidates = (Path(folder, library) for library in _LIBRARIES for folder in sys.path)
    return [path for path in (*_named_tpu_library(), *candidates) if path.is_file()]


def hardware_of(plugin: str | Path) -> str:
    """TPU, CUDA or CPU, going by the library's name."""
    name = Path(plugin).name
    if "libtpu" in name + Path(plugin).resolve().name or Path(plugin) in _named_tpu_library():
        return "TPU"
    return "CUDA" if "gpu" in name or "cuda" in name else "CPU"


def named_plugin(plugin: str) -> str:
    """Without chips, libtpu would ask a cloud's metadata server for them, and wait for minutes."""
    if hardware_of(plugin) == "TPU" and not _hardware.has_tpu():
        raise RuntimeError(f"BELLOWS_PJRT_PLUGIN names a TPU's plugin, but {_ABSENCES['TPU']}.")
    return plugin


def best_plugin(hardware: str = "") -> str:
    installed = [path for path in installed_plugins() if hardware in ("", hardware_of(path))]
    for path in installed:
        if _hardware.is_present(hardware_of(path)):
            return str(path)
    if installed:
        advice = "set PJRT_DEVICE=CPU" if hardware else "install 'torch-bellows[xla]'"
        raise RuntimeError(
            f"The PJRT plugin {installed[0]} cannot be used, since "
            f"{_ABSENCES[hardware_of(installed[0])]}. To run on the CPU, {advice}."
        )
    if hardware not in ("", "CPU"):
        package = "'torch-bellows[cuda]'" if hardware == "CUDA" else "one"
        raise RuntimeError(
            f"PJRT_DEVICE={hardware} needs a PJRT plugin for that hardware, and none is installed. "
            f"Install {package}, name a library in BELLOWS_PJRT_PLUGIN, or set PJRT_DEVICE=CPU."
        )
    raise RuntimeError(
        "BELLOWS_BACKEND=pjrt needs a PJRT plugin, and none is installed. Install "
        "'torch-bellows[cuda]' for an NVIDIA GPU or 'torch-bellows[xla]' for the CPU, or name a "
        "library in BELLOWS_PJRT_PLUGIN."
    )
