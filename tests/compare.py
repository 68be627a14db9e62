"""The one comparison of values with eager's, and its tolerances."""

import dataclasses
import functools
from typing import NamedTuple

import torch
from torch.utils import _pytree as pytree


class Tolerance(NamedTuple):
    rtol: float
    atol: float


EXACT = Tolerance(0, 0)

# A complex dtype has the tolerance of its parts, and any other dtype has none.
TOLERANCES = {
    # torch.testing's defaults: one or two units in the last place, as these are computed in
    # float32 and rounded once.
    torch.float16: Tolerance(rtol=1e-3, atol=1e-5),
    torch.bfloat16: Tolerance(rtol=1.6e-2, atol=1e-5),
    # torch.testing's default: ten units in the last place, and the rounding of a short sum.
    torch.float32: Tolerance(rtol=1.3e-6, atol=1e-5),
    # torch.testing's default of 1e-7 would accept a value rounded to float32, which is off by at
    # most 6e-8. This is far from that, and from float64's own 1e-16.
    torch.float64: Tolerance(rtol=1e-11, atol=1e-11),
}


@dataclasses.dataclass(frozen=True)
class Room:
    """Another tolerance for float32 and narrower floats, and why a test needs it.

    It never reaches float64, whose tolerance already spans some 50,000 units in the last place.
    """

    reason: str
    rtol: float | None = None
    atol: float | None = None


def tolerance(dtype, room=None):
    usual = TOLERANCES.get(dtype.to_real(), EXACT)
    if room is None or usual == EXACT or dtype.to_real() == torch.float64:
        return usual
    return Tolerance(room.rtol or usual.rtol, room.atol or usual.atol)


def on_host(tree):
    return pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.detach().cpu(), tree)


def assert_same(actual, expected, room=None):
    """Compares nested results, on any device. Tensors must also agree in shape and dtype."""
    _compare(actual, expected, functools.partial(tolerance, room=room))


def assert_identical(actual, expected):
    """The same without any tolerance."""
    _compare(actual, expected, lambda dtype: EXACT)


def _compare(actual, expected, tolerance_of, place="value"):
    if isinstance(expected, dict):
        if list(actual) != list(expected):
            raise AssertionError(f"{place} has the keys {list(actual)}, not {list(expected)}")
        for key in expected:
            _compare(actual[key], expected[key], tolerance_of, f"{place}[{key!r}]")
    elif isinstance(expected, tuple | list):
        if not isinstance(actual, tuple | list) or len(actual) != len(expected):
            raise AssertionError(f"{place} is {actual!r}, not {len(expected)} items")
        for i, pair in enumerate(zip(actual, expected, strict=True)):
            _compare(*pair, tolerance_of, f"{place}[{i}]")
    elif isinstance(expected, torch.Tensor):
        if not isinstance(actual, torch.Tensor):
            raise AssertionError(f"{place} is {actual!r}, not a tensor")
        _assert_close(*on_host((actual, expected)), tolerance_of(expected.dtype), place)
    elif isinstance(expected, float):
        _assert_close(float(actual), expected, tolerance_of(_dtype_of(expected)), place)
    elif isinstance(actual, torch.Tensor) or actual != expected:
        raise AssertionError(f"{place} is {actual!r}, not {expected!r}")


def _dtype_of(number):
    """A number that float32 cannot hold was computed in float64."""
    fits = torch.tensor(number, dtype=torch.float32).item() == number
    return torch.float32 if fits else torch.float64


def _assert_close(actual, expected, allowed, place):
    torch.testing.assert_close(
        actual, expected, equal_nan=True, msg=lambda text: f"{place}: {text}", **allowed._asdict()
    )
