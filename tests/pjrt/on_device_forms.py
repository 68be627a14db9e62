"""The forms for accelerators, on the CPU plugin. test_pjrt.py runs these in a process of theirs."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torch_bellows
from tests.accelerator.forms import CHECKS, matmul_precision

FORMULAS = {
    "batch_norm": lambda x: nn.BatchNorm1d(4).to(x.device)(x),
    "instance_norm": F.instance_norm,
    "var_mean": lambda x: sum(torch.var_mean(x)),
    "std": lambda x: x.std(1),
    "log2": torch.log2,
    "log10": torch.log10,
    "arange": lambda x: x * torch.arange(0, 0.8, 0.1, device=x.device),
    "linspace": lambda x: x * torch.linspace(0, 1, 8, device=x.device),
    "multinomial": lambda x: x.flatten()[torch.multinomial(x.flatten(), 5, replacement=True)],
    "attention": lambda x: F.scaled_dot_product_attention(x[None], x[None], x[None]),
    "dropout": F.dropout,
    "interpolate": lambda x: F.interpolate(x[None], scale_factor=1.5, mode="bilinear"),
    "mean_of_selection": lambda x: x[x > 0.5].sum() / x[x > 0.5].mean(),
}


@pytest.mark.parametrize("check", CHECKS.values(), ids=CHECKS.keys())
def test_results_are_eagers(check, device):
    check(device)
    assert torch_bellows.counters()["fallbacks"] == 0


@pytest.mark.parametrize("formula", FORMULAS.values(), ids=FORMULAS.keys())
def test_float32_needs_no_float64(formula, device):
    x = torch.rand(2, 4, 8).to(device).requires_grad_()
    result = formula(x)
    assert "f64" not in torch_bellows.stablehlo(result, *torch.autograd.grad(result.sum(), x))


def test_a_product_keeps_the_precision_of_its_recording(device):
    x = torch.ones(3, 3).to(device)
    for level, name in [("highest", "HIGHEST"), ("high", "HIGH"), ("medium", "DEFAULT")]:
        with matmul_precision(level):
            product = x @ x
        assert torch_bellows.stablehlo(product).count(f"<precision {name}>") == 2


def test_a_captured_function_follows_the_precision(device):
    square = torch_bellows.capture(lambda x: (x @ x).cos())
    x = torch.ones(5, 5).to(device)
    compiles = []
    for level in ("highest", "high", "highest"):
        torch_bellows.reset_counters()
        with matmul_precision(level):
            for _ in range(4):
                square(x).cpu()
        compiles.append(torch_bellows.counters()["compiles"] > 0)
    assert compiles == [True, True, False]


def test_indices_have_32_bits_and_say_when_they_are_unique(device):
    x = torch.randn(100, 8).to(device).requires_grad_()
    result = x[x[:, 0] > 0].topk(2).values.sort().values
    lines = torch_bellows.stablehlo(*torch.autograd.grad(result.sum(), x)).splitlines()

    def uses(operation):
        return [line for line in lines if f'"{operation}"' in line]

    assert len(uses("chlo.top_k")) == len(uses("stablehlo.sort")) == 1
    assert "xi64>" not in uses("stablehlo.sort")[0]
    assert any("unique_indices = true" in line for line in uses("stablehlo.scatter"))
    for line in uses("stablehlo.gather") + uses("stablehlo.scatter"):
        assert line.rpartition(" : (")[2].split(", ")[1].split(")")[0].endswith("xi32>")
