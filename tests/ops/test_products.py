"""Matrix products, distances and attention."""

import pytest
import torch
import torch.nn.functional as F

import torch_bellows
from tests.against_eager import cases, check, check_error, check_over_counts, randint, randn
from tests.compare import assert_same
from tests.memory.peaks import PeakMemory

A, B = randn(5, 4), randn(4, 3)
BATCH_A, BATCH_B = randn(2, 5, 4), randn(2, 4, 3)


@cases(
    {
        "mm": (torch.mm, A, B),
        "mm over nothing": (torch.mm, randn(3, 0), randn(0, 2)),
        "mm of doubles": (torch.mm, A.double(), B.double()),
        "mm of integers": (torch.mm, randint(9, 5, 4), randint(9, 4, 3)),
        "addmm": (lambda c, a, b: c.addmm(a, b, beta=0.5, alpha=-2), randn(3), A, B),
        "addmm ignores NaN": (lambda c, a, b: c.addmm(a, b, beta=0), torch.tensor(torch.nan), A, B),
        "bmm": (torch.bmm, BATCH_A, BATCH_B),
        "baddbmm": (torch.baddbmm, randn(5, 1), BATCH_A, BATCH_B),
        "addbmm": (torch.addbmm, randn(5, 3), BATCH_A, BATCH_B),
        "addmv": (torch.addmv, randn(5), A, randn(4)),
        "addr": (lambda c, a, b: c.addr(a, b, beta=0.5, alpha=2), A, randn(5), randn(4)),
        "dot": (lambda a, b: (a.dot(b), a.vdot(b)), randn(6), randn(6, seed=1)),
        "many distances": (torch.cdist, randn(2, 30, 4), A),
    }
)
def test_products(case):
    check(*case)


def test_a_product_is_added_into_its_own_addend():
    check(lambda c, a, b: torch.addmm(c, a, b, out=c), randn(5, 3), A, B, gradients=False)


def test_narrow_floats_round_once():
    check(F.linear, A.bfloat16(), B.t().bfloat16(), randn(3).bfloat16())


@pytest.mark.parametrize("p", [0, 0.5, 1, 2, 3, torch.inf])
def test_distances(p):
    check(lambda a, b: torch.cdist(a, b, p), BATCH_A, randn(3, 4))


@pytest.mark.parametrize("p", [0, 0.5, 1, 2, 3, torch.inf])
def test_distances_within_one_set(p):
    check(lambda x: F.pdist(x, p), A)


def test_products_over_a_count():
    check_over_counts(lambda x, w: (x @ w, x.t() @ x, x @ x.t(), x @ w[:, 0]), randn(7, 4), B)


@pytest.mark.parametrize("other", [(4,), (4, 4), (1, 4, 4), (2, 1, 4, 4)], ids=str)
@pytest.mark.parametrize(
    "product",
    [torch.matmul, lambda x, y: x.mT @ y, lambda x, y: y @ x, lambda x, y: y @ x[:, 0].T[None]],
    ids=["left", "transposed", "right", "columns"],
)
def test_batched_products_over_a_count(product, other):
    check_over_counts(product, randn(7, 4, 4), randn(*other))


@pytest.mark.parametrize("product", [torch.matmul, lambda x, y: y @ x], ids=["left", "right"])
def test_the_gradient_of_a_batch_of_one_rounds_once(product):
    check_over_counts(product, randn(7, 8, 8).bfloat16(), randn(1, 8, 8).bfloat16())


def test_distances_over_a_count():
    check_over_counts(lambda x, y: (torch.cdist(x, y), torch.cdist(x, x + 1)), randn(7, 4), A)


@pytest.mark.parametrize("ends", [[4, 4, 12], [8, 12, 12]])
def test_grouped_products(ends):
    offsets = torch.tensor(ends, dtype=torch.int32)
    check(lambda a, b, o: F.grouped_mm(a, b, offs=o), randn(12, 8), randn(3, 8, 4), offsets)


@cases(
    {
        "sizes": (torch.mm, A, A),
        "dtypes": (torch.mm, A, B.double()),
        "counts": (lambda a, b: a[a[:, 0] > 9].t() @ b, A, A),
    }
)
def test_errors(case):
    check_error(*case)


@pytest.mark.parametrize("options", [{}, {"is_causal": True}, {"scale": 0.1}])
def test_attention(options):
    operands = randn(2, 3, 5, 8), randn(2, 3, 7, 8), randn(2, 3, 7, 4)
    check(lambda *qkv: F.scaled_dot_product_attention(*qkv, **options), *operands)


@pytest.mark.parametrize(("rows", "depth", "columns"), [(32, 128, 128), (77, 547, 130)])
def test_bfloat16_products_of_the_size_that_takes_tiles(rows, depth, columns):
    x, weight = (randint(3, n, depth, seed=n).bfloat16() - 1 for n in (rows, columns))
    check(F.linear, x, weight)


ROW_SELECTIONS = {
    "last": lambda y, x: y[:, -1],
    "first text": lambda y, x: y[0, 3:5],
    "none": lambda y, x: y[:, :0],
    "strided": lambda y, x: y[:, 1::7],
    "mask": lambda y, x: y[x[..., 0] > 1.5],
    "flat mask": lambda y, x: y.flatten(0, 1)[x.flatten(0, 1)[:, 0] > 1.5],
    "after more work": lambda y, x: (y.tanh() * x[..., :1] - 2)[:, -2:],
}


@cases(ROW_SELECTIONS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
def test_rows_selected_from_a_product(case, dtype):
    operands = randn(2, 15, 8, dtype=dtype), randn(6, 8, dtype=dtype), randn(6, dtype=dtype)
    for gradients in (False, True):
        check(lambda x, w, b: case(F.linear(x, w, b), x), *operands, gradients=gradients)


@cases(ROW_SELECTIONS)
def test_rows_that_are_dropped_are_not_multiplied(case):
    weight = randn(5000, 8).to("bellows")
    plans = []
    for length in (200, 231, 217, 240):
        x = randn(2, length, 8).to("bellows")
        with PeakMemory() as peak:
            case(F.linear(x, weight), x).exp().cpu()
        assert peak.bytes < 2 * length * 5000 * 4 / 2
        plans.append(torch_bellows.counters()["plans"])
    assert plans[-1] == plans[1]


def _repeat_by_expanding(x):
    batch, heads, tokens, depth = x.shape
    return x[:, :, None].expand(batch, heads, 6 // heads, tokens, depth).flatten(1, 2)


def _with_repeats(repeat):
    return lambda q, k, v: F.scaled_dot_product_attention(q, repeat(k), repeat(v))


GROUPED_ATTENTION = {
    "enable_gqa": lambda *qkv: F.scaled_dot_product_attention(*qkv, enable_gqa=True),
    "expand": _with_repeats(_repeat_by_expanding),
    "repeat_interleave": _with_repeats(lambda x: x.repeat_interleave(6 // x.shape[1], 1)),
}


@cases(
    {**GROUPED_ATTENTION, "in turn": _with_repeats(lambda x: x.repeat(1, 6 // x.shape[1], 1, 1))}
)
@pytest.mark.parametrize(("batch", "queries", "heads"), [(1, 1, 2), (2, 5, 3), (2, 20, 1)])
def test_attention_with_grouped_heads(case, batch, queries, heads):
    shared = randn(batch, heads, 7, 8), randn(batch, heads, 7, 8, seed=1)
    check(case, randn(batch, 6, queries, 8), *shared)
    check(case, randn(batch, 6, queries, 8), *shared, gradients=False)


@cases(GROUPED_ATTENTION)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_grouped_heads_are_not_copied(case, dtype):
    query, cache = randn(1, 6, 1, 64, dtype=dtype), randn(1, 2, 4096, 64, dtype=dtype)
    query, cache = query.to("bellows"), cache.to("bellows")
    with PeakMemory() as peak:
        case(query, cache, cache).cpu()
    assert peak.bytes < cache.nbytes


def test_attention_with_a_mask():
    operands = randn(2, 3, 5, 8), randn(2, 3, 7, 8), randn(2, 3, 7, 8, seed=1)
    check(F.scaled_dot_product_attention, *operands, randn(2, 1, 5, 7) > -0.5)


def test_attention_gradient_drops_the_same_weights():
    torch.manual_seed(0)
    query = randn(1, 1, 6, 6).to("bellows")
    value = torch.eye(6)[None, None].to("bellows").requires_grad_()
    weights = F.scaled_dot_product_attention(query, query, value, dropout_p=0.5)
    weights.sum().backward()
    assert 0 < (weights == 0).sum() < 36
    assert_same(value.grad[0, 0, :, 0].cpu(), weights[0, 0].sum(0).cpu())
