"""`torch.bellows` and `torch.accelerator` answer what tools ask of `torch.cuda`."""

import gc
import threading

import pytest
import torch

import torch_bellows
from tests.compare import assert_same
from tests.support import seeded_randn

MIB = 2**20


def executions():
    return torch_bellows.counters()["executions"]


def test_the_current_stream_follows_blocks_and_belongs_to_its_thread(device):
    module = torch.get_device_module(device)
    default, outer, inner = module.default_stream(), module.Stream(), module.Stream(priority=-1)
    assert len({default, outer, inner}) == 3 and outer.device == device
    assert module.current_stream() == default and isinstance(default, module.Stream)
    seen = []
    with module.stream(outer):
        with inner, module.stream(None):
            assert module.current_stream(device) == torch.accelerator.current_stream() == inner
        thread = threading.Thread(target=lambda: seen.append(module.current_stream()))
        thread.start()
        thread.join()
        assert module.current_stream() == outer and module.default_stream() == default
    with pytest.raises(KeyError), module.stream(outer):
        raise KeyError
    assert seen == [default] == [module.current_stream()]


def test_a_side_stream_changes_no_result_and_cuts_no_graph(device):
    module, host = torch.bellows, seeded_randn(0, 4, 3).requires_grad_()
    side, weight = module.Stream(), host.detach().to(device).requires_grad_()
    side.wait_stream(module.current_stream())
    with module.stream(side):
        batch = seeded_randn(1, 5, 4).pin_memory().to(device, non_blocking=True)
        rows = batch[batch[:, 0] > 0]
        ready = side.record_event(module.Event())
    module.current_stream().wait_event(ready)
    for tensor in (batch, rows, weight):
        tensor.record_stream(module.current_stream())
    (rows @ weight).tanh().sum().backward()
    assert ready.query() and side.query() and isinstance(ready, module.Event)
    assert not any(torch_bellows.counters().values())
    side.synchronize()
    assert executions() == 1
    (rows.cpu() @ host).tanh().sum().backward()
    assert_same(weight.grad, host.grad)


@pytest.mark.parametrize(
    "make_event",
    [lambda: torch.bellows.Event(True), lambda: torch.Event(enable_timing=True)],
    ids=["torch.bellows", "torch"],
)
def test_timing_events_enclose_just_the_work_between_them(device, make_event):
    start, end = make_event(), make_event()
    before = torch.ones(8, device=device).exp()
    start.record()
    assert executions() == 1
    between = before.sin()
    end.record()
    assert executions() == 2
    end.synchronize()
    assert start.elapsed_time(end) == -end.elapsed_time(start) > 0
    assert_same(between, torch.ones(8).exp().sin())
    assert executions() == 2


def test_only_recorded_timing_events_have_a_time():
    plain, timing, unrecorded = (torch.bellows.Event(flag) for flag in (False, True, True))
    plain.record()
    timing.record()
    with pytest.raises((ValueError, RuntimeError), match="enable_timing"):
        plain.elapsed_time(timing)
    with pytest.raises((ValueError, RuntimeError), match="must be recorded"):
        timing.elapsed_time(unrecorded)


def test_memory_statistics_follow_a_tensor(device):
    module = torch.bellows
    gc.collect()
    module.empty_cache()
    module.reset_peak_memory_stats()
    module.reset_accumulated_memory_stats(device)
    before, (free, total) = module.memory_stats(), module.mem_get_info()
    held, reserved = module.memory_allocated(), module.memory_reserved()
    assert (module.max_memory_allocated(), module.max_memory_reserved()) == (held, reserved)
    assert 0 < free <= total and torch.accelerator.get_memory_info() == (free, total)

    x = torch.ones(8 * MIB).to(device)
    assert module.memory_allocated(0) == held + x.nbytes <= module.memory_reserved()
    assert module.mem_get_info(device) == (free - x.nbytes, total)
    assert module.memory_stats()["allocation.all.current"] == before["allocation.all.current"] + 1
    assert f"{held + x.nbytes:,}" in module.memory_summary()
    most_reserved = module.memory_reserved()

    del x
    module.empty_cache()
    assert module.memory_allocated() == held and module.max_memory_allocated() == held + 32 * MIB
    assert module.memory_reserved() < most_reserved == module.max_memory_reserved()
    for name in ("allocated_bytes", "active_bytes", "requested_bytes"):
        assert module.memory_stats_as_nested_dict()[name]["all"] == {
            "current": held,
            "peak": held + 32 * MIB,
            "allocated": 32 * MIB,
            "freed": 32 * MIB,
        }
    module.reset_peak_memory_stats()
    assert module.max_memory_allocated() == held
    assert module.max_memory_reserved() == module.memory_reserved()


def test_the_device_describes_itself(device):
    module = torch.bellows
    properties = module.get_device_properties(device)
    assert properties.name == module.get_device_name() != ""
    assert properties.total_memory == module.mem_get_info()[1]
    assert properties.multi_processor_count == torch.get_num_threads()
    assert module.get_device_capability() == (properties.major, properties.minor) == (0, 0)
    assert module.is_bf16_supported()
    dtypes = torch.accelerator.get_device_capability()["supported_dtypes"]
    assert {torch.bfloat16, torch.float64, torch.complex64} <= dtypes and torch.qint8 not in dtypes


def test_every_form_of_the_generator_state_repeats_the_draws(device):
    module = torch.bellows
    module.seed_all()
    assert module.initial_seed() == module.default_generators[0].initial_seed() != 0
    states, first = module.get_rng_state_all(), torch.rand(4, device=device)
    for restore in (
        lambda: module.set_rng_state_all(states),
        lambda: module.random.set_rng_state(states[0]),
        lambda: module.default_generators[0].set_state(states[0]),
    ):
        assert not torch.equal(torch.rand(4, device=device), first)
        restore()
        assert torch.equal(torch.rand(4, device=device), first)
    with pytest.raises(ValueError, match="2 states"):
        module.set_rng_state_all(states * 2)


@pytest.mark.parametrize(
    "name",
    [
        *("current_stream", "default_stream", "memory_allocated", "reset_peak_memory_stats"),
        *("mem_get_info", "get_device_name", "get_device_properties", "get_device_capability"),
    ],
)
def test_another_device_is_refused(name):
    for other, message in ((1, "not 1"), ("bellows:1", "not 1"), ("cpu", "but got cpu")):
        with pytest.raises(ValueError, match=message):
            getattr(torch.bellows, name)(other)


def test_a_stream_of_another_device_is_refused(device):
    with pytest.raises(ValueError, match="but got cpu"):
        torch.bellows.set_stream(torch.Stream("cpu"))
    with pytest.raises(RuntimeError, match="not of cpu"):
        torch.ones(2, device=device).record_stream(torch.Stream("cpu"))
    with pytest.raises(RuntimeError, match="there is no device"):
        torch.bellows.Stream("bellows:1")
