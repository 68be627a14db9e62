import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import torch_bellows
from tests.compare import assert_same, on_host
from tests.device.support import gradients


def draw(generator=None):
    return torch.rand(50, device="bellows", generator=generator).tolist()


def test_a_seed_repeats_its_stream():
    torch.manual_seed(7)
    first, second = draw(), draw()
    torch.manual_seed(7)
    assert [draw(), draw()] == [first, second]
    torch.manual_seed(8)
    assert first != second != draw() != first


def test_values_do_not_depend_on_when_they_are_read():
    torch.manual_seed(1)
    expected = [draw(), draw()]
    torch.manual_seed(1)
    early, late = torch.rand(50, device="bellows"), torch.rand(50, device="bellows")
    torch.manual_seed(2)
    assert [late.tolist(), early.tolist()] == expected[::-1]


def test_generator_state_is_saved_and_restored():
    draw()
    state = torch.bellows.get_rng_state()
    with torch.random.fork_rng(device_type="bellows"):
        expected = draw()
    assert draw() == expected
    torch.bellows.set_rng_state(state)
    assert draw() == expected


def test_a_generator_has_a_stream_of_its_own():
    generator = torch.Generator("bellows").manual_seed(3)
    default, own = torch.bellows.get_rng_state(), generator.get_state()
    expected = draw(generator)
    assert torch.equal(torch.bellows.get_rng_state(), default)
    assert draw(generator.set_state(own)) == expected


def test_dropout_drops_at_its_rate_and_its_gradient_follows():
    x = torch.ones(20_000, device="bellows", requires_grad=True)
    y = F.dropout(x, 0.25)
    y.sum().backward()
    assert_same(y.detach().cpu().unique(), torch.tensor([0, 1 / 0.75]))
    assert (y == 0).float().mean().item() == pytest.approx(0.25, abs=0.02)
    assert torch.equal(x.grad, y)
    assert not torch.equal(F.dropout(x, 0.25), y)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_replays_dropout(reentrant):
    block = nn.Sequential(nn.Linear(6, 8), nn.Dropout(0.5), nn.Tanh(), nn.Linear(8, 2))
    block.to("bellows")
    x = torch.randn(12, 6).to("bellows").requires_grad_()

    def run(forward):
        torch.manual_seed(5)
        block.zero_grad()
        forward(x[x[:, 0] > 0]).square().sum().backward()
        return on_host(gradients(block))

    recomputed = run(lambda rows: checkpoint(block, rows, use_reentrant=reentrant))
    assert_same(recomputed, run(block))


LIKE_ANOTHER = {
    "empty_like": torch.empty_like,
    "zeros_like": torch.zeros_like,
    "ones_like": torch.ones_like,
    "full_like": lambda x: torch.full_like(x, 2.5),
    "rand_like": torch.rand_like,
    "randn_like": torch.randn_like,
    "randint_like": lambda x: torch.randint_like(x, 5),
    "randint_like from low": lambda x: torch.randint_like(x, 2, 5),
    "new_empty": lambda x: x.new_empty(x.shape),
    "new_zeros": lambda x: x.new_zeros(x.shape),
    "new_ones": lambda x: x.new_ones(x.shape),
    "new_full": lambda x: x.new_full(x.shape, 2.5),
    "new_empty_strided": lambda x: x.new_empty_strided(x.shape, x.stride()),
}


@pytest.mark.parametrize("name", LIKE_ANOTHER)
def test_a_tensor_shaped_after_a_selection_stays_lazy(name):
    x = torch.arange(12.0).view(6, 2).to("bellows")
    with torch_bellows.strict():
        made = LIKE_ANOTHER[name](x[x[:, 0] > 3])
    assert torch_bellows.bounded_shape(made) == "f32[<=6,2]"
    assert made.cpu().shape == (4, 2)
    if "rand" not in name and "empty" not in name:
        assert torch.equal(made.cpu(), LIKE_ANOTHER[name](torch.empty(4, 2)))
