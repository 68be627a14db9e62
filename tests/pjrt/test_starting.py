"""Which plugin a process chooses, and what it claims. The hardware and the plugins are mocks."""

import shutil
import sys

import pytest
import torch

from tests.pjrt.plugins import needs_plugin, recorded_calls, recording_plugin, run_recorded
from torch_bellows import _hardware, _pjrt, _startup

CPU = "xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so"
CUDA = "xla_plugins/xla_cuda13_pjrt/xla_gpu_pjrt.so"
JAX_CUDA = "jax_plugins/xla_cuda13/xla_cuda_plugin.so"
TPU = "libtpu/libtpu.so"

# It sets the rank after the import, as a spawned worker does.
START = """
import os, torch, torch_bellows
os.environ.update({})
print(torch.ones(3).to("bellows").sum().item(), flush=True)
os.system("echo $TPU_VISIBLE_CHIPS")
"""


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text + "\n")
    return str(path)


def add_google_device(root, slot, device):
    write(root / f"sys/bus/pci/devices/0000:00:0{slot}.0/vendor", "0x1ae0")
    write(root / f"sys/bus/pci/devices/0000:00:0{slot}.0/device", device)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """The root of an empty machine, which is also its site-packages."""
    monkeypatch.setattr(_hardware, "ROOT", tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    for name in ("CUDA_VISIBLE_DEVICES", "TPU_LIBRARY_PATH"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path


def test_a_plugin_is_chosen_only_where_its_hardware_is(machine, monkeypatch):
    cpu, _, jax_cuda, tpu = (write(machine / name) for name in (CPU, CUDA, JAX_CUDA, TPU))
    add_google_device(machine, 1, "0x0042")  # A network card.
    assert _pjrt.best_plugin() == cpu
    write(machine / "dev/nvidiactl")
    assert _pjrt.best_plugin() == jax_cuda
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert _pjrt.best_plugin() == cpu
    add_google_device(machine, 2, "0x0063")
    assert _pjrt.best_plugin() == tpu
    monkeypatch.setenv("TPU_LIBRARY_PATH", other := write(machine / "other.so"))
    assert _pjrt.best_plugin() == other


def test_each_refusal_names_its_cause(machine):
    with pytest.raises(RuntimeError, match=r"none is installed.*torch-bellows\[xla\]"):
        _pjrt.best_plugin()
    with pytest.raises(RuntimeError, match=r"none is installed.*torch-bellows\[cuda\]"):
        _pjrt.best_plugin("CUDA")
    write(machine / JAX_CUDA)
    with pytest.raises(RuntimeError, match="no NVIDIA GPU is visible"):
        _pjrt.best_plugin()
    tpu = write(machine / TPU)
    with pytest.raises(RuntimeError, match="no TPU chip.*PJRT_DEVICE=CPU"):
        _pjrt.best_plugin("TPU")
    (machine / "link.so").symlink_to(tpu)
    for name in (tpu, machine / "link.so"):
        with pytest.raises(RuntimeError, match="no TPU chip"):
            _pjrt.named_plugin(str(name))


def test_the_import_warns_only_where_cuda_could_be_used(machine, monkeypatch, recwarn):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    _startup._warn_of_displaced_cuda()
    assert not recwarn
    write(machine / "dev/nvidia0")
    _startup._warn_of_displaced_cuda()
    assert ["backward() on CUDA tensors fails" in str(w.message) for w in recwarn] == [True]


@needs_plugin
@pytest.mark.parametrize(
    ("variables", "options"),
    [
        (
            {"LOCAL_RANK": "3"},
            {"visible_devices": "3", "preallocate": "0", "memory_fraction": "0.95"},
        ),
        (
            {
                "LOCAL_RANK": "3",
                "CUDA_VISIBLE_DEVICES": "5",
                "PJRT_ALLOCATOR_PREALLOCATE": "True",
                "XLA_PYTHON_CLIENT_MEM_FRACTION": ".4",
                "XLA_PYTHON_CLIENT_ALLOCATOR": "cuda_async",
            },
            {
                "visible_devices": "0",
                "preallocate": "1",
                "memory_fraction": "0.4",
                "allocator": "cuda_async",
            },
        ),
    ],
    ids=["default", "set"],
)
def test_a_process_claims_its_own_gpu(tmp_path, variables, options):
    run_recorded(tmp_path, "-c", START.format(variables))
    assert dict(call[1:] for call in recorded_calls(tmp_path) if call[0] == "option") == options


@needs_plugin
def test_a_wrong_memory_fraction_is_refused(tmp_path):
    result = run_recorded(tmp_path, "-c", START.format({}), status=1, XLA_CLIENT_MEM_FRACTION="80")
    assert "XLA_CLIENT_MEM_FRACTION=80 is not valid. It must be a number above 0" in result.stderr


@needs_plugin
@pytest.mark.parametrize("has_chips", [False, True])
def test_a_tpu_library_is_loaded_only_with_chips_and_for_one(tmp_path, has_chips):
    (tmp_path / "libtpu").mkdir()
    shutil.copy(recording_plugin(), tmp_path / TPU)
    add_google_device(tmp_path, 1, "0x005e" if has_chips else "0x001f")
    on_mock_machine = f"""
import importlib.util, pathlib, sys
spec = importlib.util.spec_from_file_location("torch_bellows._hardware", {_hardware.__file__!r})
hardware = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(hardware)
hardware.ROOT = pathlib.Path({str(tmp_path)!r})
"""
    source = on_mock_machine + START.format({"LOCAL_RANK": "2"})
    result = run_recorded(
        tmp_path, "-c", source, paths=[tmp_path], BELLOWS_PJRT_PLUGIN="", POSE_AS="tpu"
    )
    assert result.stdout == "3.0\n\n"
    calls = recorded_calls(tmp_path)
    if not has_chips:
        assert calls == []
        return
    assert dict(call[1:] for call in calls if call[0] in ("variable", "option")) == {
        "TPU_VISIBLE_CHIPS": "2",
        "TPU_CHIPS_PER_PROCESS_BOUNDS": "1,1,1",
        "TPU_PROCESS_BOUNDS": "1,1,1",
        "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
    }
