"""Nested tensors of the strided layout, against the CPU's."""

import copy
import io
import pickle

import pytest
import torch
import torch.nn.functional as F
from torch.nested import as_nested_tensor, nested_tensor
from torch.utils import _pytree as pytree

import torch_bellows
from tests.against_eager import check, check_error, randint, randn
from tests.compare import assert_identical, assert_same

pytestmark = pytest.mark.filterwarnings("ignore:.*nested tensors is in prototype")

PARTS = [randn(2, 4), randn(5, 4), randn(3, 4)]
WEIGHT = randn(4, 4, seed=1)


def unbound(tree):
    return pytree.tree_map_only(torch.Tensor, lambda x: x.unbind() if x.is_nested else x, tree)


def on_parts(function):
    return lambda weight, *parts: unbound(function(as_nested_tensor(list(parts)), weight))


def heads(x):
    return x.reshape(3, -1, 2, 2).transpose(1, 2)


def written(x, _):
    x = x.clone()
    x[1].mul_(3)
    x.add_(x.clone()).mul_(0.5).relu_()
    return x, x.clone().fill_(2), x.clone().zero_(), torch.empty_like(x).copy_(x)


DIFFERENTIABLE = {
    "padding": lambda x, _: (x.to_padded_tensor(-1.0), x.to_padded_tensor(0.0, (3, 6, 5))),
    "arithmetic": lambda x, _: (x + x * x - x / 4, -x, x.abs()),
    "activations": lambda x, _: (x.relu(), F.gelu(x), F.silu(x)),
    "linear": lambda x, w: F.linear(x, w, w[0]),
    "matmul": lambda x, _: (x @ x.transpose(1, 2), heads(x).transpose(2, 3) @ heads(x)),
    "bmm": lambda x, _: x.transpose(1, 2).bmm(x),
    "softmax": lambda x, _: (x.softmax(1), x.softmax(2)),
    "layer norm": lambda x, w: F.layer_norm(x, (4,), w[0], w[1]),
    "attention": lambda x, _: F.scaled_dot_product_attention(*[heads(x).contiguous()] * 3),
    "select": lambda x, _: (x[1], x[2, 1:]),
    "reshape": lambda x, _: (heads(x).contiguous(), x.unsqueeze(2).squeeze(2), x.values()),
    "dtype": lambda x, _: x.double(),
}
OTHERS = {
    "functions": lambda x, _: (x.tanh(), x.sin(), x.cos(), x.sgn(), x.abs().sqrt()),
    "tests": lambda x, _: (x > 0, x >= 0, x == 0, x.isnan(), x.isinf(), (x > 0).logical_not()),
    "all": lambda x, _: (x > -1).all(-1, keepdim=True),
    "masks": lambda x, w: (x.masked_fill(x > 0, 2), torch.where(x > 0, w[0, 0], x)),
    "splits": lambda x, _: (x.chunk(2, -1), x.split_with_sizes([1, 3], -1), x.narrow(0, 1, 2)),
    "cat": lambda x, _: (torch.cat([x, x]), torch.cat([x, x], 2)),
    "likes": lambda x, _: (torch.ones_like(x), torch.zeros_like(x), x.detach()),
    "dense factor": lambda x, w: x.reshape(3, -1, 2, 2) @ w[:2],
    "writes": written,
}


@pytest.mark.parametrize("name", DIFFERENTIABLE | OTHERS)
def test_an_operator_stays_in_the_graph(name):
    function = (DIFFERENTIABLE | OTHERS)[name]
    check(on_parts(function), WEIGHT, *PARTS, gradients=name in DIFFERENTIABLE)


def test_embedding():
    def embed(table, *rows):
        return F.embedding(nested_tensor(list(rows)), table).unbind()

    check(embed, WEIGHT, randint(4, 2), randint(4, 5), gradients=False)


def test_new_lengths_compile_nothing():
    def step(x, w):
        return F.layer_norm(F.linear(x, w).relu(), (4,), w[0], w[1]).to_padded_tensor(0.0)

    compiles = []
    for lengths in [(2, 5, 3), (7, 3, 4), (3, 4, 9), (6, 2, 8), (9, 4, 5), (2, 7, 6)]:
        parts = [randn(length, 4) for length in lengths]
        compiles.append(check(on_parts(step), WEIGHT, *parts, gradients=False)["compiles"])
    assert compiles[-2:] == [0, 0]


def test_the_rest_falls_back_and_is_counted(device):
    def total_and_gradient(device):
        x = nested_tensor(PARTS, device=device, requires_grad=True)
        total = x.sum(-1, keepdim=True)
        total.backward(total.detach())
        assert total.device == x.grad.device == x.device
        return unbound([total, x.grad])

    assert_same(total_and_gradient(device), total_and_gradient("cpu"))
    assert torch_bellows.counters()["fallbacks"] == 2


@pytest.mark.parametrize("parts", [PARTS, [], [randn(0, 4), randn(2, 4)], [randn(), randn()]])
def test_moving_both_ways(device, parts):
    host = nested_tensor(parts)
    for x in (host.to(device), nested_tensor(parts, device=device)):
        assert x.is_nested and x.device == device and x.cpu().is_cpu
        assert_identical(unbound([x, x.cpu()]), unbound([host, host]))


def test_moving_keeps_the_strides_of_a_view(device):
    host = nested_tensor(PARTS).chunk(2, -1)[1].transpose(1, 2)
    moved = host.to(device)
    assert moved.device == device and not moved.is_contiguous()
    assert_identical(unbound([moved, moved.cpu()]), unbound([host, host]))


def test_a_nested_parameter_trains(device):
    def trained(device):
        x = torch.nn.Parameter(nested_tensor(PARTS, device=device))
        x.to_padded_tensor(0.0).square().sum().backward()
        torch.optim.SGD([x], 0.1).step()
        return x.unbind()

    assert_same(trained(device), trained("cpu"))
    assert torch_bellows.counters()["fallbacks"] == 0


def test_parts_that_masks_select(device):
    def gradient(device):
        table = PARTS[1].to(device, copy=True).requires_grad_()
        x = as_nested_tensor([table[table[:, 0] > 0], table[table[:, 1] > 0]])
        scaled = x * table[table > 0].size(0)
        scaled.to_padded_tensor(0.0).square().sum().backward()
        whole = as_nested_tensor(table.detach()[table[:, 0] > 0])
        return unbound([scaled, table.grad, whole * 2])

    assert_same(gradient(device), gradient("cpu"))


def test_dropout_and_its_gradient_drop_the_same(device):
    x = nested_tensor([torch.ones(40), torch.ones(60)], device=device, requires_grad=True)
    dropped = F.dropout(x, 0.5)
    dropped.backward(torch.ones_like(dropped))
    assert set(dropped.values().tolist()) == {0, 2}
    assert_identical(x.grad.unbind(), dropped.unbind())
    assert 0.5 < torch.randn_like(x).values().std() < 1.5
    assert torch_bellows.counters()["fallbacks"] == 0


def test_printing(device):
    text = str(nested_tensor([torch.ones(1), torch.ones(2)], device=device))
    assert text.replace(", device='bellows:0'", "") == str(nested_tensor([[1.0], [1.0, 1.0]]))


def test_saving_and_copying(device):
    x = nested_tensor(PARTS, device=device).relu().transpose(1, 2)
    file = io.BytesIO()
    torch.save(x, file)
    for location in (None, "cpu", device):
        # PyTorch 2.15 does not trust a strided nested tensor by default, even one from the CPU.
        with torch.serialization.safe_globals([torch._utils._rebuild_nested_tensor]):
            loaded = torch.load(io.BytesIO(file.getvalue()), map_location=location)
        assert loaded.device == torch.device(location or device)
        assert_identical(loaded.unbind(), x.unbind())
    for copied in (pickle.loads(pickle.dumps(x)), copy.copy(x)):
        assert copied.device == device
        assert_identical(copied.unbind(), x.unbind())


BAD = {
    "no such operator": lambda x, _: x.cumsum(1),
    "unequal sizes": lambda x, _: x + x.transpose(1, 2),
    "product": lambda x, _: x @ x,
    "norm over the ragged dimension": lambda x, w: F.layer_norm(x.transpose(1, 2), (4,), *w[:2]),
    "norm with a wrong weight": lambda x, w: F.layer_norm(x, (4,), w[0, :2], w[1]),
    "truncation": lambda x, _: x.to_padded_tensor(0.0, (3, 2, 4)),
    "index": lambda x, _: x[3],
}


@pytest.mark.parametrize("function", BAD.values(), ids=BAD.keys())
def test_bad_input_gets_eagers_error(function):
    check_error(on_parts(function), WEIGHT, *PARTS)


def test_devices_do_not_mix(device):
    x = nested_tensor(PARTS)
    for mixed in (lambda: x + x.to(device), lambda: F.linear(x, WEIGHT.to(device))):
        with pytest.raises(RuntimeError, match="same device"):
            mixed()
