"""Scans, loops and the other functions of `experimental`, against plain PyTorch on the CPU."""

import copy

import pytest
import torch
from functorch.compile import default_partition, min_cut_rematerialization_partition
from torch import nn

import torch_xla
from tests.compare import assert_identical, assert_same
from tests.support import seeded_randn
from torch_bellows import counters, graph_text, reset_counters
from torch_xla.experimental import eager_mode_context, is_eager_mode
from torch_xla.experimental.assume_pure import PureModule, assume_pure
from torch_xla.experimental.custom_kernel import flash_attention
from torch_xla.experimental.fori_loop import fori_loop, while_loop
from torch_xla.experimental.gradient_accumulation import gradient_accumulation
from torch_xla.experimental.scan import scan
from torch_xla.experimental.scan_layers import scan_layers
from torch_xla.experimental.xla_quantized_matmul import XlaQuantizedLinear


def count(name):
    return counters()[name]


@pytest.fixture(autouse=True)
def _no_fallbacks():
    torch_xla.sync()
    reset_counters()
    yield
    assert count("fallbacks") == 0


def with_gradients(function, device, *inputs):
    leaves = [tensor.detach().to(device).requires_grad_() for tensor in inputs]
    results = function(*leaves)
    gradients = torch.autograd.grad(sum(result.sin().sum() for result in results), leaves)
    torch_xla.sync()
    return results, gradients


def assert_like_eager(function, reference, *inputs):
    assert_same(with_gradients(function, "xla", *inputs), with_gradients(reference, "cpu", *inputs))


def scanned_rnn(state, rows, weight, **options):
    def turn(carry, row):
        state = torch.tanh(carry["state"] @ weight + row[0])
        return {"state": state}, (state * 2, None)

    carry, (outputs, nothing) = scan(turn, {"state": state}, [rows], **options)
    assert nothing is None
    return carry["state"], outputs


def plain_rnn(state, rows, weight):
    states = [state := torch.tanh(state @ weight + row) for row in rows]
    return state, torch.stack(states) * 2


def rnn_inputs(turns, batch):
    return seeded_randn(0, batch, 4), seeded_randn(1, turns, batch, 4), seeded_randn(2, 4, 4) / 3


def test_a_scan_is_one_execution_and_one_plan_for_all_steps():
    for batch in (13, 17, 14):
        assert_like_eager(scanned_rnn, plain_rnn, *rnn_inputs(6, batch))
    assert (count("executions"), count("plans")) == (3, 1)


@pytest.mark.parametrize(
    ("partitioner", "runs"), [(default_partition, 3), (min_cut_rematerialization_partition, 6)]
)
def test_another_partitioner_runs_each_turn_again(partitioner, runs):
    seen = []

    def product(rows):
        def turn(carry, row):
            seen.append(row)
            return (carry * row).exp(), carry

        return scan(turn, torch.ones_like(rows[0]), rows, partitioner)[:1]

    rows = seeded_randn(0, 3, 2) / 2
    assert_like_eager(product, lambda r: [(((r[0]).exp() * r[1]).exp() * r[2]).exp()], rows)
    assert len(seen) == runs


def test_a_scan_may_overwrite_its_arguments():
    def turn(total, row):
        total += row.mul_(2)
        return total, total

    start, rows = torch.zeros(1).to("xla"), torch.arange(1.0, 4).to("xla")
    assert [part.tolist() for part in scan(turn, start, rows)] == [[12], [[2], [6], [12]]]
    assert (start.tolist(), rows.tolist()) == ([0], [1, 2, 3])


@pytest.mark.parametrize(
    ("turn", "rows", "message"),
    [
        (3, torch.ones(2), "must be callable"),
        (max, {}, "no tensor"),
        (max, torch.ones(()), "at least one dimension"),
        (max, torch.ones(0), "above 0"),
        (max, [torch.ones(2), torch.ones(3)], r"same leading dimension.*\[2, 3\]"),
        (torch.add, torch.ones(2, 2), "must return a pair"),
    ],
)
def test_a_bad_scan_is_refused(turn, rows, message):
    with pytest.raises(ValueError, match=message):
        scan(turn, torch.ones(()), rows)


class Mixer(nn.Linear):
    def forward(self, x, gate):
        return super().forward(x).tanh() * gate, gate


def test_training_through_scanned_layers():
    def trained(layers, device, run):
        optimizer, plans = torch.optim.SGD(layers.to(device).parameters(), 0.1), []
        for step in range(3):
            optimizer.zero_grad()
            run(layers, seeded_randn(step, 2, 5, 4).to(device).unbind())[0].sum().backward()
            optimizer.step()
            plans.append(count("plans"))
        assert plans[0] == plans[-1]
        return list(layers.parameters())

    def in_turn(layers, pair):
        for layer in layers:
            pair = layer(*pair)
        return pair

    layers = nn.ModuleList(Mixer(4, 4) for _ in range(3))
    assert_same(trained(copy.deepcopy(layers), "xla", scan_layers), trained(layers, "cpu", in_turn))
    assert scan_layers(iter([]), 5) == 5
    with pytest.raises(ValueError, match="mismatched keys.*bias"):
        scan_layers([nn.Linear(2, 2), nn.Linear(2, 2, bias=False)], torch.ones(2))
    with pytest.raises(ValueError, match=r"weight is \[2, 2\] in layer 0, and \[3, 2\]"):
        scan_layers([nn.Linear(2, 2), nn.Linear(2, 3)], torch.ones(2))


def test_fori_loop():
    def looped(a, b):
        bounds = torch.tensor([2, 5]).to("xla")
        counter, *values = fori_loop(*bounds, lambda a, b: (b, a * b), a, b)
        assert counter.is_xla and counter.item() == 0
        return values

    assert_like_eager(looped, lambda a, b: [a * b**2, a**2 * b**3], *seeded_randn(0, 2, 3))
    assert fori_loop(1, 1, torch.neg, torch.ones(()).to("xla"))[1].item() == 1
    with pytest.raises(ValueError, match="upper must not be below lower"):
        fori_loop(1, 0, torch.neg, torch.ones(()))
    with pytest.raises(ValueError, match="carries 2 values, but its body returned 1"):
        fori_loop(0, 1, torch.add, torch.ones(()), torch.ones(()))


def test_while_loop_needs_no_plan_for_another_number_of_turns():
    def power(turns):
        counter, value, factor = (torch.tensor(n).to("xla") for n in (turns, 1.0, 2.0))
        carried = while_loop(
            lambda i, x, y: i > 0, lambda i, x, y: (i - 1, x * y), (counter, value), (factor,)
        )
        return carried[1].item()

    assert power(2) == 4
    plans = count("plans")
    assert [power(turns) for turns in (0, 5, 9)] == [1, 32, 512] and count("plans") == plans


def test_gradient_accumulation_adds_the_gradients_of_the_mean():
    def step(x, seen):
        return moved(x).square().mean(), seen + len(x)

    model, batches = nn.Linear(3, 2), seeded_randn(0, 4, 5, 3)
    moved, seen = copy.deepcopy(model).to("xla"), torch.tensor(0).to("xla")
    loss, seen = gradient_accumulation(step, (batches.to("xla"),), moved, seen)
    alone = gradient_accumulation(lambda x: step(x, 0)[0], (batches.to("xla"),), moved)
    assert count("executions") == 0
    expected = model(batches).square().mean()
    expected.backward()
    assert_same([loss, alone, moved.weight.grad], [expected, expected, 2 * model.weight.grad])
    assert seen.item() == 20


@pytest.mark.parametrize("batch", [(2,), (2, 3)])
@pytest.mark.parametrize(
    ("causal", "has_segments", "has_bias", "scale"),
    [(False, False, False, ()), (True, False, False, (0.3,)), (True, True, False, ())]
    + [(False, False, True, (0.3,)), (True, True, True, (0.3,))],
)
def test_flash_attention(batch, causal, has_segments, has_bias, scale):
    q_ids, kv_ids = ((torch.arange(n) >= 2).expand(*batch, n).int().clone() for n in (5, 7))
    q_ids[0] = kv_ids[0] = 3

    def formula(q, k, v, bias=0):
        scores = (q @ k.mT + bias) * (scale[0] if scale else 1)
        hidden = torch.ones(5, 7).triu(1).bool() & causal
        if has_segments:
            hidden = hidden | (q_ids[..., :, None] != kv_ids[..., None, :]).unsqueeze(-3)
        return [scores.masked_fill(hidden, -torch.inf).softmax(-1) @ v]

    def flash(q, k, v, bias=None):
        ids = [ids.to("xla") if has_segments else None for ids in (q_ids, kv_ids)]
        return [flash_attention(q, k, v, causal, *ids, *scale, ab=bias, partition_spec=("x",))]

    sizes = [(5, 4), (7, 4), (7, 4), (5, 7)][: 3 + has_bias]
    inputs = [seeded_randn(seed, *batch, 2, *size) for seed, size in enumerate(sizes)]
    assert_like_eager(flash, formula, *inputs)


def test_flash_attention_is_fused_and_checks_its_arguments():
    q, ids = seeded_randn(0, 1, 2, 4, 8).to("xla"), torch.zeros(1, 4).to("xla")
    result = torch.ops.xla.flash_attention(q, q, q, True)
    assert "attention" in graph_text(result)
    assert_identical(result, flash_attention(q, q, q, causal=True))
    with pytest.raises(ValueError, match="Give both"):
        flash_attention(q, q, q, q_segment_ids=ids)
    with pytest.raises(ValueError, match=r"kv_segment_ids must have the shape \[1, 4\]"):
        flash_attention(q, q, q, False, ids, ids[0])
    with pytest.raises(ValueError, match="same batch and heads"):
        flash_attention(q, q[:, :1], q[:, :1])


@pytest.mark.parametrize(("block_size", "rounds"), [(-1, False), (-1, True), (4, False)])
def test_a_quantized_layer(block_size, rounds):
    layer = XlaQuantizedLinear(8, 3, block_size=block_size, quantize_activation=rounds)
    stored = (seeded_randn(0, *layer.weight.shape) * 20).to(torch.int8)
    scales, zeros = seeded_randn(1, 2, *layer.weight_scaler.shape) / 20
    layer.load_quantized_weight(stored, scales, zeros)
    if block_size == -1:
        weight = stored.T * scales - zeros
    else:
        weight = (stored * scales[:, None] - zeros[:, None]).flatten(0, 1)
    x = seeded_randn(2, 2, 5, 8)
    step = x.abs().amax(-1, keepdim=True) / 127
    expected = ((x / step).round() * step if rounds else x) @ weight
    options = {"block_size": block_size, "quantize_activation": rounds}
    assert_same(torch.ops.xla.quantized_matmul(x, stored, scales, zeros, **options), expected)
    assert_same(layer.to("xla")(x.to("xla")), expected)
    with pytest.raises(ValueError, match="weight must have the shape"):
        layer.load_quantized_weight(stored[1:], scales)


def test_pure_functions():
    layer, x = nn.Linear(3, 2), seeded_randn(0, 4, 3)
    pure = PureModule(copy.deepcopy(layer)).to("xla")
    assert_like_eager(lambda x: [pure(x)], lambda x: [layer(x)], x)
    noisy = assume_pure(lambda x: x + torch.rand_like(x), add_rng_seed_argument=True)
    state = torch_xla.core.xla_model.get_rng_state()
    first, other, again = (noisy(x.to("xla"), rng_seed=seed).cpu() for seed in (1, 2, 1))
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert torch_xla.core.xla_model.get_rng_state() == state


def test_eager_mode_runs_each_operator_except_within_compile():
    def work(x):
        return [(x.exp() + x).sum()]

    x = seeded_randn(0, 3)
    with eager_mode_context(True) as before:
        assert is_eager_mode() and not before
        result = work(x.to("xla"))
        assert count("executions") == 3
        compiled = torch_xla.compile(work)(x.to("xla"))
        assert count("executions") == 4
        assert_like_eager(work, work, x)
        with pytest.raises(IndexError):
            x.to("xla")[torch.tensor([2]).to("xla").square()]
    assert not is_eager_mode()
    assert_same([result, compiled], [work(x)] * 2)
