"""SPMD changes the back end of its process, so each of these starts one."""

import pytest

from tests.support import ROOT, run_python

COMPAT = [ROOT / "compat"]
PLAIN = {"BELLOWS_BACKEND": "", "BELLOWS_SIZES": "", "PJRT_DEVICE": "CPU"}

ONE_DEVICE = """
import pytest, torch, torch_xla, torch_bellows
import torch_xla.distributed.spmd as xs, torch_xla.runtime as xr

mesh = xs.Mesh([0], (1, 1), ("data", "model"))
with pytest.raises(ValueError, match="It was given 4, and there is 1. On a CPU, CPU_NUM_DEVICES"):
    xs.Mesh(range(4), (2, 2))

def gradient(mark, mark_both_ways):
    x, weight = torch.ones(4, 6).to("xla"), torch.ones(6, 2).to("xla").requires_grad_()
    product = mark(x) @ mark(weight)
    mark(product)
    mark_both_ways(product).square().sum().backward()
    return torch_bellows.graph_text(weight.grad), weight.grad.tolist()

plain = gradient(lambda x: x, lambda x: x)
torch_bellows.reset_counters()
xr.use_spmd()
assert xr.is_spmd() and xr.global_runtime_device_count() == 1
spec = ("data", "model")
marked = gradient(
    lambda x: xs.mark_sharding(x, mesh, spec),
    lambda x: xs.mark_sharding_with_gradients(x, mesh, spec),
)
assert marked == plain
counters = torch_bellows.counters()
assert (counters["executions"], counters["plans"]) == (1, 0), counters
(shard,) = xs.mark_sharding(torch.ones(2, 3).to("xla"), mesh, spec).local_shards
print(shard.shard_device, shard.unpadded_data.sum().item())
"""

BEFORE_THE_SWITCH = """
import os, pytest, torch, torch_xla.distributed.spmd as xs, torch_xla.runtime as xr
from unittest import mock

mesh = xs.get_1d_mesh("data")
with pytest.raises(RuntimeError, match="use_spmd"):
    xs.mark_sharding(torch.ones(4).to("xla"), mesh, ("data",))
with pytest.raises(NotImplementedError, match="mark_sharding"):
    xr.use_spmd(auto=True)
for name, value, error, message in [
    ("CPU_NUM_DEVICES", "four", ValueError, "CPU_NUM_DEVICES=four is not valid"),
    ("CPU_NUM_DEVICES", "100000", ValueError, "from 1 to 256"),
    ("WORLD_SIZE", "2", NotImplementedError, "from one process"),
]:
    with mock.patch.dict(os.environ, {name: value}), pytest.raises(error, match=message):
        xr.use_spmd()
with mock.patch("torch_bellows._pjrt.installed_plugins", list):
    with pytest.raises(RuntimeError, match=r"torch-bellows\\[xla\\]"):
        xr.use_spmd()
print(mesh.shape()["data"], xr.is_spmd())
"""


def test_on_four_devices():
    pytest.importorskip("xla_plugins.xla_cpu_pjrt")
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", "tests/compat/spmd.py"]
    settings = PLAIN | {"CPU_NUM_DEVICES": "4", "XLA_EXPERIMENTAL": "nonzero"}
    run_python("-m", "pytest", *options, paths=COMPAT, **settings)


@pytest.mark.parametrize("backend", ["cpu", "pjrt"])
def test_with_one_device_annotations_change_no_graph(backend):
    pytest.importorskip("xla_plugins.xla_cpu_pjrt")
    settings = PLAIN | {"CPU_NUM_DEVICES": "", "BELLOWS_BACKEND": backend}
    assert run_python("-c", ONE_DEVICE, paths=COMPAT, **settings).stdout == "CPU:0 6.0\n"


def test_a_switch_that_cannot_work_says_why():
    result = run_python("-c", BEFORE_THE_SWITCH, paths=COMPAT, CPU_NUM_DEVICES="4", **PLAIN)
    assert result.stdout == "4 False\n"
