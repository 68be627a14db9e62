"""A short rehearsal. `python -m tests.accelerator --rehearse` is the whole one."""

import json

from tests.pjrt.plugins import needs_plugin
from tests.support import run_python


@needs_plugin
def test_a_race_writes_its_figures(tmp_path):
    options = ("--rehearse", "--no-inductor", "--output", tmp_path)
    assert "passed" in run_python("-m", "tests.accelerator", "detector", *options).stdout
    result = json.loads((tmp_path / "detector.json").read_text())
    assert result["is_rehearsal"] and result["machine"]["plugin"].endswith("xla_cpu_pjrt.so")
    assert list(result["speedup_over"]) == ["eager"]
    assert result["engines"]["bellows"]["counters"]["executions"] == 30


def test_without_a_gpu_it_says_so(tmp_path):
    arguments = ("-m", "tests.accelerator", "gpt2", "--output", tmp_path)
    result = run_python(*arguments, status=1, CUDA_VISIBLE_DEVICES="", BELLOWS_PJRT_PLUGIN="")
    assert "The device does not start" in result.stderr and "PJRT_DEVICE=C" in result.stderr
    assert not list(tmp_path.iterdir())
