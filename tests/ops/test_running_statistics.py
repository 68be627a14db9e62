"""Scans, differences and statistics along a count, with their gradients."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torch_bellows
from tests.against_eager import cases, check, check_over_counts, randn
from tests.compare import assert_same
from tests.device.support import assert_as_eager

pytestmark = pytest.mark.filterwarnings("ignore:.*degrees of freedom")

ROWS = randn(7, 3)
SCANS = {
    "cumprod": lambda x: x.cumprod(0),
    "cummax": lambda x: x.cummax(0),
    "cummin": lambda x: x.cummin(0),
    "logcumsumexp": lambda x: x.logcumsumexp(0),
}


@cases(
    {
        **SCANS,
        "scans of each row": lambda x: (x.cumprod(1), x.cummax(-1), x.logcumsumexp(1)),
        "products with zeros": lambda x: x.relu().cumprod(0) + (x * (x > -0.5)).cumprod(0),
        "neighbours": lambda x: x[1:] - x[:-1],
        "second neighbours": lambda x: x[2:] - 2 * x[1:-1] + x[:-2],
        "diff": lambda x: (x.diff(dim=0), x.diff(2, 0, x[:1]), (x > 0).diff(dim=0)),
        "var": lambda x: (x.var(), x.var(0), x.var(1)),
        "var of a vector": lambda x: x[:, 0].var(),
        "biased": lambda x: (x.var(unbiased=False), x.std(0, correction=0)),
        "std": lambda x: (x[:, 0].std(), torch.std_mean(x), torch.var_mean(x[:, 1], keepdim=True)),
        "error functions": lambda x: (x.erfc(), (x / 4).erfinv()),
    }
)
def test_over_a_count(case):
    check_over_counts(case, ROWS)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@cases(SCANS)
def test_special_values_and_their_gradients(case, dtype):
    values = torch.tensor([math.nan, -math.inf, math.inf, 0, 0.5, -2], dtype=dtype)
    columns = torch.cartesian_prod(*[values] * 3).t().contiguous()

    def program(device):
        x = columns.to(device, copy=True).requires_grad_()
        result = case(x[torch.ones(3, dtype=torch.bool).to(device)])
        result = result if isinstance(result, torch.Tensor) else result.values
        return result, torch.autograd.grad(result, x, randn(*x.shape, dtype=dtype).to(device))

    assert_as_eager(program)
    assert torch_bellows.counters()["fallbacks"] == 0


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@cases(SCANS)
def test_narrow_floats(case, dtype):
    check_over_counts(case, ROWS.to(dtype), counts=(3, 0))


@pytest.mark.parametrize("length", [1, 256, 257, 1000])
def test_a_log_sum_spans_any_range(length):
    x = torch.linspace(-3000, 3000, length, dtype=torch.float64)
    check(lambda x: torch.stack([x, -x, x / 3000]).logcumsumexp(1), x, gradients=False)


@cases(SCANS)
def test_a_scan_of_a_scalar(case):
    check(case, torch.tensor(0.5))


@cases({**SCANS, "var": torch.var})
def test_second_derivatives(case):
    def program(device):
        x = ROWS.double().round().to(device).requires_grad_()
        result = case(x[x[:, 0] >= 0])
        result = result if isinstance(result, torch.Tensor) else result.values
        (slope,) = torch.autograd.grad((result + 1).sin().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), x)

    assert_as_eager(program)


def normalize(x, weight, bias):
    mean, variance = x.new_zeros(3), x.new_ones(3)
    return F.batch_norm(x, mean, variance, weight, bias, training=True), mean, variance


@pytest.mark.parametrize("shape", [(7, 3), (7, 3, 2)], ids=str)
def test_batch_norm_over_a_count(shape):
    counts = (3, 5, 0) if len(shape) == 2 else (3, 5, 0, 1)
    operands = randn(*shape).double(), randn(3).double(), randn(3, seed=1).double()
    check_over_counts(normalize, *operands, counts=counts)


def test_a_batch_of_one_raises_and_spoils_no_statistics(device):
    layer = nn.BatchNorm1d(3).to(device)
    x = ROWS.to(device)
    with pytest.raises(ValueError, match="more than 1 value per channel"):
        layer(x[x[:, 0] == ROWS[0, 0]]).cpu()
    assert_same([layer.running_mean, layer.running_var], [torch.zeros(3), torch.ones(3)])
