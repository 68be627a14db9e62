"""`torch.utils.checkpoint` around a mask: the same gradients, and no count is forced."""

import functools

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

import torch_bellows
from tests.compare import assert_same, on_host
from tests.support import seeded_randn


def selects(x, weight):
    hidden = (x @ weight).tanh()
    return (hidden[hidden[:, 0] > 0] @ weight).sin()


def takes_a_selection(x, weight):
    return (x @ weight).tanh() / x.size(0)


def writes_back(x, weight):
    is_kept, result = x[:, 0] > 0, x.clone()
    result[is_kept] = (x[is_kept] @ weight).tanh()
    return result


def selects_elements(x, weight):
    hidden = x @ weight
    return hidden.masked_select(hidden > 0).sin().cumsum(0) / 100


def drops_out(x, weight):
    return F.dropout(selects(F.dropout(x, 0.2), weight), 0.5) @ weight


def draws_its_mask(x, weight):
    return (x[torch.rand(x.size(0), device=x.device) < 0.5] @ weight).tanh()


def under_autocast(x, weight):
    with torch.autocast(x.device.type, torch.bfloat16):
        return selects(x, weight).float()


KEEPING_PRODUCTS = functools.partial(
    create_selective_checkpoint_contexts, [torch.ops.aten.mm.default]
)
WAYS = {
    "reentrant": functools.partial(checkpoint, use_reentrant=True),
    "not reentrant": functools.partial(checkpoint, use_reentrant=False),
    "selective": functools.partial(checkpoint, use_reentrant=False, context_fn=KEEPING_PRODUCTS),
}


def directly(block, *inputs):
    return block(*inputs)


def train(device, block, way):
    """The weight and the next random number, and the counters of the last step."""
    torch.manual_seed(0)
    weight = (seeded_randn(0, 6, 6) / 2).to(device).requires_grad_()
    optimizer = torch.optim.SGD([weight], 0.01)
    for step in range(1, 5):
        torch_bellows.reset_counters()
        x = seeded_randn(step, 30, 6).to(device)
        optimizer.zero_grad()
        rows = x[x[:, 1] > 0] if block is takes_a_selection else x
        way(block, rows, weight).square().sum().backward()
        assert torch_bellows.counters()["executions"] == 0
        optimizer.step()
    counts = torch_bellows.counters()
    work = [counts[name] for name in ("executions", "forced_sizes", "fallbacks", "plans")]
    return on_host(weight), torch.rand((), device=device).item(), work


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("block", [selects, takes_a_selection, writes_back, selects_elements])
def test_a_step_is_one_graph_with_eagers_gradients(block, way):
    weight, _, work = train("bellows", block, WAYS[way])
    assert_same(weight, train("cpu", block, directly)[0])
    assert work == [1, 0, 0, 0]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("block", [drops_out, draws_its_mask, under_autocast])
def test_the_recomputation_draws_and_rounds_as_the_first_run_did(block, way):
    # The CPU draws other numbers, so the reference is the device without checkpointing.
    *results, work = train("bellows", block, WAYS[way])
    assert_same(results, list(train("bellows", block, directly)[:2]))
    # That such a mask is the same both times is a check, and checks run before the update.
    assert work in ([1, 0, 0, 0], [2, 0, 0, 0])


def by_keyword(block, x, weight):
    return checkpoint(block, x=x, weight=weight, use_reentrant=False)


def by_closure(block, x, weight):
    anchor = torch.zeros((), requires_grad=True)
    return checkpoint(lambda _: block(x, weight), anchor, use_reentrant=True)


@pytest.mark.parametrize("way", [by_keyword, by_closure])
def test_the_generator_and_autocast_are_restored_with_no_argument_on_the_device(way):
    def autocast_around(way):
        return torch.autocast("bellows", torch.bfloat16)(way)

    results = (train("bellows", drops_out, autocast_around(each))[:2] for each in (way, directly))
    assert_same(*results)
