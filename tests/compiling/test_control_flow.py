"""`cond`, `while_loop`, `scan` and their kin."""

import pytest
import torch
from torch._higher_order_ops import associative_scan, scan
from torch._higher_order_ops.map import map as map_rows

from tests.compiling.support import adding_none, compile_on_device
from tests.device.support import assert_as_eager
from tests.support import seeded_randn, selected_rows


def branch(x, weight):
    return torch.cond(x.sum() > 0, lambda y: (y @ weight).sin(), lambda y: y.cos() * 2, (x,))


def branch_on_a_count(x, weight):
    many = x[x > 0].size(0) > 14
    return torch.cond(many, lambda y: (y @ weight).sin(), lambda y: y.cos() * 2, (x,))


def branch_that_selects(x, weight):
    return torch.cond(x.sum() > 0, lambda y: y[y > 0].sum(), lambda y: y.sum(), (x @ weight,))


def loop(x, weight):
    start = torch.zeros((), dtype=torch.long, device=x.device)
    return torch.while_loop(
        lambda i, _: i < 3, lambda i, y: (i + 1, (y @ weight).tanh()), (start, x)
    )[1]


def recurrence(x, weight):
    def turn(state, row):
        state = (state @ weight + row).tanh()
        return state, state * 2

    last, states = scan(turn, x.new_zeros(4), x)
    return states + last


def running_sum(x, weight):
    return associative_scan(lambda a, b: a + b, x @ weight, 0, combine_mode="generic")


def each_row(x, weight):
    return map_rows(lambda row, matrix: (row @ matrix).sin(), x, weight)


FLOWS = [branch, branch_on_a_count, branch_that_selects, loop, recurrence, running_sum, each_row]


@pytest.mark.filterwarnings("ignore:Pred is a Python constant")
@pytest.mark.parametrize("flow", FLOWS)
def test_values_and_gradients_over_a_selection(flow):
    def program(device):
        weight, results = seeded_randn(0, 4, 4).to(device).requires_grad_(), []
        for sign, function in ((1, flow), (-1, compile_on_device(device, flow))):
            x = (sign * selected_rows(device)).requires_grad_()
            y = function(x, weight)
            results += [y, *torch.autograd.grad(y.sum(), (x, weight), materialize_grads=True)]
        return results

    with adding_none("fallbacks"):
        assert_as_eager(program)


def test_a_loop_can_end_on_its_data():
    def program(device):
        x = seeded_randn(0, 5).to(device)
        return torch.while_loop(lambda y: y.abs().max() < 50, lambda y: (y * 2,), (x,))

    assert_as_eager(program)
