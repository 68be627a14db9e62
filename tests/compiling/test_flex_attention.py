"""`flex_attention`. The CPU has no gradient for it, so the reference is the formula."""

import math

import pytest
import torch
from torch.nn.attention.flex_attention import (
    AuxRequest,
    BlockMask,
    create_block_mask,
    flex_attention,
)

import torch_bellows
from tests.compare import assert_same
from tests.compiling.support import adding_none, through_dynamo, traced_graphs
from tests.device.support import assert_as_eager
from tests.support import seeded_randn

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without")

WAYS = {
    "plain": lambda: flex_attention,
    "compiled": lambda: torch.compile(flex_attention),
    "traced": lambda: torch.compile(flex_attention, backend=through_dynamo("aot_eager")),
}


def operands(device, length=12, key_heads=4):
    heads = (4, key_heads, key_heads)
    return [seeded_randn(seed, 2, n, length, 8).to(device) for seed, n in enumerate(heads)]


def formula(query, key, value, bias, is_kept):
    key, value = (x.repeat_interleave(query.size(1) // x.size(1), 1) for x in (key, value))
    scores = (query @ key.mT / math.sqrt(8) + bias).masked_fill(~is_kept, -math.inf)
    return scores.softmax(-1) @ value, scores.logsumexp(-1)


def causal(batch, head, row, column):
    return row >= column


@pytest.mark.parametrize("way", WAYS)
def test_gradients_with_a_learned_bias_a_document_mask_and_grouped_heads(way):
    def program(device):
        inputs = [*operands(device, key_heads=2), seeded_randn(3, 4, 12).to(device)]
        query, key, value, table = (x.requires_grad_() for x in inputs)
        document = (torch.arange(12) // 5).to(device)

        def is_kept(batch, head, row, column):
            return (document[row] == document[column]) & (row >= column)

        if device == "cpu":
            row, column = torch.arange(12)[:, None], torch.arange(12)
            bias = table[:, (row - column).abs()]
            result, total = formula(query, key, value, bias, is_kept(0, 0, row, column))
        else:
            result, extras = WAYS[way]()(
                *(query, key, value),
                lambda score, _, head, row, column: score + table[head, (row - column).abs()],
                create_block_mask(is_kept, None, None, 12, 12, device, BLOCK_SIZE=4),
                enable_gqa=True,
                return_aux=AuxRequest(lse=True),
            )
            total = extras.lse
        return result, total, torch.autograd.grad(result.sin().sum() + total.mean(), inputs)

    with adding_none("fallbacks", "forced_sizes"):
        assert_as_eager(program)
    assert way == "traced" or traced_graphs() == 0


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_it_agrees_with_the_cpu_where_rows_are_wholly_masked(mode):
    def program(device):
        mask = create_block_mask(lambda b, h, i, j: i > j + b, 2, None, 12, 12, device)
        with mode():
            return flex_attention(
                *operands(device), lambda s, b, h, i, j: s - (i - j).abs(), mask, scale=0.5
            )

    assert_as_eager(program)


def test_autocast_casts_the_operands():
    with torch.autocast("bellows", torch.bfloat16):
        result = flex_attention(*operands("bellows"))
    assert result.dtype == torch.bfloat16
    assert torch.equal(result, flex_attention(*(x.bfloat16() for x in operands("bellows"))))


def test_a_compiled_call_visits_only_the_listed_blocks():
    counts, columns = (
        torch.tensor([[[1, 1, 2]]]),
        torch.tensor([[[[0, 1, 2], [1, 0, 2], [2, 0, 1]]]]),
    )
    mask = BlockMask.from_kv_blocks(counts.int(), columns.int(), BLOCK_SIZE=4)
    is_kept = mask.to_dense().bool().repeat_interleave(4, -1).repeat_interleave(4, -2)
    result = torch.compile(flex_attention)(*operands("bellows"), block_mask=mask.to("bellows"))
    assert_same(result, formula(*operands("cpu"), 0, is_kept)[0])


def test_new_lengths_are_one_execution_and_no_plan():
    def step(length):
        inputs = [x.requires_grad_() for x in operands("bellows", length)]
        mask = create_block_mask(causal, None, None, length, length, "bellows")
        torch.compile(flex_attention)(*inputs, block_mask=mask).sum().backward()
        torch_bellows.sync()

    for length in (20, 27, 33):
        step(length)
    torch_bellows.reset_counters()
    step(41)
    counts = torch_bellows.counters()
    assert (counts["executions"], counts["plans"], counts["fallbacks"]) == (1, 0, 0)


def test_the_length_can_be_a_count():
    def program(device):
        is_real = (seeded_randn(5, 12) > 0).to(device)
        return flex_attention(*(x[:, :, is_real] for x in operands(device)))

    assert_as_eager(program)


def test_mistakes_raise_the_cpus_errors():
    with pytest.raises(ValueError, match="same number of heads"):
        flex_attention(*operands("bellows", key_heads=2))
    with pytest.raises(NotImplementedError, match="backward on CPU"):
        flex_attention(*(x.requires_grad_() for x in operands("cpu")))
