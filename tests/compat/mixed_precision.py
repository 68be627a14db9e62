"""Autocast's lists, and the optimizers that skip steps on the device."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torch_xla.debug.metrics as met
from tests.compare import assert_same
from tests.support import seeded_randn
from torch_xla.amp import GradScaler, syncfree

WIDE, NARROW = torch.float32, torch.bfloat16

# Each with its result's dtype for a float32 argument, and for a bfloat16 one.
CASTS = {
    "matmul": (lambda x: x @ x, NARROW, NARROW),
    "einsum": (lambda x: torch.einsum("abij,abij->ab", x, x), NARROW, NARROW),
    "relu": (F.relu, NARROW, NARROW),
    "max_pool2d": (lambda x: F.max_pool2d(x, 2), NARROW, NARROW),
    "softmax": (lambda x: x.softmax(1), WIDE, WIDE),
    "log_softmax": (lambda x: x.log_softmax(1), WIDE, WIDE),
    "batch_norm": (lambda x: F.batch_norm(x, None, None, training=True), WIDE, WIDE),
    "power of a number": (lambda x: x**2, WIDE, WIDE),
    "mse_loss": (lambda x: F.mse_loss(x, x), WIDE, WIDE),
    "cat": (lambda x: torch.cat([x, x.bfloat16()]), WIDE, NARROW),
    "power of a tensor": (lambda x: x**x, WIDE, NARROW),
    "huber_loss": (lambda x: F.huber_loss(x, x), WIDE, NARROW),
    "max_pool3d": (lambda x: F.max_pool3d(x, 2), WIDE, NARROW),
    "attention": (lambda x: F.scaled_dot_product_attention(x, x, x.bfloat16()), WIDE, NARROW),
}


@pytest.mark.parametrize(("use", "of_wide", "of_narrow"), CASTS.values(), ids=CASTS.keys())
def test_autocast_has_xlas_lists(use, of_wide, of_narrow):
    x = torch.ones(2, 2, 2, 2, device="xla")
    with torch.autocast("xla"):
        assert (use(x).dtype, use(x.to(NARROW)).dtype) == (of_wide, of_narrow)


def test_autocast_is_bfloat16_in_any_thread_and_under_dynamo():
    def square(x, **options):
        with torch.autocast("xla", **options):
            return x @ x

    x = torch.ones(2, 2, device="xla")
    with ThreadPoolExecutor() as pool:
        assert pool.submit(square, x).result().dtype == NARROW
        assert pool.submit(square, x, dtype=torch.float16).result().dtype == torch.float16
    assert torch.compile(square, backend="openxla", fullgraph=True)(x).dtype == NARROW


@pytest.mark.parametrize("is_padded", [False, True])
def test_an_encoder_has_the_same_results_in_evaluation_as_in_training(is_padded):
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
    encoder, x = nn.TransformerEncoder(layer, 2).to("xla"), seeded_randn(0, 2, 4, 8).to("xla")
    padding = (torch.arange(4) >= torch.tensor([[4], [3]])).to("xla") if is_padded else None
    with torch.no_grad(), torch.autocast("xla"):
        trained, evaluated = (encoder.train(on)(x, None, padding)[:, :3] for on in (True, False))
    assert trained.dtype == evaluated.dtype == WIDE
    assert_same(evaluated.to(NARROW), trained.to(NARROW))


def test_batch_norm_updates_narrow_statistics():
    layer, x = nn.BatchNorm1d(3), seeded_randn(0, 8, 3)
    moved = copy.deepcopy(layer).to("xla", NARROW)
    with torch.autocast("xla"):
        assert_same(moved(x.to("xla")), layer(x))
    assert_same(moved.running_var, layer.running_var.to(NARROW))


def test_sgd_skips_its_first_step_cleanly():
    weight = torch.ones(4, device="xla", requires_grad=True)
    optimizer = syncfree.SGD([weight], lr=1.0, momentum=0.5, dampening=0.5)
    for overflowed in (1.0, 0.0):
        weight.grad = torch.ones(4, device="xla")
        optimizer.step(found_inf=torch.tensor(overflowed, device="xla"))
    assert weight.tolist() == [0.0] * 4


@pytest.mark.parametrize("flags", [(1, 2, 0, 1, 0, None), (None, 0, 1, 0), (1, None, None)])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {}),
        ("SGD", {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1, "maximize": True}),
        ("SGD", {"momentum": 0.9, "nesterov": True}),
        ("Adam", {"amsgrad": True, "foreach": True}),
        ("AdamW", {}),
    ],
)
def test_a_skipped_step_is_as_if_it_had_not_been_asked_for(name, options, flags):
    expected = seeded_randn(0, 5).requires_grad_()
    weight = expected.detach().to("xla").requires_grad_()
    plain = getattr(torch.optim, name)([expected], lr=0.1, **options)
    optimizer = getattr(syncfree, name)([weight], lr=0.1, **options)
    met.clear_all()
    for turn, flag in enumerate(flags):
        expected.grad = seeded_randn(turn + 1, 5) * (torch.inf if flag else 1)
        weight.grad = expected.grad.to("xla")
        optimizer.step(found_inf=None if flag is None else torch.tensor(flag).to("xla"))
        if not flag:
            plain.step()
    assert met.counter_value("HostRead") is None and met.executed_fallback_ops() == []
    assert_same(weight, expected)


def test_sgd_under_a_scaler_resumes_after_a_skipped_first_step():
    weight, scaler, state = torch.ones(2, device="xla", requires_grad=True), GradScaler(), None
    for factor in (torch.inf, 1.0, 1.0):
        optimizer = syncfree.SGD([weight], lr=1.0, momentum=0.5, dampening=0.75)
        if state:
            optimizer.load_state_dict(state)
        optimizer.zero_grad()
        scaler.scale(factor * weight.sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        state = optimizer.state_dict()
    assert weight.tolist() == [1 - 1 - 0.75] * 2


def test_the_flag_is_one_number():
    optimizer = syncfree.Adam([torch.ones(2, device="xla", requires_grad=True)])
    with pytest.raises(ValueError, match="one number"):
        optimizer.step(found_inf=torch.zeros(2, device="xla"))
