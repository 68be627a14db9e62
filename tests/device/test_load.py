"""Long programs, long loops and large tensors."""

import gc
import pathlib
import resource
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import torch_bellows
from tests.compare import assert_same
from tests.device.support import batch, classifier, train_step
from tests.memory.peaks import MIB, PeakMemory


def resident_bytes():
    return int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def on_a_small_stack(function):
    before = threading.stack_size(MIB)
    try:
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(function).result()
    finally:
        threading.stack_size(before)


def test_a_long_chain_takes_linear_work_and_little_stack():
    """No piece is longer than a constant, and the pieces are as many as the chain is long."""

    def chain(operators):
        torch_bellows.reset_counters()
        x, longest = torch.zeros(4, dtype=torch.int64).to("bellows"), 0
        for done in range(operators):
            x = x + 1
            if done % 4999 == 0:
                longest = max(longest, torch_bellows.graph_text(x).count("\n"))
        assert x.tolist() == [operators] * 4
        return longest, torch_bellows.counters()

    short_piece, short = on_a_small_stack(lambda: chain(25_000))
    long_piece, long = on_a_small_stack(lambda: chain(100_000))
    assert long_piece <= 2 * short_piece
    assert 1 < long["executions"] <= 4 * short["executions"]
    assert long["plans"] <= 3


@pytest.mark.parametrize(
    "link",
    [
        lambda x: x[x >= 0],
        lambda x: x.flip(0)[:, None].expand(-1, 2)[:, 0].clone(),
        lambda x: x.index_fill_(0, x[:1].clone(), 0),
    ],
    ids=["selections", "views", "checked writes"],
)
def test_deep_graphs_are_run_and_dropped_without_recursion(link):
    def chain(device, read):
        x = torch.arange(4).to(device)
        for _ in range(3000):
            x = link(x)
        return x.tolist() if read else None

    on_a_small_stack(lambda: chain("bellows", read=False))
    assert on_a_small_stack(lambda: chain("bellows", read=True)) == chain("cpu", read=True)


@torch.no_grad()
def test_an_evaluation_loop_that_never_reads_holds_bounded_memory():
    model, images = nn.Linear(1024, 2), torch.randn(1024, 1024)
    expected = (model(images).argmax(1) == 0).sum().item()
    model.to("bellows")
    steps, correct = 200, 0
    with PeakMemory() as peak:
        for _ in range(steps):
            correct += (model(images.to("bellows")).argmax(1) == 0).sum()
        assert correct.item() == steps * expected
    assert peak.bytes < 32 * MIB < steps * images.nbytes / 4


def test_memory_is_flat_while_counts_and_the_learning_rate_change():
    model = classifier("bellows")
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.999)

    def train(steps):
        for step in range(steps):
            inputs, labels = batch("bellows", 40 + step % 23)
            chosen = inputs[:, 0] > 0
            train_step(model, optimizer, inputs[chosen], labels[chosen])
            schedule.step()
        gc.collect()
        return torch.accelerator.memory_allocated(), resident_bytes()

    allocated, resident = train(23 * 4)
    torch_bellows.reset_counters()
    allocated_later, resident_later = train(23 * 87)
    assert allocated_later <= allocated
    assert resident_later <= resident + MIB
    assert torch_bellows.counters()["compiles"] == 0


def test_the_cache_of_plans_forgets_the_least_recent():
    x = torch.ones(3).to("bellows")

    def is_planned_anew(number):
        torch_bellows.reset_counters()
        results = [x + 1 if number >> bit & 1 else x * 2 for bit in range(11)]
        torch_bellows.sync()
        assert results[0].tolist() == [2, 2, 2]
        return torch_bellows.counters()["plans"] > 0

    for number in range(1100):
        is_planned_anew(number)
    assert not is_planned_anew(1099)
    assert is_planned_anew(0)


@torch.no_grad()
def test_a_sparse_selection_takes_memory_by_its_count():
    places = torch.tensor([5, 77_777_777, 99_999_999])
    layer = nn.Linear(1, 8192)
    expected = layer(places[:, None] / 1e8)
    layer.to("bellows")
    with PeakMemory() as peak:
        mask = torch.zeros(100_000_000, dtype=torch.bool, device="bellows")
        mask[places.to("bellows")] = True
        with torch_bellows.strict():
            result = layer(mask.nonzero() / 1e8)
        assert_same(result.cpu(), expected)
    assert peak.bytes < mask.nbytes + 4 * MIB


def test_a_tensor_past_two_to_the_31_elements():
    rows, columns = 2**15 + 1, 2**16
    last = rows * columns - 1
    x = torch.zeros(rows, columns, dtype=torch.bool, device="bellows")
    x[-1, -3:] = True
    torch_bellows.sync()
    x &= torch.arange(columns, device="bellows") != columns - 2
    assert x.view(-1)[torch.tensor([0, last]).to("bellows")].tolist() == [False, True]
    assert x.sum().item() == 2
    assert x[:, -1].nonzero().tolist() == [[rows - 1]]
    assert x.view(-1).nonzero().flatten().tolist() == [last - 2, last]
    del x
    torch.accelerator.empty_cache()
