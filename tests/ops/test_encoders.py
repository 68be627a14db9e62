"""PyTorch's transformer modules in eval mode, against the CPU's fast path."""

import copy
import io
import math

import pytest
import torch
from torch import nn

import torch_bellows
from tests.against_eager import check_error, randn
from tests.compare import Room, assert_same

pytestmark = pytest.mark.filterwarnings("ignore:.*(nested tensors|enable_nested_tensor)")

NARROW = Room("each of a dozen operators rounds to 8 bits, at values near 1", rtol=0.03, atol=0.03)
SOURCE = randn(3, 6, 8)
CAUSAL = torch.ones(6, 6, dtype=torch.bool).triu(1)


def padding(*lengths, width=6):
    return torch.arange(width) >= torch.tensor(lengths)[:, None]


def additive(mask, value=-math.inf):
    return torch.zeros(mask.shape).masked_fill(mask, value)


AT_ENDS = padding(6, 2, 4)
PADDINGS = {
    "none": None,
    "at the ends": AT_ENDS,
    "in every row": padding(3, 1, 4),
    "all of a row": padding(6, 0, 4),
    "at the starts": AT_ENDS.flip(1),
    "at the starts, and all of a row": padding(6, 0, 4).flip(1),
    "infinite": additive(AT_ENDS),
    "finite": additive(AT_ENDS, -0.5),
}
MASKS = {
    "causal": CAUSAL,
    "infinite": additive(CAUSAL),
    "finite": additive(CAUSAL, 0.5),
    "all of a row": CAUSAL.logical_not(),
    "for each head": randn(6, 6, 6) > 0.8,
}


def each(name, table):
    return pytest.mark.parametrize(name, table.values(), ids=table.keys())


def filled(module):
    """The stock biases are 0, and the layers of a stack are equal."""
    with torch.no_grad():
        for seed, parameter in enumerate(module.parameters()):
            parameter.copy_(0.3 * randn(*parameter.shape, seed=seed))
    return module.eval()


def layer(kind=nn.TransformerEncoderLayer, heads=2, **options):
    return filled(kind(8, heads, 16, **{"batch_first": True, **options}))


def encoder(first=None, **options):
    return filled(nn.TransformerEncoder(first or layer(), 2, **options))


def attention():
    return filled(nn.MultiheadAttention(8, 2, batch_first=True))


def moved(values, device):
    """The same tensor stays the same, which is how self-attention is known."""
    copies = {id(x): x.to(device) for x in values if isinstance(x, torch.Tensor)}
    return [copies.get(id(x), x) for x in values]


def validate(module, *arguments, narrow=False, reads_mask=False, **options):
    """Requires eager's results from one execution. Returns the counters."""

    def run(device):
        placed = copy.deepcopy(module).to(device)
        given = dict(zip(options, moved(options.values(), device), strict=True))
        torch_bellows.reset_counters()
        with torch.no_grad(), torch.autocast(device, torch.bfloat16, enabled=narrow):
            return placed(*moved(arguments, device), **given)

    expected, actual = run("cpu"), run("bellows")
    torch_bellows.sync(wait=True)
    counters = torch_bellows.counters()
    assert_same(actual, expected, NARROW if narrow else None)
    assert counters["fallbacks"] == counters["forced_sizes"] == 0, counters
    assert reads_mask or counters["executions"] == 1, counters
    return counters


@each("padded", PADDINGS)
@pytest.mark.parametrize("mask_check", [True, False])
def test_an_encoder_with_padding(padded, mask_check):
    model = encoder(norm=nn.LayerNorm(8), mask_check=mask_check)
    validate(model, SOURCE, src_key_padding_mask=padded)


@each("mask", MASKS)
@pytest.mark.parametrize("is_padded", [False, True])
def test_an_encoder_with_an_attention_mask(mask, is_padded):
    padded = additive(AT_ENDS) if mask.is_floating_point() else AT_ENDS
    validate(encoder(), SOURCE, mask, padded if is_padded else None)


@pytest.mark.parametrize(
    "options",
    [{"norm_first": True}, {"activation": "gelu"}, {"heads": 1}, {"bias": False}],
    ids=str,
)
def test_each_kind_of_layer(options):
    validate(layer(**options), SOURCE)
    validate(encoder(layer(**options)), SOURCE, src_key_padding_mask=AT_ENDS)


def test_an_encoder_that_must_not_nest_leaves_its_padding_as_computed():
    validate(encoder(enable_nested_tensor=False), SOURCE, src_key_padding_mask=AT_ENDS)
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        validate(encoder(), SOURCE, src_key_padding_mask=AT_ENDS)
    finally:
        torch.backends.mha.set_fastpath_enabled(True)


def test_what_padding_holds_is_ignored():
    source = SOURCE.masked_fill(AT_ENDS[..., None], math.nan)
    validate(encoder(), source, src_key_padding_mask=AT_ENDS)


def test_float64():
    validate(encoder().double(), SOURCE.double(), src_key_padding_mask=AT_ENDS)


@pytest.mark.parametrize("norm_first", [False, True])
def test_autocast_gives_eagers_dtypes(norm_first):
    model = encoder(layer(norm_first=norm_first))
    validate(model, SOURCE, narrow=True)
    validate(model, SOURCE, src_key_padding_mask=AT_ENDS.flip(1), narrow=True)
    validate(attention(), SOURCE, SOURCE, SOURCE, AT_ENDS, narrow=True)


def test_autocast_with_padding_at_the_ends(device):
    """The CPU raises, since its nested layer norm takes no mixed dtypes."""
    with torch.no_grad():
        expected = encoder()(SOURCE, src_key_padding_mask=AT_ENDS)
        with torch.autocast("bellows", torch.bfloat16):
            actual = encoder().to(device)(SOURCE.to(device), None, AT_ENDS.to(device))
    assert_same(actual, expected.bfloat16(), NARROW)


def test_new_lengths_compile_nothing():
    model = filled(nn.Transformer(8, 2, 2, 1, 16, batch_first=True))
    batches = [padding(6, 2, 4), padding(6, 6, 6), padding(1, 1, 3), padding(5, 2, 6).flip(1)]
    for turn, padded in enumerate(batches):
        masks = {"src_key_padding_mask": padded, "memory_key_padding_mask": padded}
        counters = validate(model, SOURCE, SOURCE.flip(0), tgt_mask=additive(CAUSAL), **masks)
        assert turn == 0 or counters["compiles"] == 0


def test_a_batch_that_a_mask_selects():
    class Selecting(nn.Sequential):
        def forward(self, source, padded, chosen):
            return self[0](source[chosen], src_key_padding_mask=padded[chosen]).sum(0)

    validate(Selecting(encoder()), SOURCE, AT_ENDS, torch.tensor([False, True, True]))


@pytest.mark.parametrize("padded", [None, padding(6, 0, 4), additive(AT_ENDS, -0.5)], ids=type)
@pytest.mark.parametrize("options", [{}, {"average_attn_weights": False}, {"need_weights": False}])
def test_attention_and_its_weights(padded, options):
    validate(attention(), SOURCE, SOURCE, SOURCE, padded, **options)


def test_an_empty_batch():
    empty = SOURCE[:0]
    with torch.no_grad():
        expected = layer()(empty), attention()(empty, empty, empty)
        empty = empty.to("bellows")
        actual = layer().to("bellows")(empty), attention().to("bellows")(empty, empty, empty)
    assert_same(actual, expected)


def test_eval_mode_with_gradients(device):
    def gradients(device):
        model = encoder().to(device)
        model(SOURCE.to(device), src_key_padding_mask=AT_ENDS.to(device)).sin().mean().backward()
        return [parameter.grad for parameter in model.parameters()]

    actual = gradients(device)
    assert torch_bellows.counters()["executions"] == 0
    assert_same(actual, gradients("cpu"))


def test_hooks_see_the_nested_tensor_that_they_see_in_eager():
    model, seen = encoder(), []
    model.layers[1].register_forward_hook(lambda layer, given, result: seen.append(result.unbind()))
    validate(model, SOURCE, src_key_padding_mask=padding(5, 0, 4), reads_mask=True)
    assert [len(part) for part in seen[1]] == [5, 0, 4]
    assert_same(seen[1], seen[0])


def test_a_nested_tensor_as_the_input():
    class OnParts(nn.Sequential):
        def forward(self, *parts):
            x = torch.nested.nested_tensor(list(parts))
            attended, weights = self[0](x, x, x)
            return attended.unbind(), weights, self[1](x).unbind()

    validate(OnParts(attention(), encoder()), SOURCE[0, :2], SOURCE[1])


@pytest.mark.parametrize("module", [encoder, layer])
@pytest.mark.parametrize(
    "arguments",
    [(SOURCE, AT_ENDS[:, :5]), (SOURCE, AT_ENDS.int()), (SOURCE[..., :6], AT_ENDS)],
    ids=["short mask", "integer mask", "narrow source"],
)
def test_bad_input_gets_eagers_error(module, arguments):
    def run(source, padded):
        try:
            with torch.no_grad():
                return module().to(source.device)(source, src_key_padding_mask=padded)
        except AssertionError as error:
            raise ValueError from error

    check_error(run, *arguments)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("device", ["cpu", "bellows"])
def test_an_encoder_can_still_be_scripted_and_captured(device):
    model, (source, padded) = encoder().to(device), moved([SOURCE, AT_ENDS], device)
    scripted = torch.jit.script(model)
    torch.jit.save(scripted, io.BytesIO())
    captured = torch.compile(model, backend=lambda graph, _: graph, fullgraph=True)
    with torch.no_grad():
        expected = encoder()(SOURCE, src_key_padding_mask=AT_ENDS)
        assert_same(scripted(source, src_key_padding_mask=padded), expected)
        assert_same(captured(source, src_key_padding_mask=padded)[~padded], expected[~AT_ENDS])
