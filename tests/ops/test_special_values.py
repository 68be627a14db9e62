"""Elementwise operators at the values where formulas go wrong: every value, and every pair."""

import math

import pytest
import torch
import torch.nn.functional as F

import torch_bellows
from tests.compare import assert_same

MAGNITUDES = (0, 1e-30, 1e-6, 0.25, 0.5, 0.999, 1, 1.5, 2, 2.5, 3, 8, 21, 89, 1e3, 1e30, math.inf)
FLOATS = (math.nan, *MAGNITUDES, *(-float(magnitude) for magnitude in MAGNITUDES))

UNARY = [
    *(torch.abs, torch.neg, torch.sign, torch.signbit, torch.ceil, torch.floor, torch.round),
    *(torch.trunc, torch.frac, torch.sqrt, torch.rsqrt, torch.reciprocal, torch.exp, torch.exp2),
    *(torch.expm1, torch.log, torch.log2, torch.log10, torch.log1p, torch.sin, torch.cos),
    *(torch.tan, torch.asin, torch.acos, torch.atan, torch.sinh, torch.cosh, torch.tanh),
    *(torch.asinh, torch.acosh, torch.atanh, torch.erf, torch.sigmoid, torch.logit, torch.angle),
    *(torch.isnan, torch.isinf, torch.isposinf, torch.isneginf, torch.nan_to_num),
    *(torch.lgamma, torch.digamma),
    *(torch.special.entr, F.relu, F.relu6, F.leaky_relu, F.elu, F.celu, F.silu, F.mish),
    *(F.softplus, F.logsigmoid, F.hardsigmoid, F.hardswish, F.hardshrink, F.softshrink),
]
BINARY = [
    *(torch.add, torch.sub, torch.mul, torch.div, torch.floor_divide, torch.fmod, torch.remainder),
    *(torch.pow, torch.atan2, torch.hypot, torch.copysign, torch.xlogy, torch.special.xlog1py),
    *(torch.logaddexp, torch.logaddexp2, torch.maximum, torch.minimum, torch.fmax, torch.fmin),
    *(torch.eq, torch.ne, torch.lt, torch.ge, torch.logical_xor, torch.heaviside, torch.isin),
]
INTEGER_BINARY = [
    *(torch.add, torch.sub, torch.mul, torch.pow, torch.maximum, torch.lt, torch.bitwise_xor),
    *(torch.bitwise_left_shift, torch.bitwise_right_shift),
]
DIVISIONS = [torch.floor_divide, torch.fmod, torch.remainder]
# In float32, PyTorch 2.11 gives infinity at 89, where the value is 2.2e38.
OVERFLOW_EARLY = [torch.sinh, torch.cosh]


def in_float64(function):
    return lambda x: function(x.double()).to(x.dtype)


def name_of(value):
    return getattr(value, "__name__", str(value))


def assert_compiles_to_eager(function, *tensors, reference=None):
    torch_bellows.reset_counters()
    actual = function(*(tensor.to("bellows") for tensor in tensors)).cpu()
    assert torch_bellows.counters()["fallbacks"] == 0
    assert_same(actual, (reference or function)(*tensors))


def integers(dtype):
    limits = torch.iinfo(dtype)
    return torch.tensor([limits.min + 1, -7, -2, -1, 0, 1, 2, 3, 7, 64, limits.max]).to(dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=name_of)
@pytest.mark.parametrize("function", UNARY, ids=name_of)
def test_unary(function, dtype):
    reference = in_float64(function) if function in OVERFLOW_EARLY else function
    assert_compiles_to_eager(function, torch.tensor(FLOATS, dtype=dtype), reference=reference)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=name_of)
@pytest.mark.parametrize("function", BINARY, ids=name_of)
def test_binary(function, dtype):
    # Eager's vector fmod gives NaN where the quotient overflows, and its scalar one does not.
    values = [x for x in FLOATS if function not in DIVISIONS or abs(x) != 1e-30]
    values = torch.tensor(values, dtype=dtype)
    assert_compiles_to_eager(function, values[:, None], values)


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, -1, -2, 0.5, -0.5, 1.5, 4, -3])
def test_power_by_a_number(exponent):
    assert_compiles_to_eager(lambda x: x**exponent, torch.tensor(FLOATS))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int64], ids=name_of)
@pytest.mark.parametrize("function", INTEGER_BINARY + DIVISIONS, ids=name_of)
def test_integers_wrap(function, dtype):
    values = integers(dtype)
    others = values[values != 0] if function in DIVISIONS else values
    assert_compiles_to_eager(function, values[:, None], others)


@pytest.mark.parametrize("function", DIVISIONS, ids=name_of)
def test_integer_division_by_zero_raises(function):
    values = integers(torch.int32).to("bellows")
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        function(values, values).cpu()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=name_of)
def test_logarithms_of_powers_are_whole(dtype):
    for logarithm, base, count in ((torch.log2, 2, 100), (torch.log10, 10, 10)):
        powers = torch.tensor([float(base**n) for n in range(count)], dtype=dtype)
        assert logarithm(powers.to("bellows")).tolist() == list(range(count))


def test_logarithms_of_all_powers_in_float64_are_whole():
    twos, tens = range(-1074, 1024), range(-307, 309)
    powers_of_two = torch.tensor([math.ldexp(1, n) for n in twos], dtype=torch.float64)
    powers_of_ten = torch.tensor([float(f"1e{n}") for n in tens], dtype=torch.float64)
    assert powers_of_two.to("bellows").log2().tolist() == list(twos)
    assert powers_of_ten.to("bellows").log10().tolist() == list(tens)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=name_of)
@pytest.mark.parametrize("function", [torch.add, torch.mul, torch.div, torch.lt], ids=name_of)
def test_numbers_round_to_narrow_floats_as_in_eager(function, dtype):
    values = torch.linspace(-1, 1, 2001).to(dtype)
    assert torch.equal(function(values.to("bellows"), 0.1).cpu(), function(values, 0.1))


@pytest.mark.parametrize("number", [-256, -1, 255, 256, 300, 2.5])
@pytest.mark.parametrize(
    "function",
    [torch.add, torch.eq, torch.lt, torch.ge, torch.clamp_min, torch.clamp_max, torch.fill],
    ids=name_of,
)
def test_numbers_outside_the_dtype(function, number):
    values = torch.arange(256).to(torch.uint8)
    try:
        expected = function(values, number)
    except RuntimeError:
        with pytest.raises(RuntimeError):
            function(values.to("bellows"), number).cpu()
    else:
        assert_same(function(values.to("bellows"), number).cpu(), expected)


@pytest.mark.parametrize(
    "function",
    [
        *(torch.amax, torch.amin, torch.argmax, torch.argmin, torch.sum, torch.nansum),
        *(torch.prod, torch.logsumexp, torch.softmax, torch.log_softmax),
        torch.ops.aten._safe_softmax,
        *(torch.cumsum, torch.var, torch.any, torch.count_nonzero),
    ],
    ids=name_of,
)
def test_reductions(function):
    values = torch.tensor([math.nan, -math.inf, math.inf, 0, 1, -2])
    assert_compiles_to_eager(lambda x: function(x, 1), torch.cartesian_prod(*[values] * 3))


def test_equal_elements_have_no_deviation():
    assert torch.full((7,), 0.1, device="bellows").std().item() == 0


def test_membership_in_a_long_list():
    members = torch.cat([torch.arange(-50.0, 50), torch.tensor([math.nan, 1e3, math.nan])])
    assert_compiles_to_eager(torch.isin, torch.tensor(FLOATS), members)
