"""Error, Bessel and gamma functions, and operators on the bits of floats."""

import functools
import math

import pytest
import torch
from torch import special

import torch_bellows
from tests.against_eager import check, check_error, randn
from tests.compare import assert_identical
from tests.ops.test_special_values import FLOATS, assert_compiles_to_eager, name_of

WIDE = [torch.float32, torch.float64]
NARROW = [torch.bfloat16, torch.float16]

OF_ANY_FLOAT = [torch.erfc, torch.erfinv, torch.i0, special.i0e, special.i1, special.i1e]
DIFFERENTIABLE = [*OF_ANY_FLOAT, special.erfcx, special.log_ndtr, special.ndtri]
OSCILLATING = [special.bessel_j0, special.bessel_j1, special.bessel_y0, special.bessel_y1]
BESSEL = [
    *(special.modified_bessel_i0, special.modified_bessel_i1, special.spherical_bessel_j0),
    *(special.modified_bessel_k0, special.scaled_modified_bessel_k0),
    *(special.modified_bessel_k1, special.scaled_modified_bessel_k1),
]


def arguments(dtype):
    """The special values, and enough others to meet each piece of a function."""
    others = torch.linspace(-1, 1, 101), torch.linspace(-13.01, 13.01, 200)
    return torch.cat([torch.tensor(FLOATS), *others]).to(dtype)


@pytest.mark.parametrize("dtype", WIDE, ids=name_of)
@pytest.mark.parametrize("function", DIFFERENTIABLE + BESSEL, ids=name_of)
def test_values(function, dtype):
    assert_compiles_to_eager(function, arguments(dtype))


@pytest.mark.parametrize("function", OSCILLATING, ids=name_of)
def test_float64_falls_back_where_eager_has_fewer_digits(function, device):
    assert_compiles_to_eager(function, arguments(torch.float32))
    x = arguments(torch.float64)
    assert_identical(function(x.to(device)), function(x))
    assert torch_bellows.counters()["fallbacks"] == 1


@pytest.mark.parametrize("dtype", [*NARROW, torch.int32], ids=name_of)
@pytest.mark.parametrize("function", OF_ANY_FLOAT, ids=name_of)
def test_other_dtypes(function, dtype):
    x = arguments(dtype) if dtype.is_floating_point else torch.arange(-3, 4, dtype=dtype)
    assert_compiles_to_eager(function, x)


@pytest.mark.parametrize("function", DIFFERENTIABLE, ids=name_of)
def test_gradients(function):
    check(function, torch.linspace(0.1, 0.9, 9))


@pytest.mark.parametrize("dtype", WIDE, ids=name_of)
def test_tails_keep_their_digits(dtype):
    """An absolute tolerance would take 0 for any of these, so their logarithms are compared."""
    limits = torch.finfo(dtype)
    far = torch.linspace(0, math.sqrt(-math.log(limits.tiny)) - 1, 300, dtype=dtype)
    assert_compiles_to_eager(lambda x: x.erfc().log(), far)
    small = torch.logspace(math.log10(limits.tiny), -1, 300, dtype=dtype)
    assert_compiles_to_eager(lambda x: x.erfinv().log(), small)
    assert_compiles_to_eager(special.ndtri, small)
    assert_compiles_to_eager(torch.erfinv, 1 - small.clamp(min=limits.eps / 2))


@pytest.mark.parametrize("dtype", WIDE, ids=name_of)
@pytest.mark.parametrize("order", [0, 1, 2, 3, 6])
def test_polygamma(order, dtype):
    x = torch.tensor([math.nan, 0, 1e-3, 0.3, 1, 2.5, 9, 1e3, 1e30, -0.25, -2.75], dtype=dtype)
    assert_compiles_to_eager(functools.partial(torch.polygamma, order), x)


def test_gradients_of_gamma_functions():
    check(lambda x: (x.digamma(), x.mvlgamma(3), x.clone().polygamma_(1)), randn(9).abs() + 1.5)


@pytest.mark.parametrize("dtype", WIDE + NARROW, ids=name_of)
def test_bits_are_exact(dtype, device):
    limits = torch.finfo(dtype)
    edges = torch.tensor([limits.tiny, limits.tiny / 4, limits.max], dtype=dtype)
    x = torch.cat([torch.tensor(FLOATS).to(dtype), edges, -edges])

    def parts(x):
        return *x.frexp(), x[:, None].nextafter(x)

    with torch_bellows.strict():
        actual = parts(x.to(device))
    assert_identical(actual, parts(x))


@pytest.mark.parametrize("function", [special.ndtri, special.bessel_j0], ids=name_of)
def test_narrow_floats_are_refused_as_in_eager(function):
    check_error(function, torch.rand(3).bfloat16())
