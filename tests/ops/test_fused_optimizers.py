"""The fused optimizers and GradScaler's operators, against the same kernels on the CPU."""

import pytest
import torch

import torch_bellows
from tests.compare import assert_same

SETTINGS = [
    (torch.optim.Adam, {}),
    (torch.optim.Adam, {"weight_decay": 0.1, "amsgrad": True, "maximize": True}),
    (torch.optim.Adam, {"betas": (0.0, 0.9)}),
    (torch.optim.AdamW, {"weight_decay": 0.1}),
    (torch.optim.SGD, {}),
    (torch.optim.SGD, {"momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1}),
    (torch.optim.SGD, {"momentum": 0.9, "nesterov": True, "maximize": True}),
    (torch.optim.Adagrad, {"lr_decay": 0.1, "weight_decay": 0.1}),
]


def train(device, make, settings, dtype=torch.float32, lr=0.05, overflows=None):
    rng = torch.Generator().manual_seed(0)
    shapes = [(3, 21), (5,), ()]
    parameters = [torch.randn(s, generator=rng).to(device, dtype).requires_grad_() for s in shapes]
    optimizer = make(parameters, lr=lr, fused=True, **settings)
    for step in range(4):
        for parameter in parameters:
            parameter.grad = torch.randn(parameter.shape, generator=rng).to(device, dtype)
        if overflows:
            optimizer.grad_scale = torch.tensor(4.0).to(device)
            optimizer.found_inf = torch.tensor(float(overflows[step])).to(device)
        optimizer.step()
    states = [list(optimizer.state[parameter].values()) for parameter in parameters]
    return parameters, [parameter.grad for parameter in parameters], states


@pytest.mark.parametrize(
    "variant",
    [{}, {"dtype": torch.float64}, {"lr": torch.tensor(0.05)}, {"overflows": (0, 1, 0, 1)}],
    ids=["plain", "float64", "tensor_lr", "scaled"],
)
@pytest.mark.parametrize(("make", "settings"), SETTINGS)
def test_steps_are_eagers(make, settings, variant):
    torch_bellows.reset_counters()
    actual = train("bellows", make, settings, **variant)
    assert torch_bellows.counters()["fallbacks"] == 0
    assert_same(actual, train("cpu", make, settings, **variant))


def scale_history(device):
    scale = torch.tensor([2.0**126]).to(device)
    tracker = torch.zeros(1, dtype=torch.int32).to(device)
    history = []
    for last in (1, 2, 3, 4, torch.inf, 5, torch.nan, 6, 7):
        grads = [torch.ones(2, 3).to(device), torch.tensor([0.0, last]).to(device)]
        found = torch.zeros(1).to(device)
        torch._amp_foreach_non_finite_check_and_unscale_(grads, found, torch.tensor(0.5).to(device))
        torch._amp_update_scale_(scale, tracker, found, 2.0, 0.25, 2)
        history.append([t.to("cpu", copy=True) for t in (*grads, found, scale, tracker)])
    return history


def test_the_scale_grows_and_backs_off_as_in_eager():
    torch_bellows.reset_counters()
    assert_same(scale_history("bellows"), scale_history("cpu"))
    assert torch_bellows.counters()["fallbacks"] == 0
