"""What the host asks of a device. test_pjrt.py runs these on the plugin that records its calls."""

import contextlib
import os
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torch_bellows
from tests.accelerator.forms import NARROW_ROOMS, attention_inputs
from tests.compare import assert_identical, assert_same
from tests.pjrt.plugins import recorded_calls

MEGABYTE = 1 << 20


@contextlib.contextmanager
def watched():
    """Gives a function for the block's calls of one kind, each as its other words."""
    start, end = len(recorded_calls()), None
    yield lambda kind: [call[1:] for call in recorded_calls()[start:end] if call[0] == kind]
    end = len(recorded_calls())


def module_text(number):
    return Path(os.environ["RECORD_TO"], f"{number}.mlir").read_text()


def loss_of_all(model, tokens):
    return F.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())


def loss_of_some(model, tokens):
    is_chosen = tokens[:, 1:] % 3 > 0
    return F.cross_entropy(model(tokens[:, :-1][is_chosen]), tokens[:, 1:][is_chosen])


@pytest.mark.parametrize("loss_of", [loss_of_all, loss_of_some])
def test_a_steady_step_with_an_embedding_and_a_cross_entropy_does_not_wait(device, loss_of):
    def train(device, watch):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Embedding(300, 32), nn.Linear(32, 300)).to(device)
        optimizer = torch.optim.AdamW(model.parameters())
        losses = []

        def step():
            tokens = torch.randint(300, (16, 33)).to(device)
            optimizer.zero_grad()
            loss = loss_of(model, tokens)
            loss.backward()
            losses.append(loss.detach())
            optimizer.step()

        for _ in range(3):
            step()
        with watch as calls:
            for _ in range(12):
                step()
        return [loss.cpu() for loss in losses], calls

    losses, calls = train(device, watched())
    assert_same(losses, train("cpu", contextlib.nullcontext())[0])
    assert len(calls("execute")) == 12 and calls("download") == calls("compile") == []
    # The host is held back only when it is four executions ahead.
    assert {later for (later,) in calls("await")} == {"3"}


def test_an_upload_hands_its_memory_over_and_the_statistics_are_the_devices(device):
    torch.ones(1).to(device).neg().item()
    before = torch.bellows.memory_allocated()
    x = torch.randn(MEGABYTE)
    with watched() as calls:
        weight = x.to(device)
        # It is still on the host.
        assert torch.bellows.memory_allocated() == before
        total = weight.abs().max().item()
    assert calls("upload") == [[str(4 * MEGABYTE), "handed_over"]] and total == x.abs().max()
    assert torch.bellows.memory_allocated() == before + 4 * MEGABYTE
    free, capacity = torch.bellows.mem_get_info()
    assert (capacity, capacity - free) == (80 << 30, before + 4 * MEGABYTE)

    # No copy stays on the host, not even after a read.
    for _ in range(2):
        with watched() as calls:
            assert_identical(weight.cpu(), x)
        assert calls("download") == [[str(4 * MEGABYTE)]]
        weight.abs().max().item()

    del weight
    assert torch.bellows.max_memory_allocated() >= before + 4 * MEGABYTE
    torch.bellows.reset_peak_memory_stats()
    assert torch.bellows.max_memory_allocated() == before


def test_a_tensor_is_padded_anew_on_the_device(device):
    def total(x):
        return x.sin().sum(0).cpu()

    for rows in (300, 310):
        total(torch.randn(rows, 512).to(device))
    x = torch.randn(305, 512)
    exact = x.to(device).neg()
    torch_bellows.sync()
    with watched() as calls:
        result = total(exact)
    assert calls("download") == [["2048"]]
    assert all(int(size) < 100 for size, _ in calls("upload"))
    assert "stablehlo.pad" in module_text(calls("execute")[0][0])
    assert_identical(result, total(x.neg().to(device)))
    assert_identical(exact, x.neg())


def test_a_first_run_donates_if_it_fits(device, monkeypatch):
    def kept_inputs(update):
        weight = torch.ones(512, 512).to(device)
        with watched() as calls:
            weight += update(weight @ weight) @ weight
            torch_bellows.sync()
        return [kept for _, kept in calls("execute")]

    assert kept_inputs(torch.sin) == ["0"]
    monkeypatch.setenv("DEVICE_BYTES", str(torch.bellows.memory_allocated() + 3 * MEGABYTE // 2))
    assert kept_inputs(torch.cos) == ["1"]


def test_attention_that_cudnn_refuses_runs_as_a_loop_and_its_scale_may_change(device):
    inputs = attention_inputs(24, 24, dtype=torch.bfloat16)
    with watched() as calls:
        for scale in (0.1, 0.2, 0.3):
            result = F.scaled_dot_product_attention(*(x.to(device) for x in inputs), scale=scale)
            expected = F.scaled_dot_product_attention(*inputs, scale=scale)
            assert_same(result, expected, NARROW_ROOMS[torch.bfloat16])
    (refused,), (compiled,) = calls("refuse"), calls("compile")
    assert "__cudnn" in module_text(*refused) and "__cudnn" not in module_text(*compiled)
