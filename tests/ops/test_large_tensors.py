"""Sizes at which threads, blocks and wide lanes come into play, with ends that fill no vector."""

import pytest
import torch
import torch.nn.functional as F

from tests.against_eager import (
    LARGE_RESULTS,
    check,
    check_over_counts,
    randint,
    randn,
)
from tests.compare import Room

SHAPES = [(2111, 67), (301, 1031), (40_001, 5)]


def classifier_loss(x):
    labels = (x.detach()[:, 0].abs() * 1000).long() % x.size(1)
    return F.cross_entropy(x, labels, reduction="sum", label_smoothing=0.1) / 1000


def summed_by_group(x):
    groups = (x.detach()[:, 0].abs() * 1000).long() % 7
    return x.new_zeros(7, x.size(1)).index_add(0, groups, x.tanh()) / 100


FUNCTIONS = {
    "math": lambda x: (x.exp().log1p() * x.sin() + x.erf()).pow(2) + x.abs().add(1).pow(x.cos()),
    "narrow math": lambda x: x.detach().bfloat16().float().sigmoid() > 0.5,
    "math of integers": lambda x: (x.detach() * 3).to(torch.int8).exp(),
    "sums": lambda x: (x.sigmoid().mean(0), x.exp().mean(1), x.square().mean()),
    "extremes": lambda x: (x.exp().amax(1), x.detach().sin().amin(0), x.argmax(1)),
    "softmax": lambda x: (x.softmax(1), x.log_softmax(0) / 10),
    "layer norm": lambda x: F.gelu(F.layer_norm(x, x.shape[1:])),
    "running sum": lambda x: x.tanh().cumsum(0) / 1000,
    "slices": lambda x: x[:, 1:].exp() * x[:, :-1].flip(1).tanh(),
    "transposed": lambda x: x.t().contiguous().exp(),
    "loss": classifier_loss,
    "groups": summed_by_group,
}
GRADIENT_ROOMS = {
    **dict.fromkeys(["math", "extremes", "slices", "transposed"], LARGE_RESULTS),
    "softmax": Room("eager's own sum over 40,001 rows is off by 1e-5 of its value", rtol=5e-5),
}


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_as_eager(name, shape):
    check(FUNCTIONS[name], randn(*shape), gradient_room=GRADIENT_ROOMS.get(name))


def test_layers_over_changing_counts():
    def layers(x, first, second):
        return (F.silu(x @ first / 9) @ second / 17).log_softmax(1).mean(0)

    arguments = randn(3001, 83), randn(83, 301), randn(301, 130)
    check_over_counts(layers, *arguments, counts=(2900, 97, 1, 1500))


def test_training_repeats_bit_for_bit(device):
    x, labels = randn(3001, 83).to(device), randint(301, 3001).to(device)

    def gradients():
        weight, bias = (t.to(device).requires_grad_() for t in (randn(301, 83), randn(301)))
        F.cross_entropy(F.linear(x, weight, bias), labels).backward()
        return torch.cat([weight.grad.flatten(), bias.grad]).cpu()

    first = gradients()
    assert all(torch.equal(gradients(), first) for _ in range(30))
