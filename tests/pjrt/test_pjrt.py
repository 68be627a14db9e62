"""The XLA back end. A process chooses its back end once, so most tests here start another."""

from pathlib import Path

import pytest
import torch

import torch_bellows
from tests.pjrt.plugins import CPU_PLUGIN, built, needs_plugin, run_recorded
from tests.support import run_python

HERE = Path(__file__).parent
CAPTURED_LATE_ERROR = "test_a_late_error_leaves_the_weights_as_they_were[6-True]"

SUM = """
import torch, torch_bellows
print((torch.ones(3).to("bellows") * 2).sum().item(), torch_bellows.counters()["compiles"])
"""


@pytest.fixture
def python(tmp_path):
    def run(*arguments, plugin=CPU_PLUGIN, **settings):
        return run_python(
            *arguments,
            BELLOWS_BACKEND="pjrt",
            BELLOWS_PJRT_PLUGIN=str(plugin),
            BELLOWS_CACHE_DIR=str(tmp_path),
            BELLOWS_CHECK="1",
            REAL_PLUGIN=str(CPU_PLUGIN),
            **settings,
        )

    return run


@pytest.fixture
def faulty_plugin():
    return built("faulty_plugin", "faulty.so")


def assert_raised(result, message):
    assert result.stdout == ""
    assert "RuntimeError" in result.stderr and message in result.stderr, result.stderr


@needs_plugin
def test_on_the_device(python):
    selection = [
        HERE / "on_device.py",
        HERE / "on_device_forms.py",
        "tests/device/test_stay_lazy.py",
        "tests/capture/test_arguments.py::test_containers_and_numbers_go_in_and_come_out",
        "tests/capture/test_training.py::test_the_scheduler_may_step_within_the_function",
        f"tests/capture/test_training.py::{CAPTURED_LATE_ERROR}",
        "tests/ops/test_ctc.py::test_over_a_count_of_sequences",
        "tests/ops/test_detection.py::test_nms_at_the_threshold",
        "tests/ops/test_detection.py::test_nms_over_counts",
        "tests/ops/test_detection.py::test_roi_align_over_counts[-1]",
        "tests/ops/test_jagged.py::test_attention_keeps_a_special_value_in_its_sequence",
        "tests/ops/test_sequences.py::test_new_lengths_plan_nothing[lstm]",
        "tests/ops/test_sequences.py::test_over_a_count_of_sequences_or_of_steps",
        "tests/programs/test_programs.py::test_results_are_eagers",
    ]
    python("-m", "pytest", "-q", "-p", "no:cacheprovider", *selection)


@needs_plugin
def test_on_a_plugin_that_poses_as_a_gpu(tmp_path):
    tests = HERE / "on_recording_plugin.py"
    run_recorded(tmp_path, "-m", "pytest", "-q", "-p", "no:cacheprovider", tests)


@needs_plugin
def test_a_steady_step_does_not_wait_for_the_cpu_plugin_either(tmp_path):
    tests = (HERE / "on_recording_plugin.py", "-k", "steady_step")
    run_recorded(tmp_path, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests, POSE_AS="cpu")


@needs_plugin
def test_memory_stays_within_a_multiple_of_eager(python):
    python("-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/memory")


@needs_plugin
def test_a_second_process_compiles_nothing(python):
    assert [python("-c", SUM).stdout for _ in range(2)] == ["6.0 1\n", "6.0 0\n"]


@needs_plugin
def test_a_plugin_need_not_serialize(python, faulty_plugin):
    assert python("-c", SUM, plugin=faulty_plugin, FAULT="serialize").stdout == "6.0 1\n"


@needs_plugin
def test_the_weights_survive_a_compile_error(python, faulty_plugin):
    source = """
import pytest, torch, torch_bellows
weight, index = torch.ones(3).to("bellows"), torch.tensor([2]).to("bellows")
weight += weight[index].sin()
with pytest.raises(RuntimeError, match="failed to compile"):
    torch_bellows.sync()
weight += 1
torch_bellows.sync()
print(weight.tolist())
"""
    assert python("-c", source, plugin=faulty_plugin, FAULT="sine").stdout == "[2.0, 2.0, 2.0]\n"


@needs_plugin
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("old", "has API version 0.10, and Bellows needs 0.54"),
        ("incompatible", "has API version 1."),
        ("compile", "the PJRT plugin failed to compile a graph"),
    ],
)
def test_a_faulty_plugin_raises(python, faulty_plugin, fault, message):
    assert_raised(python("-c", SUM, plugin=faulty_plugin, FAULT=fault, status=1), message)


@needs_plugin
@pytest.mark.parametrize(
    ("path", "message"),
    [
        (HERE / "missing.so", "is not a file"),
        (Path(__file__), "cannot be loaded as a PJRT plugin"),
        (Path(torch.__file__).parent / "lib" / "libc10.so", "does not export GetPjrtApi"),
    ],
    ids=["missing", "text", "library"],
)
def test_a_file_that_is_no_plugin_raises(python, path, message):
    assert_raised(python("-c", SUM, plugin=path, status=1), message)


def test_stablehlo_has_static_shapes_and_evaluates_nothing():
    x = torch.randn(10, 2).to("bellows")
    selected = x[x[:, 0] > 0].tanh()
    torch_bellows.reset_counters()
    module = torch_bellows.stablehlo(selected)
    assert "stablehlo.tanh" in module and "tensor<10x2xf32>" in module and "?" not in module
    assert torch_bellows.counters()["executions"] == 0


def test_stablehlo_has_no_square_of_scores_and_keeps_narrow_factors():
    x = torch.ones(1, 8, 8192, 64, dtype=torch.bfloat16).to("bellows").requires_grad_()
    result = torch.nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)
    module = torch_bellows.stablehlo(result, *torch.autograd.grad(result, x, result))
    assert module.count("stablehlo.while") == 2 and "8192x8192" not in module
    products = [line for line in module.splitlines() if "dot_general" in line]
    assert len(products) == 7 and all(line.count("xbf16>") == 2 for line in products)
