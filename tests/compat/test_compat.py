"""`compat/`. The first import names the device, so the tests beside this run in other processes."""

import pytest

from tests.support import ROOT, run_python

UNSET = {"BELLOWS_SIZES": "", "XLA_EXPERIMENTAL": "", "HF_HUB_OFFLINE": "1"}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Installed apart, since its mere presence changes what Transformers does."""
    folder = tmp_path_factory.mktemp("compat")
    options = ["--no-build-isolation", "--no-index", "--target", folder]
    run_python("-m", "pip", "install", *options, ROOT / "compat")
    return [folder]


def run_tests(paths, *names, **settings):
    files = [f"tests/compat/{name}.py" for name in names]
    options = ["-q", "--tb=short", "-p", "no:cacheprovider"]
    run_python("-m", "pytest", *options, *files, paths=paths, **UNSET | settings)


def test_with_plain_sizes(installed):
    names = ("programs", "interface", "moving", "mixed_precision", "loops", "helpers", "libraries")
    run_tests(installed, *names, PJRT_DEVICE="CPU")


def test_with_dynamic_sizes(installed):
    run_tests(installed, "programs", "dynamic_sizes", XLA_EXPERIMENTAL="nonzero:masked_select")


def test_two_processes(installed, tmp_path):
    result = run_python(
        "-m", "tests.compat.two_processes", tmp_path, paths=installed, CPU_NUM_DEVICES="2"
    )
    assert result.stdout == "2 processes agree\n"


def test_functions_and_checkpoints_in_two_processes(installed, tmp_path):
    script = ["-m", "tests.compat.functions", tmp_path]
    assert run_python(*script, paths=installed, CPU_NUM_DEVICES="2").stdout == "functions agree\n"


def test_on_pjrt_with_debugging_output(installed, tmp_path):
    pytest.importorskip("xla_plugins.xla_cpu_pjrt")
    script = """import torch, torch_xla, torch_bellows._C
total = torch.arange(4.0).to("xla").exp2().sum()
torch_xla.sync()
print(total.device, total.item(), torch_bellows._C.uses_pjrt(), torch_xla.runtime.device_type())
assert torch_xla.debug.metrics.metric_data("ExecuteTime")[1] > 0
"""
    settings = {"PT_XLA_DEBUG_LEVEL": "2", "XLA_METRICS_FILE": str(tmp_path / "metrics")}
    result = run_python(
        "-c", script, paths=installed, BELLOWS_BACKEND="pjrt", PJRT_DEVICE="CPU", **settings
    )
    assert result.stdout == "xla:0 15.0 True CPU\n"
    assert "Compilation Analysis: <string>:3: no graph like it" in result.stderr
    assert "Execution Analysis: <string>:3: sync() was called" in result.stderr
    assert (tmp_path / "metrics").read_text().startswith("[MetricsData; step=1]\nMetric: Compile")


def test_bellows_keeps_its_name_if_it_comes_first(installed):
    script = "import torch_bellows, torch_xla; print(torch_xla.device())"
    assert run_python("-c", script, paths=installed).stdout == "bellows:0\n"


def test_the_import_alone_gives_what_the_examples_use(installed):
    script = """import torch, torch_xla
assert torch_xla.utils.utils.SampleGenerator and torch_xla.core.xla_model.RateTracker
assert torch_xla.experimental.eager_mode and torch_xla.backends.set_mat_mul_precision
torch.distributed.init_process_group("xla", init_method="xla://")
print(torch.distributed.get_world_size())
torch.distributed.destroy_process_group()
"""
    assert run_python("-c", script, paths=installed).stdout == "1\n"


def test_a_wrong_device_lists_the_valid_ones(installed):
    result = run_python("-c", "import torch_xla", status=1, paths=installed, PJRT_DEVICE="NPU")
    assert "PJRT_DEVICE=NPU is not valid. The valid values are: CPU, CUDA" in result.stderr
