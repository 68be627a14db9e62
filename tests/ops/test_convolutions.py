"""Convolutions of random geometry. Small integers make every sum exact, in any order."""

import random

import pytest
import torch
import torch.nn.functional as F

import torch_bellows
from tests.against_eager import CANCELLING_SUMS, check_over_counts, randint, randn

CONVOLUTIONS = {False: (F.conv1d, F.conv2d, F.conv3d)}
CONVOLUTIONS[True] = F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d


def random_case(rng, kind, transposed):
    axes = rng.choice([1, 2, 2, 3])
    channels, filters = (rng.choice([1, 3, 8, 20, 43][: 7 - axes]) for _ in range(2))
    groups = {"depthwise": channels, "grouped": 2}.get(kind, 1)
    if groups > 1:
        channels, filters = (groups, groups) if kind == "depthwise" else (2 * channels, 2 * filters)

    def each(*choices):
        return [choices[0] if kind == "pointwise" else rng.choice(choices) for _ in range(axes)]

    window, dilation = each(1, 2, 3, 5 if axes < 3 else 1), each(1, 1, 2, 3)
    options = {
        "stride": each(1, 1, 2, 3, 4),
        "padding": each(0, 1, 2, 6 // axes),
        "dilation": dilation,
    }
    spare = rng.choice([0, 3, 90 // axes**3])
    sides = [
        (taps - 1) * gap + 1 + rng.randint(0, spare)
        for taps, gap in zip(window, dilation, strict=True)
    ]
    if transposed:
        options["padding"] = [
            min(pad, side - 1) // 2 for pad, side in zip(options["padding"], sides, strict=True)
        ]
        options["output_padding"] = [rng.randrange(stride) for stride in options["stride"]]
    ends = (channels, filters // groups) if transposed else (filters, channels // groups)
    operands = randint(5, rng.choice([1, 2, 5]), channels, *sides), randint(5, *ends, *window)
    convolve = CONVOLUTIONS[transposed][axes - 1]
    return lambda x, w: convolve(x, w, groups=groups, **options), [x - 2 for x in operands], options


def with_gradients(convolve, operands, device, dtype):
    leaves = [x.to(device, dtype).requires_grad_() for x in operands]
    result = convolve(*leaves)
    gradients = torch.autograd.grad(result, leaves, randint(3, *result.shape).to(result) - 1)
    return [x.detach().cpu().double() for x in (result, *gradients)]


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("kind", ["dense", "depthwise", "grouped", "pointwise"])
def test_any_geometry(kind, transposed):
    rng = random.Random(f"{kind} {transposed}")
    torch_bellows.reset_counters()
    for _ in range(15):
        convolve, operands, options = random_case(rng, kind, transposed)
        actual = with_gradients(convolve, operands, "bellows", torch.float32)
        expected = with_gradients(convolve, operands, "cpu", torch.float64)
        same = [torch.equal(*pair) for pair in zip(actual, expected, strict=True)]
        assert all(same), (same, [x.shape for x in operands], options)
    assert torch_bellows.counters()["fallbacks"] == 0


@pytest.mark.parametrize(("window", "groups"), [(1, 1), (3, 1), (3, 4)])
def test_over_a_count_of_images(window, groups):
    operands = randn(7, 4, 5, 6), randn(4, 4 // groups, window, window)
    check_over_counts(
        lambda x, w: F.conv2d(x, w, groups=groups), *operands, gradient_room=CANCELLING_SUMS
    )
