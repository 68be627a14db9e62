"""The device has its own random streams, so draws are compared with eager's as distributions."""

import pytest
import torch
import torch.nn.functional as F

import torch_bellows

COUNT = 20_000
# Two samples of one distribution are this far apart once in a million times.
GREATEST_DISTANCE = 0.027
WEIGHTS = torch.tensor([0.0, 3, 1, 0, 6, 2, 0])


def blank(device, dtype=torch.float32):
    return torch.empty(COUNT, dtype=dtype, device=device)


DRAWS = {
    "rand": lambda d: torch.rand(COUNT, device=d),
    "rand_bfloat16": lambda d: torch.rand(COUNT, dtype=torch.bfloat16, device=d),
    "randn": lambda d: torch.randn(COUNT, device=d),
    "randn_float64": lambda d: torch.randn(COUNT, dtype=torch.float64, device=d),
    "randint": lambda d: torch.randint(-3, 8, (COUNT,), device=d),
    "uniform": lambda d: blank(d).uniform_(-2, 5),
    "normal": lambda d: blank(d).normal_(3, 0.5),
    "normal_of_tensors": lambda d: torch.normal(blank(d).fill_(1), blank(d).fill_(4)),
    "rrelu": lambda d: F.rrelu(torch.linspace(-1, 0.1, COUNT, device=d), training=True),
    "log_normal": lambda d: blank(d).log_normal_(0.5, 0.25),
    "exponential": lambda d: blank(d).exponential_(3),
    "geometric": lambda d: blank(d).geometric_(0.2),
    "cauchy": lambda d: blank(d).cauchy_(1, 2),
    "bernoulli": lambda d: blank(d).bernoulli_(0.3),
    "bernoulli_of_tensor": lambda d: torch.bernoulli(blank(d).fill_(0.8)),
    "random": lambda d: blank(d, torch.int8).random_(),
    "random_bool": lambda d: blank(d, torch.bool).random_(),
    "dropout": lambda d: F.dropout(blank(d).fill_(3), 0.25),
    "randperm_head": lambda d: torch.randperm(10 * COUNT, device=d)[:COUNT],
    "multinomial": lambda d: WEIGHTS.to(d).multinomial(COUNT, replacement=True),
    "multinomial_once": lambda d: WEIGHTS.to(d).expand(COUNT, -1).multinomial(1),
    "multinomial_second": lambda d: WEIGHTS.to(d).expand(COUNT, -1).multinomial(3)[:, 1],
}


def distance(first, second):
    """The Kolmogorov-Smirnov statistic."""
    first, second = (sample.flatten().double().sort().values for sample in (first, second))
    points = torch.cat([first, second])
    ranks = [torch.searchsorted(sample, points, right=True) for sample in (first, second)]
    return (ranks[0] - ranks[1]).abs().max().item() / COUNT


@pytest.mark.parametrize("name", DRAWS)
def test_draws_follow_eagers_distribution(name):
    torch.manual_seed(0)
    torch_bellows.reset_counters()
    drawn = DRAWS[name]("bellows").cpu()
    assert torch_bellows.counters()["fallbacks"] == 0
    expected = DRAWS[name]("cpu")
    assert (drawn.dtype, drawn.shape) == (expected.dtype, expected.shape)
    assert distance(drawn, expected) < GREATEST_DISTANCE


def test_neighbours_and_successive_draws_are_uncorrelated():
    torch.manual_seed(0)
    first, second = (torch.randn(COUNT, device="bellows").cpu() for _ in range(2))
    correlations = torch.corrcoef(torch.stack([first, first.roll(1), second, second.roll(1)]))
    assert (correlations - torch.eye(4)).abs().max() < 0.04


def test_uniform_never_rounds_up_to_its_end():
    assert blank("bellows", torch.bfloat16).uniform_(100, 101).max().item() < 101


def test_randperm_is_a_permutation():
    assert sorted(torch.randperm(1000, device="bellows").tolist()) == list(range(1000))


@pytest.mark.parametrize(("samples", "replacement"), [(1, False), (4, False), (50, True)])
def test_multinomial_never_draws_a_weight_of_zero(samples, replacement):
    drawn = WEIGHTS.to("bellows").expand(500, -1).multinomial(samples, replacement)
    assert set(drawn.flatten().tolist()) == {1, 2, 4, 5}


@pytest.mark.parametrize("weights", [[0.0, 0.0], [1.0, -1.0], [1.0, torch.nan]])
def test_multinomial_refuses_invalid_weights(weights):
    with pytest.raises(RuntimeError, match="probabilit"):
        torch.tensor(weights).to("bellows").multinomial(1).cpu()


def test_dropout_passes_gradients_where_it_kept_elements():
    x = torch.ones(1000, device="bellows", requires_grad=True)
    y = F.dropout(x, 0.3)
    y.sum().backward()
    assert torch.equal(x.grad.cpu(), y.detach().cpu())


def test_rrelu_passes_back_the_slopes_that_it_drew(device):
    x = torch.randn(100).to(device).requires_grad_()
    with torch_bellows.strict():
        result = F.rrelu(x, training=True)
        result.sum().backward()
    assert torch.equal(x * x.grad, result)
    assert x.grad.unique().numel() > 20
