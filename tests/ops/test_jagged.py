"""Jagged tensors, against the same work done on each sequence by itself."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from torch.nested import nested_tensor_from_jagged as jagged
from torch.nn.attention import SDPBackend, sdpa_kernel

import torch_bellows
from tests.against_eager import CANCELLING_SUMS, cases, check, randint, randn
from tests.compare import assert_same

OFFSETS = torch.tensor([0, 3, 3, 4, 9])
VALUES = randn(9, 8)


def sequences(values, offsets):
    return values.split(offsets.diff().tolist())


def heads(x, count=2):
    return x.unflatten(-1, (count, -1)).transpose(-2, -3)


def merged(x):
    return x.transpose(-2, -3).flatten(-2)


def attend(query, key, value, **options):
    return merged(F.scaled_dot_product_attention(heads(query), heads(key), heads(value), **options))


def self_attention(values, offsets, **options):
    x = jagged(values, offsets)
    return attend(x, x, x, **options).values()


def self_attention_of_each(values, offsets, **options):
    return torch.cat([attend(x, x, x, **options) for x in sequences(values, offsets)])


def test_the_hook_leaves_the_cpu_alone():
    with pytest.raises(RuntimeError, match="not supported when reducing along the ragged"):
        jagged(VALUES, OFFSETS).log_softmax(1)


@cases(
    {
        "elementwise": (lambda x: (x.relu() * x + 1).values(),),
        "clamp": (lambda x: x.clamp(-0.5, 0.5).values(),),
        "vector": (lambda x, b: (x + b).values(), randn(8)),
        "vector for each sequence": (lambda x, b: (x * b).values(), randn(4, 1, 8)),
        "linear": (lambda x, w, b: F.linear(x, w, b).values(), randn(5, 8), randn(5)),
        "layer_norm": (lambda x, w: F.layer_norm(x, (8,), w).values(), randn(8)),
        "softmax": (lambda x: x.softmax(-1).values(),),
        "matrix": (lambda x, w: (x @ w).values(), randn(8, 3)),
        "matrix for each sequence": (lambda x, w: (x @ w).values(), randn(4, 8, 3)),
        "matrix on the left": (lambda x, w: (w @ x.transpose(1, 2)).values(), randn(4, 3, 8)),
        "contraction": (lambda x: x.transpose(1, 2) @ x.sin(),),
        "amax": (lambda x: x.amax(1).clamp(min=-9),),
        "padded": (lambda x: x.to_padded_tensor(2.0),),
        "cut": (lambda x: x.detach().to_padded_tensor(0.0, (4, 2, 8)),),
        "views": (lambda x: merged(heads(x.chunk(2, -1)[1].contiguous())).values(),),
    }
)
def test_as_on_the_cpu(case):
    def run(values, offsets, *rest):
        return case[0](jagged(values, offsets), *rest)

    check(run, VALUES, OFFSETS, *case[1:], strides=False)


def test_embedding():
    def embed(table, tokens, offsets):
        return F.embedding(jagged(tokens, offsets), table).values()

    check(embed, randn(6, 4), randint(6, 9), OFFSETS)


@cases(
    {
        "sum": lambda x, dim: x.sum(dim),
        "mean": lambda x, dim: torch.mean(x, dim=dim),
        "max": lambda x, dim: x.max(dim).values,
        "argmin": lambda x, dim: x.argmin(dim),
        "softmax": lambda x, dim: F.softmax(x, dim),
        "log_softmax": lambda x, dim: x.log_softmax(dim),
        "layer_norm": lambda x, dim: F.layer_norm(x, x.shape[dim:]),
    }
)
def test_over_the_ragged_dimension(case):
    def run(values, offsets):
        result = case(jagged(values, offsets), 1)
        return result.values() if result.is_nested else result

    def run_each(values, offsets):
        return torch.cat([case(x, 0).view(-1, 8) for x in sequences(values, offsets)])

    check(run, VALUES, torch.tensor([0, 3, 4, 9]), reference=run_each, strides=False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("key_offsets", [[0, 3, 3, 4, 9], [0, 1, 5, 5, 9]], ids=["self", "cross"])
def test_attention(key_offsets, causal, dtype):
    def run(q, k, v, query_offsets, key_offsets):
        operands = jagged(q, query_offsets), jagged(k, key_offsets), jagged(v, key_offsets)
        return attend(*operands, is_causal=causal).values()

    def run_each(q, k, v, query_offsets, key_offsets):
        parts = sequences(q, query_offsets), sequences(k, key_offsets), sequences(v, key_offsets)
        return torch.cat([attend(*each, is_causal=causal) for each in zip(*parts, strict=True)])

    operands = VALUES.to(dtype), randn(9, 8, seed=1, dtype=dtype), randn(9, 6, dtype=dtype)
    check(run, *operands, OFFSETS, torch.tensor(key_offsets), reference=run_each)


@pytest.mark.parametrize("special", [torch.inf, torch.nan])
@pytest.mark.parametrize("spoiled", range(4), ids=["query", "key", "value", "gradient"])
def test_attention_keeps_a_special_value_in_its_sequence(spoiled, special):
    operands = [randn(9, 8, seed=seed) for seed in range(4)]
    operands[spoiled][1, 2] = special

    def run(device, attention):
        *leaves, gradient = (x.to(device, copy=True) for x in operands)
        result = attention(*(x.requires_grad_() for x in leaves))
        return torch.stack([result, *torch.autograd.grad(result, leaves, gradient)]).detach().cpu()

    def each(*parts):
        split = (sequences(x, OFFSETS) for x in parts)
        return torch.cat([attend(*one) for one in zip(*split, strict=True)])

    offsets = OFFSETS.to("bellows")
    actual = run("bellows", lambda *parts: attend(*(jagged(x, offsets) for x in parts)).values())
    # Eager's fused kernel takes a short row of NaN for one that sees no key.
    with sdpa_kernel(SDPBackend.MATH):
        expected = run("cpu", each)
    assert not expected.isfinite().all() and expected[:, 3:].isfinite().all()
    assert_same(actual, expected)


def test_attention_with_holes():
    starts, lengths = [0, 3, 6], [2, 0, 3]

    def run(values, offsets, lengths):
        x = heads(values).transpose(0, 1)
        x = jagged(x, offsets, lengths).transpose(1, 2)
        return merged(F.scaled_dot_product_attention(x, x, x).values())

    def run_each(values, *_):
        result = torch.zeros_like(values)
        for start, length in zip(starts, lengths, strict=True):
            x = values[start : start + length]
            result[start : start + length] = attend(x, x, x)
        return result

    check(run, VALUES, torch.tensor([*starts, 9]), torch.tensor(lengths), reference=run_each)


@pytest.mark.parametrize("device", ["cpu", "bellows"])
def test_a_dense_tensor_cannot_take_a_ragged_size(device):
    x = jagged(VALUES.to(device), OFFSETS.to(device))
    with pytest.raises(RuntimeError, match=r"only concrete integers|the ragged size"):
        torch.ones(1, device=device).expand(x.shape)


def test_lengths_that_run_past_the_values():
    x = jagged(*(t.to("bellows") for t in (VALUES, OFFSETS, torch.tensor([3, 0, 1, 10**12]))))
    with pytest.raises(RuntimeError, match="must lie between 0 and the number of values"):
        F.scaled_dot_product_attention(x, x, x).values().cpu()
    torch_bellows.sync(wait=True)


def test_attention_with_grouped_heads():
    def grouped(x):
        shared = heads(x.chunk(2, -1)[0].contiguous())
        return merged(F.scaled_dot_product_attention(heads(x, 4), shared, shared, enable_gqa=True))

    check(
        lambda values, offsets: grouped(jagged(values, offsets)).values(),
        *(VALUES, OFFSETS),
        reference=lambda *both: torch.cat([grouped(x) for x in sequences(*both)]),
    )


@pytest.mark.parametrize("offsets", [[0, 3, 4, 4, 9], [0, 3, 3, 4, 8]], ids=["same total", "other"])
def test_attention_refuses_values_of_other_lengths(offsets):
    x = jagged(VALUES.to("bellows"), OFFSETS.to("bellows"))
    value = jagged(VALUES[: offsets[-1]].to("bellows"), torch.tensor(offsets).to("bellows"))
    with pytest.raises(RuntimeError, match="keys and values have different lengths"):
        attend(x, x, value)
        torch_bellows.sync(wait=True)


def test_attention_with_dropout():
    torch.manual_seed(0)
    offsets = OFFSETS.to("bellows")
    one_hot = torch.eye(9).to("bellows").requires_grad_()
    x, value = jagged(VALUES.to("bellows"), offsets), jagged(one_hot, offsets)
    weights = F.scaled_dot_product_attention(x, x, value).values().detach().cpu()
    dropped = F.scaled_dot_product_attention(x, x, value, dropout_p=0.5).values()
    dropped.sum().backward()
    dropped = dropped.detach().cpu()
    assert 0 < dropped.count_nonzero() < weights.count_nonzero()
    assert_same(dropped, weights * 2 * (dropped != 0))
    assert_same(one_hot.grad[:, 0].cpu(), dropped.sum(0))


def test_new_lengths_totals_and_batch_sizes_compile_nothing():
    def model(attention, pool):
        return lambda values, offsets: pool(attention(values, offsets), offsets)

    run = model(self_attention, lambda *both: jagged(*both).softmax(1).square().sum(1))
    run_each = model(
        self_attention_of_each,
        lambda *both: torch.stack([x.softmax(0).square().sum(0) for x in sequences(*both)]),
    )
    for turn, lengths in enumerate([[3, 4, 2], [5, 1, 6, 3], [7, 0, 2, 9, 1], [20, 13]]):
        offsets = torch.tensor([0, *itertools.accumulate(lengths)])
        counters = check(run, randn(sum(lengths), 8), offsets, reference=run_each, strides=False)
        assert turn < 2 or counters["compiles"] == 0


@pytest.mark.parametrize("offsets", [[0, 9], [0, 0, 0]], ids=["one sequence", "no values"])
def test_smallest_batches(offsets):
    values = VALUES[: offsets[-1]]
    check(self_attention, values, torch.tensor(offsets), reference=self_attention_of_each)


def test_values_from_a_mask():
    def through(attention):
        return lambda batch, mask: attention(batch[mask], F.pad(mask.sum(1).cumsum(0), (1, 0)))

    for seed in range(3):
        arguments = randn(4, 6, 8), randn(4, 6, seed=seed) > 0
        counters = check(
            through(self_attention), *arguments, reference=through(self_attention_of_each)
        )
        assert counters["executions"] == 1
        assert seed == 0 or counters["compiles"] == 0


def test_views_and_pooling_of_values_from_a_mask():
    def run(batch, mask, weight):
        x = jagged(batch[mask], F.pad(mask.sum(1).cumsum(0), (1, 0)))
        y = merged(heads(F.linear(x, weight).chunk(3, -1)[1].contiguous()))
        y = F.layer_norm(x + y, (8,))
        return y.values(), y.amax(1), y.transpose(1, 2) @ y

    mask = torch.arange(6) < torch.tensor([[2], [6], [1], [3]])
    check(run, randn(4, 6, 8), mask, randn(24, 8), strides=False, gradient_room=CANCELLING_SUMS)


@pytest.mark.parametrize("offsets", [[0, 5, 3, 9], [0, 4, 10**9], [-2, 4, 9]], ids=str)
@cases(
    {
        "attention": lambda x: attend(x, x, x).values(),
        "padded": lambda x: x.to_padded_tensor(0.0),
        "sum": lambda x: x.sum(1),
        "amax": lambda x: x.amax(1),
        "softmax": lambda x: x.softmax(1).values(),
    }
)
def test_bad_offsets(case, offsets):
    x = jagged(VALUES.to("bellows"), torch.tensor(offsets).to("bellows"))
    with pytest.raises(RuntimeError, match="offsets must not decrease"):
        case(x).cpu()
    torch_bellows.sync(wait=True)


@cases(
    {
        "chunk": lambda x: x.chunk(2, -1)[1],
        "split": lambda x: x.split([3, 5], -1)[0],
        "transpose": lambda x: x.transpose(1, 2),
        "unflatten": lambda x: x.unflatten(-1, (2, 4)),
        "values": lambda x: x,
    }
)
def test_views_share_storage(case):
    def write_both_ways(values, offsets):
        view = case(jagged(values, offsets)).values()
        assert torch._C._is_alias_of(view, values)
        view.mul_(2)
        written = values.clone()
        values.add_(1)
        return written, view

    check(write_both_ways, VALUES, OFFSETS, gradients=False)

    values = VALUES.to("bellows").requires_grad_()
    case(jagged(values, OFFSETS.to("bellows"))).values().sum().backward()
    covered = torch.zeros_like(VALUES)
    case(jagged(covered, OFFSETS)).values().fill_(1)
    assert_same(values.grad.cpu(), covered)


def test_construction_and_moving():
    parts = [randn(2, 3), randn(0, 3), randn(4, 3)]
    on_device = [part.to("bellows") for part in parts]
    for x in (
        torch.nested.nested_tensor(parts, layout=torch.jagged).to("bellows"),
        torch.nested.nested_tensor(parts, layout=torch.jagged, device="bellows"),
        torch.nested.as_nested_tensor(on_device, layout=torch.jagged),
    ):
        assert x.device.type == x.offsets().device.type == "bellows"
        assert_same(x.unbind(), parts)
        assert x.cpu().device.type == "cpu"
        assert_same(x.cpu().unbind(), parts)
