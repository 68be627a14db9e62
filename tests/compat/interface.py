"""The interface within one process, with plain sizes."""

import collections
import copy
import importlib.metadata
import io
import re
import threading

import pytest
import torch

import torch_xla
import torch_xla.amp
import torch_xla.core.xla_model as xm
import torch_xla.debug.metrics as met
import torch_xla.distributed.parallel_loader as pl
import torch_xla.distributed.xla_multiprocessing as xmp
import torch_xla.runtime as xr
from tests.compare import assert_same


@pytest.fixture(autouse=True)
def _cleared():
    met.clear_all()


def executions():
    return (met.metric_data("ExecuteTime") or [0])[0]


def test_the_device_is_xla():
    tensor = torch.ones(2).to("xla")
    assert tensor.device == torch_xla.device() == xm.xla_device() == torch.device("xla:0")
    assert tensor.is_xla and not tensor.cpu().is_xla
    assert repr(tensor) == "tensor([1., 1.], device='xla:0')"
    assert torch_xla.devices() == [tensor.device] and torch_xla.device_count() == 1
    assert xm.xla_device_hw(tensor.device) == xr.device_type() == "CPU"
    assert (xr.world_size(), xr.global_ordinal()) == (1, 0)
    assert torch_xla.real_devices() == xm.xla_real_devices() == ["CPU:0"]
    assert xm.xla_replication_devices() == ["CPU:0"] and xm.xla_device_kind()
    assert xm.xla_device(devkind="TPU") == tensor.device
    assert importlib.metadata.version("torch_xla") == torch_xla.__version__
    with pytest.raises(IndexError, match="one device"):
        torch_xla.device(1)


def test_sizes_are_plain():
    size = (torch.arange(9).to("xla") > 5).nonzero().shape[0]
    assert type(size) is int and size == 3


def test_metrics_come_from_real_counts():
    for _ in range(3):
        matrix = torch.eye(3).to("xla").sinh().cosh().sinh()
        torch_xla.sync()
    torch.linalg.qr(matrix)
    assert (executions(), met.metric_data("CompileTime")[0]) == (3, 1)
    expected = {"xla::sinh": 6, "aten::linalg_qr": 1, "CachedCompile": 2, "UncachedCompile": 1}
    assert {name: met.counter_value(name) for name in expected} == expected
    assert met.executed_fallback_ops() == ["aten::linalg_qr"]
    pattern = r"Metric: ExecuteTime\n  TotalSamples: 3\n  Accumulator: (\d+m?s)*\d{3}\.\d{3}us\n"
    assert re.search(pattern, met.metrics_report())
    assert "Counter: xla::cosh\n  Value: 3\n" in met.metrics_report()
    assert "aten::linalg_qr" in met.short_metrics_report()
    assert "xla::" not in met.short_metrics_report()
    met.clear_all()
    assert met.metrics_report() == "" and met.counter_value("xla::sinh") is None


def test_a_first_execution_is_not_charged_to_compiling():
    x = torch.ones(600, 600).to("xla")
    (x @ x @ x).sum().item()
    assert met.metric_data("ExecuteTime")[1] > 0 and met.metric_data("CompileTime")[1] > 0


def test_memory_info_counts_what_is_held():
    before = xm.get_memory_info()
    held = torch.ones(2**18).to("xla") + 1
    torch_xla.sync()
    after = xm.get_memory_info(held.device)
    assert after["bytes_used"] - before["bytes_used"] == 2**20
    assert after["bytes_used"] <= after["peak_bytes_used"] < after["bytes_limit"]


def test_the_rate_tracker_smooths_its_rate(monkeypatch):
    with monkeypatch.context() as patches:
        patches.setattr("time.time", iter([0, 2, 3, 4]).__next__)
        tracker, rates = xm.RateTracker(smooth_factor=0.25), []
        for _ in range(2):
            tracker.add(16)
            rates.append(tracker.rate())
        rates.append(tracker.global_rate())
    assert rates == [8, 14, 8]


def test_step_and_compile_each_make_one_execution():
    x = torch.arange(3.0).to("xla")
    with torch_xla.step():
        y = x * 2
    assert executions() == 1
    z = torch_xla.compile(lambda value: value + y)(x)
    xm.wait_device_ops()
    assert executions() == 2 and z.tolist() == [0, 3, 6]


def test_compile_enforces_its_limits():
    x = torch.eye(3).to("xla")
    with pytest.raises(RuntimeError, match="linalg_qr"):
        torch_xla.compile(torch.linalg.qr, full_graph=True)(x)
    limited = torch_xla.compile(lambda f: f(x).tan(), max_different_graphs=1)
    assert torch.equal(limited(torch.erf), limited(torch.erf))
    with pytest.raises(RuntimeError, match="needed 2 different graphs"):
        limited(torch.atan)


def test_the_limit_counts_graphs_that_were_compiled_elsewhere():
    def work(x, flip):
        return x * x if flip else x + x

    x = torch.ones(4).to("xla")
    for flip in (False, True):
        kept = work(x, flip)
        torch_xla.sync()
    limited = torch_xla.compile(work, max_different_graphs=1)
    kept = limited(x, False), limited(torch.ones(9).to("xla"), False)
    for same_function in (limited, torch_xla.compile(work, max_different_graphs=1)):
        with pytest.raises(RuntimeError, match="work has needed 2 different graphs"):
            same_function(x, True)
    assert limited(x, False).tolist() == kept[0].tolist()


def test_a_step_runs_earlier_closures_first_and_ends_after_an_error():
    seen = []
    xm.add_step_closure(seen.append, ["before"])
    with pytest.raises(KeyError), torch_xla.step():
        seen.append("within")
        xm.add_step_closure(seen.append, ["after"])
        raise KeyError
    assert seen == ["before", "within", "after"]


def test_a_compiled_function_stays_one_graph_in_eager_mode():
    x = torch.ones(3).to("xla")
    with torch_xla.experimental.eager_mode_context(True):
        y = torch_xla.compile(lambda: x.sin().cos().exp())()
        assert executions() == 1
        y = y.sin().cos()
        assert executions() == 3


def test_an_asynchronous_closure_lets_the_script_go_on():
    may_end, has_ended, seen = threading.Event(), threading.Event(), []
    xm.add_step_closure(may_end.wait, [60], run_async=True)
    total = torch.ones(4).to("xla").sum()
    xm.add_step_closure(lambda: seen.append(total.item()), run_async=True)
    xm.add_step_closure(lambda: 1 / 0, run_async=True)
    xm.add_step_closure(has_ended.set, run_async=True)
    torch_xla.sync()
    assert seen == []
    may_end.set()
    assert has_ended.wait(60) and seen == [4]
    with pytest.raises(RuntimeError, match="closure failed: ZeroDivisionError"):
        torch_xla.sync()


def test_a_closure_from_another_thread_runs_at_this_ones_step():
    seen = []
    thread = threading.Thread(target=xm.add_step_closure, args=(seen.append, [1]))
    thread.start()
    thread.join()
    assert xm.mesh_reduce("tag", 4, sum) == 4 and seen == [1]


def test_a_forked_stream_goes_back():
    with xm.fork_rng():
        first = torch.rand(4, device="xla")
    with xm.fork_rng(enabled=False):
        second = torch.rand(4, device="xla")
    assert torch.equal(first, second) and not torch.equal(first, torch.rand(4, device="xla"))


def test_launch_passes_the_local_rank_under_torchrun(monkeypatch):
    for name, value in {"WORLD_SIZE": 8, "RANK": 5, "LOCAL_RANK": 1}.items():
        monkeypatch.setenv(name, str(value))
    seen = []
    torch_xla.launch(seen.append)
    xmp.spawn(seen.append)
    assert seen == [1, 5]


def test_a_closure_runs_once_after_the_step():
    seen = []
    xm.add_step_closure(lambda x: seen.append(x.item()), args=(torch.ones(4).to("xla").sum(),))
    assert seen == []
    xm.mark_step()
    xm.mark_step()
    assert seen == [4] and executions() == 1


@pytest.mark.parametrize("seed", [7, 2**50, 2**63 + 1])
@pytest.mark.parametrize("earlier_draws", [0, 3])
def test_the_rng_state_is_one_int64_that_replays(seed, earlier_draws):
    torch_xla.manual_seed(seed)
    for _ in range(earlier_draws):
        torch.rand(4, device="xla")
    state = torch.tensor(xm.get_rng_state())
    first, second = torch.rand(4, device="xla"), torch.rand(4, device="xla")
    xm.set_rng_state(state.item())
    assert torch.equal(torch.rand(4, device="xla"), first) and not torch.equal(first, second)


def test_saved_and_copied_models_keep_their_values():
    model = torch.nn.BatchNorm1d(3).to("xla")
    model(torch.arange(6.0).view(2, 3).to("xla"))
    file = io.BytesIO()
    xm.save(copy.deepcopy(model).state_dict(), file)
    file.seek(0)
    loaded = torch.load(file)
    assert loaded["running_mean"].is_cpu
    assert_same(loaded["running_mean"], torch.tensor([0.15, 0.25, 0.35]))
    assert loaded._metadata == model.state_dict()._metadata


def test_the_loader_moves_batches_and_ends_steps():
    pair = collections.namedtuple("pair", "values name")
    batches = [{"pair": pair(torch.full((2,), float(i)), "text")} for i in range(3)]
    loader = pl.MpDeviceLoader(batches, xm.xla_device(), loader_prefetch_size=4)
    sums = [batch["pair"].values.sum() for batch in loader]
    assert len(loader) == executions() == 3 and sums[0].is_xla
    assert [total.item() for total in sums] == [0, 2, 4]
    assert batches[0]["pair"].values.is_cpu


def test_one_process_is_a_whole_world(capsys):
    x = torch.arange(2.0).to("xla")
    assert xm.all_reduce(xm.REDUCE_SUM, x, scale=3).tolist() == [0, 3]
    assert xm.all_gather(x).tolist() == xm.reduce_scatter("sum", x, 1, 0, 1).tolist() == [0, 1]
    assert (
        xm.all_to_all(x, 0, 0, 1).tolist() == xm.collective_permute(x, [[0, 0]]).tolist() == [0, 1]
    )
    assert xm.collective_permute(x, []).tolist() == [0, 0]
    assert xm.rendezvous("tag", b"a") == [b"a"] and xm.mesh_reduce("tag", 4, sum) == 4
    xmp.spawn(xm.master_print, args=("spawned",))
    assert capsys.readouterr().out == "0 spawned\n"
    with pytest.raises(ValueError, match="must be one of sum"):
        xm.all_reduce("mean", x)
    with pytest.raises(ValueError, match="split_count must be the group's size, 1"):
        xm.all_to_all(x, 0, 0, 2)
    for pairs in ([[0, 1]], [[0, 0], [0, 0]]):
        with pytest.raises(ValueError, match="must be below 1, and may send once"):
            xm.collective_permute(x, pairs)


def test_stablehlo_is_shown_without_executing():
    assert "stablehlo.tanh" in xm.get_stablehlo([torch.ones(2).to("xla").tanh()])
    assert executions() == 0


def test_mixed_precision_skips_a_step_that_overflowed():
    model = torch.nn.Linear(4, 1).to("xla")
    optimizer, scaler = torch_xla.amp.syncfree.AdamW(model.parameters()), torch_xla.amp.GradScaler()
    for value, changes in ((torch.inf, False), (1.0, True)):
        before = model.weight.detach().cpu()
        optimizer.zero_grad()
        with torch_xla.amp.autocast(xm.xla_device()):
            output = model(torch.full((2, 4), value).to("xla"))
        scaler.scale(output.float().sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        assert output.dtype == torch.bfloat16
        assert torch.equal(model.weight.detach().cpu(), before) != changes


def test_openxla_is_the_devices_back_end():
    layer, x = torch.nn.Linear(3, 2), torch.randn(4, 3)
    moved = copy.deepcopy(layer).to("xla")
    torch.compile(moved, backend="openxla")(x.to("xla")).square().sum().backward()
    layer(x).square().sum().backward()
    torch.testing.assert_close(moved.weight.grad.cpu(), layer.weight.grad)
    assert torch._dynamo.lookup_backend("openxla") is torch._dynamo.lookup_backend("bellows")


def test_what_is_not_provided_says_what_to_use():
    with pytest.raises(NotImplementedError, match=r"not provided by Bellows.*collective_permute"):
        xm.send(torch.ones(2), 1)
