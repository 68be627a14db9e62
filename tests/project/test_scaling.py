"""Many threads, judged by counts, which need no cores."""

import copy
import runpy

import pytest
import torch

import torch_bellows
from tests.compare import assert_same
from tests.memory.peaks import PeakMemory
from tests.support import ROOT, seeded_randn

MANY_THREADS = (16, 64)


@pytest.fixture(autouse=True)
def _restore_threads():
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


@pytest.mark.parametrize("name", ["gpt", "masked_lm_head"])
def test_more_threads_are_not_woken_much_more_often(name):
    model = runpy.run_path(str(ROOT / "bench" / "workloads.py"))["WORKLOADS"][name]()
    batch = model.batch(torch.Generator().manual_seed(1), 0)
    regions, losses = {}, {}
    for threads in (2, *MANY_THREADS):
        torch.set_num_threads(threads)
        own = copy.deepcopy(model).to("bellows")
        optimizer = torch.optim.AdamW(own.parameters(), fused=True)
        for _ in range(2):
            before = torch_bellows._C.parallel_regions()
            optimizer.zero_grad()
            losses[threads] = own(*(tensor.to("bellows") for tensor in batch))
            losses[threads].backward()
            optimizer.step()
            torch_bellows.sync(wait=True)
            regions[threads] = torch_bellows._C.parallel_regions() - before
    for threads in MANY_THREADS:
        assert 0 < regions[threads] <= 1.5 * regions[2], regions
        assert_same(losses[threads], losses[2])


def peak_of_a_step(width, rows, activation):
    layers = [torch.nn.Linear(width, width), activation, torch.nn.Linear(width, width)]
    model, x = (
        torch.nn.Sequential(*layers).to("bellows"),
        seeded_randn(0, rows, width).to("bellows"),
    )
    with PeakMemory() as peak:
        model(x).square().mean().backward()
        torch_bellows.sync(wait=True)
    return peak.bytes


def test_memory_does_not_grow_with_the_threads():
    peaks = {}
    for threads in (2, *MANY_THREADS):
        torch.set_num_threads(threads)
        peaks[threads] = peak_of_a_step(768, 6144, torch.nn.LeakyReLU())
    assert max(peaks.values()) <= 3 * peaks[2], peaks


def test_a_plan_for_a_narrow_model_serves_a_wide_one():
    torch.set_num_threads(8)
    alone = peak_of_a_step(2048, 768, torch.nn.Softsign())
    peak_of_a_step(64, 256, torch.nn.Hardswish())
    assert peak_of_a_step(2048, 768, torch.nn.Hardswish()) <= 1.5 * alone
