"""Complex arithmetic is compiled, as pairs of reals."""

import math
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torch_bellows
from tests.against_eager import cases, check, check_error, check_over_counts, randn
from tests.compare import assert_same, tolerance
from tests.device.support import assert_as_eager


def on_pairs(function):
    """Makes a function of complex tensors take and give reals, whose last dimension is a pair."""

    def wrapped(*pairs):
        results = function(*map(torch.view_as_complex, pairs))
        results = results if isinstance(results, tuple) else (results,)
        return [torch.view_as_real(z.resolve_conj()) if z.is_complex() else z for z in results]

    return wrapped


def in_place(z, w):
    z = z.clone()
    z[:, 1:].mul_(w[1:]).add_(2j)
    z.conj()[:, 0] = z[:, 2] * 1j
    return z.div_(w.real)


def through_the_negative_bit(z, w):
    z = z * w
    z[:, 3].conj().imag.mul_(3)
    return z


def masked(z, w):
    mask = torch.arange(8, device=z.device).view(4, 2)[:, 0] % 4 == 0
    written = z.clone()
    written[:, mask] = w[mask]
    return z[:, mask], written, z.masked_fill(mask, 1 - 2j), torch.where(mask, z, w.real.detach())


def indexed(z, w):
    index = torch.arange(4, device=z.device).flip(0) // 2
    return z[:, index], z.gather(1, index.expand_as(z)), z.index_add(1, index, z * w, alpha=2)


# Each takes rows of four numbers, and one more row.
ROW_BY_ROW = {
    "arithmetic": lambda z, w: (z * w - z / w + (-z).reciprocal(), z.add(w, alpha=2j)),
    "with reals": lambda z, w: (w.real * z, w.imag - z, z.real / w, z.real.gt(0) * w),
    "with numbers": lambda z, w: (1j * z.real + 2, (3 - 1j) / w, 1 - z / 2j, z * z.shape[0]),
    "lazy bits": lambda z, w: (z.conj() * w, z.conj().imag + 1, z.conj_physical(), z.mH.clone()),
    "polar form": lambda z, w: (torch.polar(z.abs(), w.angle()), torch.complex(z.imag, w.real)),
    "functions": lambda z, w: (z.exp(), z.log(), z.sqrt(), w.sgn()),
    "more functions": lambda z, w: (z.sigmoid(), w.expm1(), z.addcmul(z, w, value=0.5j)),
    "powers": lambda z, w: (z**2, z.sgn() ** w.real, 2**w, w**1.5),
    "comparisons": lambda z, w: (z == w, z != 0, z.isfinite(), z.any(1), z.bool()),
    "sums": lambda z, w: (z.sum(), z.sum(0), z.mean(1), z.cumsum(0), z.norm(dim=1)),
    "products": lambda z, w: (z @ w, z.mH @ z, torch.addmm(w, z, w.diag(), beta=1j), w.vdot(w)),
    "einsum": lambda z, w: torch.einsum("ni,ij->nji", z, w[:, None] * w),
    "casts": lambda z, w: (z.to(torch.complex64).real.gt(0), z.real.to(z.dtype), z.cdouble()),
    "factories": lambda z, w: (torch.ones_like(z), z.new_full((2,), 1j), torch.full_like(z, 2)),
    "joins": lambda z, w: (torch.cat([z, z.real]), torch.stack([z, z.conj()], 1), F.pad(z, (1, 2))),
    "moves": lambda z, w: (z.flip(0), z.roll(1, 1), z.repeat(1, 2), z[:, ::2] * 1, z.t() * 2),
    "masks": masked,
    "indices": indexed,
    "in place": in_place,
    "negative bit": through_the_negative_bit,
}


@cases(ROW_BY_ROW)
def test_values_and_gradients(case):
    check(on_pairs(case), randn(6, 4, 2), randn(4, 2))


@cases({name: ROW_BY_ROW[name] for name in ("with numbers", "lazy bits", "products", "in place")})
def test_complex128_over_counts(case):
    rows, row = randn(6, 4, 2, dtype=torch.float64), randn(4, 2, dtype=torch.float64)
    check_over_counts(on_pairs(case), rows, row, strides=False)


def test_out_arguments():
    def write(z, w):
        grown, gapped = z.new_empty(0), z.new_zeros(6, 8)
        torch.mul(z, w, out=grown)
        torch.polar(z.real, z.imag, out=gapped[:, ::2])
        return grown, gapped, torch.abs(z, out=z.real.new_empty(0))

    check(on_pairs(write), randn(6, 4, 2), randn(4, 2), gradients=False)


MISTAKES = {
    "a complex result in a real tensor": lambda z: z.real.clone().mul_(z),
    "a complex alpha for reals": lambda z: torch.add(z.real, z.imag, alpha=1j),
    "a complex filler for reals": lambda z: z.real.masked_fill(z.real > 0, 1j),
    "a product with reals": lambda z: z @ z.real,
    "real values at indices": lambda z: z.index_put((torch.tensor([0]),), z.real[:1]),
    "an index out of range": lambda z: z[torch.tensor([4]).to(z.device)],
    "an order": lambda z: z < z,
    "a floor": lambda z: z.div(z, rounding_mode="floor"),
    "parts of two dtypes": lambda z: torch.complex(z.real, z.imag.double()),
    "an overlap": lambda z: z[1:].add_(z[:-1]),
}


@cases(MISTAKES)
def test_mistakes_raise_as_in_eager(case):
    check_error(case, torch.view_as_complex(randn(4, 4, 2)))


def test_a_cast_to_reals_warns(device):
    z = torch.tensor([1 + 2j]).to(device)
    torch.set_warn_always(True)
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            assert z.float().item() == 1
    finally:
        torch.set_warn_always(False)
    assert ["discards the imaginary part" in str(each.message) for each in caught] == [True]


def grid(dtype, magnitudes):
    """Every complex number whose parts are these, their negatives or NaN."""
    parts = torch.tensor([math.nan, *magnitudes, *(-x for x in magnitudes)], dtype=dtype)
    return torch.view_as_complex(torch.cartesian_prod(parts, parts))


def agree(a, b):
    """For each number: its parts are close, or the same infinity, NaN or zero."""
    a, b = (torch.view_as_real(z) if z.is_complex() else z[:, None] for z in (a, b))
    finite = b.nan_to_num(0, 0, 0)
    room = tolerance(b.dtype).rtol * finite.abs().amax(1, keepdim=True)
    is_close = (a == b) | ((a - b).abs() <= room + torch.finfo(b.dtype).tiny)
    differ_in_sign = (a == 0) & (b == 0) & (a.signbit() != b.signbit())
    return ((is_close & ~differ_in_sign) | (a.isnan() & b.isnan())).all(1)


def assert_special_values(function, *numbers):
    """Eager has a vector and a scalar loop. Where they differ, either answer is as good."""
    expected = function(*numbers)
    one_by_one = function(*(z.repeat_interleave(2)[::2] for z in numbers))
    actual = function(*(z.to("bellows") for z in numbers)).cpu()
    assert torch_bellows.counters()["fallbacks"] == 0
    wrong = agree(one_by_one, expected) & ~agree(actual, expected)
    assert not wrong.any(), [z[wrong][:8] for z in (*numbers, actual, expected)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(
    "name", ["abs", "angle", "sgn", "sqrt", "rsqrt", "reciprocal", "exp", "log", "square"]
)
def test_special_values_of_functions(name, dtype):
    limits = torch.finfo(dtype)
    overflowing = math.log(limits.max) + 0.25
    magnitudes = (0.0, limits.tiny**0.75, 0.6, 1.0, 3.0, overflowing, limits.max / 8, math.inf)
    assert_special_values(getattr(torch, name), grid(dtype, magnitudes))


@pytest.mark.parametrize("name", ["add", "sub", "mul", "div", "pow"])
def test_special_values_of_operators(name):
    huge = () if name == "pow" else (2.0**100,)
    numbers = grid(torch.float32, (0.0, 0.5, 1.0, *huge, math.inf))
    count = len(numbers)
    assert_special_values(
        getattr(torch, name), numbers.repeat_interleave(count), numbers.repeat(count)
    )


class Rotary(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(4, 8)

    def forward(self, x):
        rates = 100 ** -torch.linspace(0, 1, 4, device=x.device)
        angles = torch.outer(torch.arange(32.0, device=x.device), rates)
        table = torch.polar(torch.ones_like(angles), angles)
        turns = table[: x.shape[1]] * table[torch.arange(x.shape[1], device=x.device) // 2]
        pairs = torch.view_as_complex(self.project(x).unflatten(-1, (4, 2)))
        return torch.view_as_real(pairs * turns).flatten(2)


class StateSpace(nn.Module):
    def __init__(self):
        super().__init__()
        self.poles = nn.Parameter(torch.complex(-torch.rand(3), torch.randn(3)))
        self.inputs = nn.Parameter(torch.randn(4, 3, dtype=torch.complex64))

    def forward(self, x):
        decay = (0.1 * self.poles).exp()
        powers = decay ** torch.arange(x.shape[1], device=x.device)[:, None]
        driven = torch.einsum("bti,in->btn", x.to(decay.dtype), self.inputs * (decay - 1))
        return ((driven / self.poles / powers).cumsum(1) * powers).real


class Fourier(nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = nn.Parameter(torch.randn(2, 4, 4, dtype=torch.complex64) / 4)

    def forward(self, x):
        spectrum = torch.fft.rfft(x, dim=1)
        kept = torch.zeros_like(spectrum)
        kept[:, :2] = torch.einsum("bmi,mio->bmo", spectrum[:, :2], self.weights)
        return torch.fft.irfft(kept, x.shape[1], dim=1) + kept.abs().square().mean().log1p()


@pytest.mark.parametrize(
    ("make_model", "make_optimizer", "transforms"),
    [
        (Rotary, torch.optim.SGD, 0),
        (StateSpace, torch.optim.AdamW, 0),
        (Fourier, torch.optim.SGD, 3),
    ],
)
def test_a_model_trains(make_model, make_optimizer, transforms):
    def train(device):
        model = make_model().to(device)
        optimizer = make_optimizer(model.parameters(), 0.01)
        for step, length in enumerate((6, 8, 10, 14, 18)):
            torch_bellows.reset_counters()
            optimizer.zero_grad()
            model(torch.randn(3, length, 4).to(device)).tanh().mean().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()
            counters = torch_bellows.counters()
            if device == "bellows":
                assert counters["fallbacks"] == transforms
                assert counters["executions"] <= 1 + transforms
                assert step < 3 or counters["compiles"] == 0
        return list(model.parameters())

    assert_as_eager(train)


def test_transfers_run_nothing(device):
    z = torch.view_as_complex(randn(3, 4, 2))
    moved = z.t().to(device)
    moved[1:].copy_(z.t()[:3].conj())
    assert torch_bellows.counters()["executions"] == 0
    assert_same(moved, torch.cat([z.t()[:1], z.t()[:3].conj()]))


@pytest.mark.parametrize("parts", [2, 3, 4, 5])
@pytest.mark.parametrize("shape", [(1,), (7,), (3, 37), (5, 2, 3), (300, 130)])
def test_parts_take_turns_along_the_last_dimension(shape, parts):
    def interleaved(x):
        stacked = torch.stack([x * part + 1 for part in range(parts)], -1)
        return stacked, torch.stack([x.transpose(0, -1) > part for part in range(parts)], -1)

    check(interleaved, randn(*shape), gradients=False)
