"""Runs a function on the CPU and on the device, and compares all that a program could see."""

import contextlib

import pytest
import torch
from torch.utils import _pytree as pytree

import torch_bellows
from tests.compare import Room, assert_same

LARGE_RESULTS = Room(
    "the loss takes a sine, which turns the last place of a large result into an absolute error",
    rtol=1e-4,
    atol=1e-4,
)
CANCELLING_SUMS = Room("a gradient sums many terms that are larger than what is left", atol=5e-5)


def randn(*shape, seed=0, dtype=torch.float32):
    generator = torch.Generator().manual_seed(seed + 7 * sum(shape))
    return torch.randn(shape, generator=generator).to(dtype)


def randint(high, *shape, seed=0):
    return torch.randint(high, shape, generator=torch.Generator().manual_seed(seed + high))


def _strides(tensor):
    """The stride of a dimension with fewer than two elements has no effect."""
    sizes = [int(size) for size in tensor.shape]
    pairs = zip(sizes, tensor.stride(), strict=True)
    return [] if 0 in sizes else [int(stride) for size, stride in pairs if size > 1]


def _loss(result):
    """At least in float32, and never narrower than the result, or it would round the gradient."""
    return (result.to(torch.promote_types(result.dtype, torch.float32)) + 1).sin().sum()


def _run(function, arguments, device, gradients):
    placed = [argument.to(device, copy=True) for argument in arguments]
    leaves = [x.requires_grad_() for x in placed if gradients and x.is_floating_point()]
    results = pytree.tree_leaves(function(*placed))
    losses = [_loss(result) for result in results if result.requires_grad]
    return results, torch.autograd.grad(sum(losses), leaves, allow_unused=True) if losses else ()


def check(function, *arguments, gradients=True, strides=True, reference=None, gradient_room=None):
    """Also requires that nothing falls back or is read. Returns the counters."""
    expected = _run(reference or function, arguments, "cpu", gradients)
    torch_bellows.reset_counters()
    with torch_bellows.explain() as report:
        actual = _run(function, arguments, torch_bellows.device(), gradients)
    torch_bellows.sync(wait=True)
    counters = torch_bellows.counters()
    assert_same(actual[0], expected[0])
    assert_same(actual[1], expected[1], gradient_room)
    if strides:
        got, wanted = ([_strides(x) for x in run[0]] for run in (actual, expected))
        assert got == wanted, f"strides {got} in place of {wanted}"
    assert not any(counters[name] for name in ("fallbacks", "forced_sizes", "host_reads")), report
    return counters


def check_over_counts(function, rows, *arguments, counts=(3, 5, 0, 1), **options):
    """The same, where a mask picks from `rows`. New counts must compile nothing."""
    for turn, count in enumerate((*counts, len(rows))):
        mask = torch.randperm(len(rows), generator=torch.Generator().manual_seed(count)) < count
        counters = check(
            lambda m, x, *rest: function(x[m], *rest), mask, rows, *arguments, **options
        )
        assert turn == 0 or counters["compiles"] == 0, f"{count} rows: {counters}"


def check_error(function, *arguments):
    """The device raises the type of exception that eager does, and works on."""
    with pytest.raises((RuntimeError, IndexError, ValueError)) as eager:
        function(*(argument.clone() for argument in arguments))
    with pytest.raises(eager.type):
        results = function(*(argument.to(torch_bellows.device()) for argument in arguments))
        pytree.tree_map_only(torch.Tensor, torch.Tensor.cpu, results)
    # A second check of the same call may still be pending.
    with contextlib.suppress(eager.type):
        torch_bellows.sync(wait=True)
    assert torch.ones(2, device=torch_bellows.device()).sum().item() == 2


def cases(table):
    """Parametrizes a test by a dict from a name to a function and its arguments."""
    return pytest.mark.parametrize("case", table.values(), ids=table.keys())
