"""The real plugins, and the tools that tests build around them."""

import functools
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support import run_python
from torch_bellows import _pjrt

TOOLS = Path(__file__).parent / "tools"


def _installed(name):
    return next((path for path in _pjrt.installed_plugins() if path.name == name), None)


CPU_PLUGIN = _installed("xla_cpu_pjrt.so")
CUDA_PLUGIN = _installed("xla_cuda_plugin.so")
needs_plugin = pytest.mark.skipif(CPU_PLUGIN is None, reason="xla-cpu-pjrt is not installed")

# What Bellows asks of the CPU plugin when it knows it for that.
CPU_FLAGS = (
    "--xla_cpu_enable_fast_min_max=false --xla_cpu_use_xnnpack=false "
    "--xla_disable_hlo_passes=cse_barrier_expander"
)


@functools.cache
def built(tool, name):
    """Builds a file of `tools` into a folder of its own. With `.so` in its name it is a library."""
    output = Path(tempfile.mkdtemp(dir=os.environ["BELLOWS_CACHE_DIR"]), name)
    library = ["-shared", "-fPIC", f"-Wl,-soname,{name}"] if ".so" in name else []
    headers = ["-isystem", CPU_PLUGIN.parent / "include"]
    source = TOOLS / f"{tool}.cpp"
    command = ["c++", "-std=c++20", *library, *headers, source, "-o", output, "-ldl"]
    subprocess.run(command, check=True)
    return output


def recording_plugin():
    return built("recording_plugin", "recording_gpu.so")


def run_recorded(folder, *arguments, **settings):
    """Runs Python on the CPU plugin, which poses as a GPU and records into `folder`."""
    defaults = {
        "BELLOWS_BACKEND": "pjrt",
        "BELLOWS_PJRT_PLUGIN": str(recording_plugin()),
        "REAL_PLUGIN": str(CPU_PLUGIN),
        "RECORD_TO": str(folder),
        "POSE_AS": "cuda",
        "DEVICE_BYTES": str(80 << 30),
        "XLA_FLAGS": CPU_FLAGS,
    }
    return run_python(*arguments, **defaults | settings)


def recorded_calls(folder=None):
    """Each as its words. By default, those of this process."""
    path = Path(folder or os.environ["RECORD_TO"], "calls.txt")
    return [line.split() for line in path.read_text().splitlines()] if path.exists() else []
