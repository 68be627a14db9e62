"""Tests that need BELLOWS_BACKEND=pjrt. test_pjrt.py runs them in a process of their own."""

import copy
import os
import resource
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torch_bellows
from tests.compare import Room, assert_same

DEVICE = torch_bellows.device()


def train(model, batches, loss_of, device):
    model = copy.deepcopy(model).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    losses = []
    for batch in batches:
        optimizer.zero_grad()
        loss = loss_of(model, *(tensor.to(device) for tensor in batch))
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def assert_trains_like_eager(model, batches, loss_of):
    assert_same(train(model, batches, loss_of, DEVICE), train(model, batches, loss_of, "cpu"))


def test_a_hundred_steps_with_changing_counts_compile_three_times_at_most():
    def loss_of(model, grid, labels):
        predicted = model(torch.nonzero(grid).float() / 50).squeeze(1)
        return F.binary_cross_entropy(predicted, labels.masked_select(grid.flatten() != 0))

    model = nn.Sequential(nn.Linear(2, 10), nn.ReLU(), nn.Linear(10, 1), nn.Sigmoid())
    batches = [((torch.rand(50, 2) < 0.5).int(), torch.rand(100).round()) for _ in range(100)]
    assert_trains_like_eager(model, batches, loss_of)
    assert torch_bellows.counters()["compiles"] <= 3


def test_growing_inputs_compile_once_for_each_doubling():
    def loss_of(model, x):
        return model(x).flatten(0, 1).square().mean()

    batches = [(torch.randn(3, length, 512),) for length in range(257, 2049, 128)]
    assert_trains_like_eager(nn.Linear(512, 512), batches, loss_of)
    # The first two steps differ in the optimizer's state. Then come 1024 and 2048 rows.
    assert torch_bellows.counters()["compiles"] <= 4


class WrittenOutRecurrence(nn.Module):
    """It has a stack, a running sum, a gradient for each slice of the input, and attention."""

    def __init__(self):
        super().__init__()
        self.embed, self.cell = nn.Linear(4, 4), nn.Linear(8, 4)

    def forward(self, sequence):
        inputs = self.embed(sequence)
        state, states, penalty = torch.zeros_like(inputs[0]), [], 0
        for time in range(len(inputs)):
            state = self.cell(torch.cat([inputs[time], state], 1)).tanh()
            states.append(state)
            penalty = 0.9 * penalty + state.abs().mean()
        heads = torch.stack(states, 1)[None]
        return F.scaled_dot_product_attention(heads, heads, heads).square().mean() + penalty


def test_a_python_loop_stops_compiling_for_new_lengths():
    batches = [(torch.randn(6 + 5 * step % 17, 3, 4),) for step in range(17)]
    compiles = []

    def loss_of(model, sequence):
        compiles.append(torch_bellows.counters()["compiles"])
        return model(sequence)

    assert_trains_like_eager(WrittenOutRecurrence(), batches, loss_of)
    assert compiles[-1] == compiles[9]


def test_a_length_of_loop_that_keeps_coming_is_compiled_whole():
    def loop(turns, device):
        x = torch.arange(3.0).to(device)
        for _ in range(turns):
            x = x.atan().exp()
        return x.cpu()

    for turns in range(8, 14):
        assert_same(loop(turns, DEVICE), loop(turns, "cpu"))
    torch_bellows.reset_counters()
    for _ in range(199):
        loop(13, DEVICE)
    assert torch_bellows.counters()["compiles"] == 0
    assert_same(loop(13, DEVICE), loop(13, "cpu"))
    assert torch_bellows.counters()["compiles"] == 1


def test_a_product_sees_each_update_of_a_donated_weight():
    x, weight = torch.randn(1024, 2048), torch.randn(2048, 256)
    rows, updated = x.to(DEVICE), weight.to(DEVICE)
    room = Room("a sum of 2,048 terms, of which some cancel", atol=5e-4)
    for step in range(1, 7):
        updated.mul_(2)
        torch_bellows.sync()
        assert_same((rows @ updated).cpu() / 2**step, x @ weight, room)


def test_a_loose_bound_is_outgrown_in_the_middle_of_training():
    def loss_of(model, x, keep):
        return model(x[keep]).square().mean()

    batches = [(torch.randn(8192, 64), torch.rand(8192) < p) for p in (0.02, 0.02, 0.02, 0.3, 0)]
    batches[-1][1][7] = True
    assert_trains_like_eager(nn.Linear(64, 256), batches, loss_of)
    assert torch_bellows.counters()["forced_sizes"] == 0


@pytest.mark.parametrize("groups", [1, 2])
def test_convolutions_of_changing_images(groups):
    layer = nn.Conv2d(4, 6, (3, 2), stride=2, padding=(2, 1), dilation=(2, 1), groups=groups)
    moved = copy.deepcopy(layer).to(DEVICE)

    def results(module, images):
        output = module(images.requires_grad_())
        return output, *torch.autograd.grad(output.sin().sum(), (images, module.weight))

    for shape in [(2, 4, 9, 8), (3, 4, 12, 7), (1, 4, 5, 10)]:
        images = torch.randn(shape)
        actual = results(moved, images.to(DEVICE))
        torch_bellows.sync()
        assert_same(actual, results(layer, images))


def test_groups_of_channels_that_a_mask_picks():
    def program(device):
        generator = torch.Generator().manual_seed(0)
        x, weight = (torch.randn(n, generator=generator).to(device) for n in [(9, 5), (6, 2, 2)])
        keep = (torch.arange(9) % 3 > 0).to(device)
        result = F.conv1d(x.requires_grad_()[keep], weight.requires_grad_(), groups=3)
        return result, *torch.autograd.grad(result.sin().sum(), (x, weight))

    assert_same(program(DEVICE), program("cpu"))


@pytest.mark.parametrize("diagonal", [-1, 0, 1])
def test_comparisons_that_the_compiler_folds(diagonal):
    x = torch.ones(1, 1)
    assert_same(x.to(DEVICE).tril(diagonal), x.tril(diagonal))


def test_weights_survive_a_step_whose_check_fails():
    table = nn.Embedding(10, 4).to(DEVICE)
    optimizer = torch.optim.SGD(table.parameters(), lr=0.25)
    expected = table.weight.detach().cpu()

    def step(index):
        optimizer.zero_grad()
        table(torch.tensor([index]).to(DEVICE)).sum().backward()
        optimizer.step()

    for _ in range(3):
        step(1)
    with pytest.raises(IndexError, match="on_device.py"):
        step(10)
    step(1)
    expected[1] -= 1
    assert_same(table.weight, expected)


def test_a_fallback_is_counted():
    matrix = torch.randn(4, 4)
    assert_same(
        torch.linalg.svdvals(matrix.to(DEVICE) * 2) + 1, torch.linalg.svdvals(matrix * 2) + 1
    )
    assert torch_bellows.counters()["fallbacks"] > 0


def test_a_lack_of_memory_raises_and_the_device_works_on():
    x = torch.ones(1 << 15, 2).to(DEVICE)
    limits = resource.getrlimit(resource.RLIMIT_AS)
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + (2 << 30), limits[1]))
    try:
        # The operands and the result are small, but the product takes 4 GiB.
        with pytest.raises(torch.OutOfMemoryError, match="PJRT device has too little memory"):
            ((x @ x.T).relu() @ x).sum().item()
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
    assert x.sum().item() == 1 << 16


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_raises_and_does_not_hang():
    x = torch.ones(3).to(DEVICE) + 1
    torch_bellows.sync()
    if (child := os.fork()) == 0:
        try:
            x.sum().item()
        except RuntimeError as error:
            os._exit(0 if "forked process" in str(error) else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
