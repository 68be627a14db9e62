"""The modules around a training loop: data, logs, files, profiles, and what is left out."""

import concurrent.futures
import dataclasses
import importlib
import json
import re
import types

import pytest
import torch

import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.debug.metrics as met
import torch_xla.debug.profiler as xp
import torch_xla.experimental.distributed_checkpoint as xc
import torch_xla.utils.serialization as xser
import torch_xla.utils.utils as xu
from tests.compare import assert_identical, assert_same
from tests.support import seeded_randn
from torch_xla import _left_out
from torch_xla.debug.metrics_compare_utils import (
    get_data_points_from_metrics_reports,
    parse_metrics_report,
)
from torch_xla.distributed.parallel_loader import MpDeviceLoader
from torch_xla.test import test_utils


def test_made_up_data_can_be_gone_through_again():
    samples = xu.SampleGenerator("batch", 2)
    assert next(samples) == "batch" and len(samples) == 2
    assert list(samples) == list(samples) == ["batch"] * 2
    one_pass = iter(samples)
    assert [next(one_pass), *one_pass] == ["batch"] * 2
    assert len(list(MpDeviceLoader(samples, "xla"))) == 2
    pairs = xu.FnDataGenerator(torch.sum, 2, torch.ones, dims=[3], count=2)
    assert_identical(list(pairs), [(torch.ones(2, 3), torch.tensor(6.0))] * 2)


def test_small_helpers(monkeypatch):
    monkeypatch.setenv("SETTING", "0")
    assert xu.getenv_as("SETTING", bool, True) is xu.check_env_flag("SETTING") is False
    assert xu.getenv_as("NO_SETTING", int, 4) == 4 and xu.check_env_flag("NO_SETTING", "true")
    assert xu.flatten_nested_tuple([1, (2, xu.as_list(3))]) == (1, 2, 3)
    assert xu.parallel_work(2, pow, [2, 3], [3, 2]) == [8, 9]
    assert len(set(xu.get_free_tcp_ports(3))) == 3
    lines = []
    assert xu.timed(lambda: 7, "took ", lines.append) == 7
    assert re.fullmatch(r"took \d+\.\d{3}ms", *lines)


def test_progress_lines_and_summaries(capsys):
    met.clear_all()
    torch.linalg.qr(torch.eye(2).to("xla").exp())
    written = {}
    writer = types.SimpleNamespace(add_scalar=lambda name, value, _: written.update({name: value}))
    test_utils.print_training_update("xla:0", 3, torch.ones(()).to("xla"), 2, 4, 0, writer)
    test_utils.print_test_update("xla:0", 99.5)
    assert re.sub(r" Time=\d\d:\d\d:\d\d", "", capsys.readouterr().out).splitlines() == [
        "| Training Device=xla:0/0 Epoch=0 Step=3 Loss=1.00000 Rate=2.00 GlobalRate=4.00",
        "| Test Device=xla:0/0 Accuracy=99.50",
    ]
    test_utils.write_to_summary(writer, 1, {"accuracy": 5}, write_xla_metrics=True)
    assert [written[name] for name in ("examples/sec", "accuracy", "aten_ops_sum")] == [2, 5, 1]
    assert written["ExecuteTime__TotalSamples"] == met.metric_data("ExecuteTime")[0]
    assert test_utils.get_summary_writer(None) is None


def test_a_report_is_read_back():
    report = "Metric: A\n  TotalSamples: 2\n  Accumulator: 01m02s500ms\n  Percentiles: 5%=2.00KB\n"
    expected = {"A__TotalSamples": 2, "A__Accumulator_sec": 62.5, "A__Percentile_5_mb": 0.002}
    assert parse_metrics_report(report) == expected
    points = get_data_points_from_metrics_reports([report, "Counter: B\n  Value: 3\n"])
    assert (points["A__TotalSamples"], points["B__Value"]) == ([2, None], [None, 3])


def test_the_precision_is_pytorchs():
    assert torch_xla.backends.get_mat_mul_precision() == "highest"
    for name, own in (("default", "medium"), ("high", "high"), ("highest", "highest")):
        torch_xla.backends.set_mat_mul_precision(name)
        assert torch_xla.backends.get_mat_mul_precision() == name
        assert torch.get_float32_matmul_precision() == own
    with pytest.raises(ValueError, match="default, high, highest"):
        torch_xla.backends.set_mat_mul_precision("medium")


@dataclasses.dataclass
class Snapshot:
    tensors: dict
    note: object = None


def test_a_file_for_each_tensor(tmp_path):
    path, x = tmp_path / "saved", seeded_randn(0, 3)
    xser.save([x.to("xla") * n for n in range(3)], str(path))
    doubled = x.to("xla") * 2
    xser.save(Snapshot({"a": doubled, "same": doubled, "host": x}), path)
    with pytest.raises(TypeError, match="pickle"):
        xser.save(Snapshot({"a": doubled + 1}, note=(n for n in "no")), path)
    files = {file.name for file in tmp_path.rglob("*")}
    assert files == {"saved", "saved.tensors", "tensor_0.pt"}
    loaded = xser.load(path).tensors
    assert_identical(loaded, {"a": x * 2, "same": x * 2, "host": x})
    assert loaded["a"].is_cpu and loaded["a"] is loaded["same"]


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_training_resumes_from_a_managed_checkpoint(tmp_path):
    def start():
        model = torch.nn.Linear(3, 2).to("xla")
        return model, torch.optim.Adam(model.parameters(), 0.1)

    def state():
        return {"model": model.state_dict(), "optimizer": optimizer.state_dict()}

    def train(step):
        optimizer.zero_grad()
        model(seeded_randn(step, 4, 3).to("xla")).square().sum().backward()
        optimizer.step()

    model, optimizer = start()
    manager, saved = xc.CheckpointManager(tmp_path, 2, max_to_keep=2), []
    for step in range(6):
        train(step)
        saved.append((manager.save_async if step else manager.save)(step, state()))
    manager.join()
    assert saved == [True, False] * 3
    expected = model.state_dict()

    (tmp_path / "6").mkdir()
    model, optimizer = start()
    manager = xc.CheckpointManager(tmp_path, 2)
    assert manager.all_steps() == [2, 4]
    xc.prime_optimizer(optimizer)
    manager.restore(4, loaded := state())
    optimizer.load_state_dict(loaded["optimizer"])
    train(5)
    assert_same(model.state_dict(), expected)
    with pytest.raises(ValueError, match=r"Step 6 has no checkpoint. These do: \[2, 4\]"):
        manager.restore(6, state())


@xp.trace_me("forward")
def forward():
    return torch.ones(3).to("xla").exp()


def traced_step():
    with xp.StepTrace("step", step_num=1):
        return forward()


def spans_in(folder):
    (file,) = folder.glob("*.pt.trace.json")
    return {event["name"] for event in json.loads(file.read_text())["traceEvents"]}


def test_a_trace_has_the_spans_and_the_executions(tmp_path):
    xp.start_trace(tmp_path / "new")
    traced_step()
    with pytest.raises(RuntimeError, match="Only one profile"):
        xp.start_trace(tmp_path)
    xp.stop_trace()
    assert spans_in(tmp_path / "new") >= {"step", "forward", "aten::exp", "bellows::execute"}
    with pytest.raises(RuntimeError, match="No profile started"):
        xp.stop_trace()


def test_a_server_traces_the_thread_that_trains(tmp_path):
    server = xp.start_server(0)
    port = server.port
    with pytest.raises(RuntimeError, match=f"cannot listen on port {port}"):
        xp.start_server(port)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        client = pool.submit(xp.trace, f"localhost:{port}", tmp_path, duration_ms=300)
        while not concurrent.futures.wait([client], 0.005).done:
            traced_step()
    client.result()
    assert spans_in(tmp_path) >= {"step", "bellows::execute"}
    del server
    assert xp.start_server(port).port == port
    with pytest.raises(ValueError, match="must be like localhost:9012"):
        xp.trace_detached("localhost", tmp_path)


@pytest.mark.parametrize("path", _left_out.MODULES)
def test_a_module_that_is_left_out_says_what_to_use(path):
    module = importlib.import_module(f"torch_xla.{path}")
    assert not hasattr(module, "anything") and not hasattr(module, "__file__")
    with pytest.raises(NotImplementedError, match=re.escape(_left_out.MODULES[path])):
        module.anything()


def test_a_name_that_is_left_out_fails_only_when_it_is_used():
    from torch_xla.core.xla_builder import Op  # isort: skip
    from torch_xla.experimental.custom_kernel import paged_attention

    class Mine(Op):
        pass

    for stand_in, advice in ((Mine, "PyTorch's operators"), (paged_attention, "no Pallas")):
        with pytest.raises(NotImplementedError, match=f"not provided by Bellows.*{advice}"):
            stand_in()
    assert not hasattr(torch_xla.experimental.custom_kernel, "paged_attention")


def test_any_other_name_is_missing_with_a_hint():
    assert not hasattr(xm, "unheard_of") and not hasattr(torch_xla, "unheard_of")
    with pytest.raises(AttributeError, match="_XLAC._xla_sync_multi .* public functions"):
        torch_xla._XLAC._xla_sync_multi()
    with pytest.raises(ImportError, match="Use scan"):
        from torch_xla.experimental.scan import Builder  # noqa: F401
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("torch_xla.unheard_of")


def test_other_paths_to_the_same_names():
    from torch_xla.amp.syncfree.adamw import AdamW
    from torch_xla.experimental.distributed_checkpoint.manager import CheckpointManager

    assert AdamW is torch_xla.amp.syncfree.AdamW and CheckpointManager is xc.CheckpointManager
    assert torch_xla.experimental.gru.GRU is torch.nn.GRU
    for path in _left_out.PARTS:
        importlib.import_module(f"torch_xla.{path}")


def test_lightning_finds_no_tpu():
    from lightning.fabric.accelerators import XLAAccelerator

    assert not XLAAccelerator.is_available()
