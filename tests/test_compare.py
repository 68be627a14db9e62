"""The comparer refuses what it must."""

import pytest
import torch

from tests.against_eager import check, randn
from tests.compare import Room, assert_identical, assert_same
from tests.device.support import assert_as_eager

DOUBLES = randn(5, 4).double() / 3
WIDE_ROOM = Room("to show that float64 does not get it", rtol=1e-2, atol=1e-2)


def narrowed_on_the_device(x):
    return x if x.is_cpu else x.float().double()


@pytest.mark.parametrize("room", [None, WIDE_ROOM], ids=["usual", "wide"])
def test_a_float64_path_that_ran_in_float32_fails(room):
    with pytest.raises(AssertionError, match="not close"):
        assert_same(DOUBLES.float().double(), DOUBLES, room)
    with pytest.raises(AssertionError, match="not close"):
        assert_same(DOUBLES[0, 0].float().item(), DOUBLES[0, 0].item(), room)
    with pytest.raises(AssertionError, match="not close"):
        check(narrowed_on_the_device, DOUBLES, gradient_room=room)
    with pytest.raises(AssertionError, match="not close"):
        assert_as_eager(lambda device: narrowed_on_the_device(DOUBLES.to(device)), room)


@pytest.mark.parametrize("room", [None, WIDE_ROOM], ids=["usual", "wide"])
def test_a_float64_gradient_that_ran_in_float32_fails(room):
    def exact_only_forward(x):
        narrowed = narrowed_on_the_device(x)
        return x.detach() + (narrowed - narrowed.detach())

    check(exact_only_forward, DOUBLES, gradients=False)
    with pytest.raises(AssertionError, match="not close"):
        check(exact_only_forward, DOUBLES, gradient_room=room)


@pytest.mark.parametrize("narrow", [torch.float16, torch.bfloat16])
def test_a_float32_path_that_ran_in_a_narrow_float_fails(narrow):
    with pytest.raises(AssertionError, match="not close"):
        assert_same(DOUBLES.to(narrow).float(), DOUBLES.float())


def test_room_is_for_narrower_floats_only():
    assert_same(torch.tensor(1000.0), torch.tensor(1001.0), WIDE_ROOM)
    with pytest.raises(AssertionError):
        assert_same(torch.tensor(1000), torch.tensor(1001), WIDE_ROOM)


def test_identical_means_to_the_last_place():
    one = torch.ones(2)
    assert_same(one.nextafter(one * 2), one)
    with pytest.raises(AssertionError):
        assert_identical(one.nextafter(one * 2), one)


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (torch.ones(2).double(), torch.ones(2)),
        (torch.ones(1), torch.ones(2)),
        (torch.tensor(torch.nan), torch.tensor(1.0)),
        (None, torch.ones(2)),
        (torch.ones(2), None),
        ([1], [1, 1]),
        ({"a": 1}, {"b": 1}),
    ],
    ids=["dtype", "shape", "NaN", "no tensor", "a tensor", "length", "keys"],
)
def test_a_difference_is_reported_with_its_place(actual, expected):
    with pytest.raises(AssertionError, match=r"value\['x'\]\[0\]"):
        assert_same({"x": [actual]}, {"x": [expected]})
