"""Autocast of operators that are defined after Bellows has been imported."""

import pytest
import torch

import torch_bellows
from tests.against_eager import randn
from tests.compare import assert_same


def define_product(name):
    @torch.library.custom_op(f"late::{name}", mutates_args=())
    def product(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return a * b

    product.register_autograd(
        lambda context, gradient: tuple(gradient * x for x in context.saved_tensors[::-1]),
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    )
    return product


def under_autocast(device, function, *arguments):
    leaves = [x.to(device, copy=True).requires_grad_() for x in arguments]
    with torch.autocast(device, torch.bfloat16):
        result = function(*leaves)
    assert result.device.type == device
    return result, torch.autograd.grad(result.sum(), leaves)


def assert_as_on_the_cpu(function, *arguments):
    actual, expected = (under_autocast(d, function, *arguments) for d in ("bellows", "cpu"))
    assert_same(actual, expected)
    return actual[0].dtype


@pytest.mark.parametrize("rule", [None, torch.float32, torch.float16])
def test_an_operator_follows_its_rule_for_the_cpu(rule):
    product = define_product(f"cast_to_{rule}".replace(".", "_"))
    if rule:
        product.register_autocast("cpu", rule)
    operands = randn(2, 5, dtype=torch.bfloat16)
    assert assert_as_on_the_cpu(product, *operands) == (rule or torch.bfloat16)
    assert not torch.is_autocast_enabled("cpu")


def test_the_parts_of_a_composite_are_cast():
    with torch.library._scoped_library("late", "FRAGMENT") as library:
        library.define("squared(Tensor x) -> Tensor")
        library.impl("squared", lambda x: x @ x, "CompositeImplicitAutograd")
        assert assert_as_on_the_cpu(torch.ops.late.squared, randn(3, 3).round()) == torch.bfloat16
    assert torch_bellows.counters()["fallbacks"] == 0


def test_strict_refuses_the_way_over_the_cpu(device):
    product = define_product("under_strict")
    product.register_autocast("cpu", torch.float32)
    x = randn(3).to(device)
    refusal = pytest.raises(RuntimeError, match="late::under_strict")
    with torch.autocast("bellows"), torch_bellows.strict(), refusal:
        product(x, x)
