"""Ordinary code over a data-dependent size stays one graph, compiled once.

Each pattern runs forward and backward for counts from 0 to the bound.
"""

import os

import pytest
import torch
import torch.nn.functional as F

import torch_bellows
from tests.against_eager import LARGE_RESULTS
from tests.compare import assert_same

ROWS, WIDTH = 40, 8
COUNTS = (11, 23, 0, 1, 2, 17, ROWS)
LATER_COUNTS = (29, 3, 36)
# Where a count is known to be 0 or 1, PyTorch itself calls other operators for these. Each such
# case is compiled once.
BRANCH_ON_KNOWN_COUNTS = ("reshape", "sized_by_count", "write_back")
# These sum over all the rows.
HAVE_LARGE_RESULTS = ("transpose", "two_masks_joined")


def write_back(x, w, m):
    result = torch.zeros_like(x)
    result[m] = x[m] @ w
    return result


def scatter_rows(x, w, m):
    (rows,) = torch.where(m)
    return torch.zeros_like(x).index_add(0, rows, F.linear(x[rows], w))


def attend(x, w, m):
    return F.scaled_dot_product_attention(
        (x[m] @ w)[None, None], x[m][None, None], x[m][None, None]
    )


PATTERNS = {
    "linear": lambda x, w, m: F.gelu(F.linear(x[m], w, w[0])),
    "nonzero_as_input": lambda x, w, m: (torch.nonzero(m[:, None]).float() / ROWS) @ w[:2],
    "masked_select": lambda x, w, m: x.masked_select(m[:, None]).exp(),
    "masked_scatter": lambda x, w, m: x.masked_scatter(m[:, None], x[m].tanh()),
    "transpose": lambda x, w, m: x[m].t() @ x[m],
    "pairwise": lambda x, w, m: (x[m] @ x[m].T / WIDTH).softmax(-1),
    "reshape": lambda x, w, m: x[m].reshape(-1, 2, 4).permute(2, 0, 1).flatten(1),
    "two_masks_joined": lambda x, w, m: torch.cat([x[m], 2 * x[~m]]).cumsum(0),
    "stack_and_chunk": lambda x, w, m: torch.stack(x[m].chunk(2, dim=-1)).amax(0),
    "repeat": lambda x, w, m: x[m].repeat(2, 3),
    "head": lambda x, w, m: x[m][:5],
    "mean": lambda x, w, m: x[m].mean(0),
    "variance": lambda x, w, m: torch.cat([w, x[m]]).var(0),
    "layer_norm": lambda x, w, m: F.layer_norm(x[m], (WIDTH,), w[0], w[1]),
    "cross_entropy": lambda x, w, m: F.cross_entropy(x[m] @ w, x.argmax(1)[m], label_smoothing=0.1),
    "cosine_similarity": lambda x, w, m: F.cosine_similarity(x[m], x[m] @ w),
    "embedding": lambda x, w, m: F.embedding(x.argmax(1)[m], w),
    "sized_by_count": lambda x, w, m: (
        w[0].expand(x[m].shape[0], WIDTH) * torch.arange(x[m].shape[0], device=x.device)[:, None]
    ),
    "divided_by_count": lambda x, w, m: x[m].sum(0) / (x[m].shape[0] + 1),
    "selected_twice": lambda x, w, m: x[m][x[m][:, 0] > 0] @ w,
    "dropout": lambda x, w, m: x[m] + 0 * F.dropout(x[m], 0.5),
    "write_back": write_back,
    "scatter_rows": scatter_rows,
    "attention": attend,
}


def evaluate(pattern, count, device):
    rng = torch.Generator().manual_seed(count)
    x = torch.randn(ROWS, WIDTH, generator=rng).to(device).requires_grad_()
    w = torch.randn(WIDTH, WIDTH, generator=rng).to(device).requires_grad_()
    mask = (torch.randperm(ROWS, generator=rng) < count).to(device)
    result = pattern(x, w, mask)
    gradients = torch.autograd.grad(result.sin().sum(), (x, w), allow_unused=True)
    torch_bellows.sync()
    return [result, *(gradient for gradient in gradients if gradient is not None)]


def counters_by_count(pattern, counts):
    room = LARGE_RESULTS if pattern in map(PATTERNS.get, HAVE_LARGE_RESULTS) else None
    for count in counts:
        torch_bellows.reset_counters()
        result, *gradients = evaluate(pattern, count, torch_bellows.device())
        counters = torch_bellows.counters()
        expected, *expected_gradients = evaluate(pattern, count, "cpu")
        assert_same(result, expected)
        assert_same(gradients, expected_gradients, room)
        yield count, counters


@pytest.mark.parametrize("pattern", PATTERNS.values(), ids=PATTERNS.keys())
def test_new_counts_compile_nothing(pattern):
    are_symbolic = os.environ.get("BELLOWS_SIZES") != "int"
    has_special_counts = not are_symbolic and pattern in map(PATTERNS.get, BRANCH_ON_KNOWN_COUNTS)
    warmup = len(COUNTS) if has_special_counts else 2
    for turn, (count, counters) in enumerate(counters_by_count(pattern, COUNTS + LATER_COUNTS)):
        assert counters["fallbacks"] == 0, count
        assert turn < warmup or counters["compiles"] == 0, count
        if are_symbolic:
            assert (counters["forced_sizes"], counters["executions"]) == (0, 1), count


@pytest.mark.parametrize("name", ["linear", "pairwise", "stack_and_chunk", "mean", "cross_entropy"])
def test_a_read_before_backward_compiles_nothing_either(name):
    def reading(x, w, m):
        result = PATTERNS[name](x, w, m)
        result.sum().item()
        return result

    for turn, (count, counters) in enumerate(counters_by_count(reading, COUNTS)):
        assert turn < 2 or counters["compiles"] == 0, count
