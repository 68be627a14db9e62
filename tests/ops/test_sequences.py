"""Recurrent layers, and the packing and padding of sequences."""

import copy
import functools

import pytest
import torch
from torch import nn
from torch.nn.utils import rnn
from torch.utils.checkpoint import checkpoint

import torch_bellows
from tests.against_eager import cases, check, check_error, check_over_counts, randint, randn
from tests.compare import assert_same

KINDS = {
    "tanh": nn.RNN,
    "relu": functools.partial(nn.RNN, nonlinearity="relu"),
    "lstm": nn.LSTM,
    "gru": nn.GRU,
}
each_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS.keys())


def with_layers(layer, call=lambda own, x: own(x)):
    """Hands `call` the copy of the layer that is on its argument's device."""
    layers = {"cpu": layer, "bellows": copy.deepcopy(layer).to("bellows")}
    return lambda x, *rest: call(layers[x.device.type], x, *rest)


def with_weight_gradients(layer, call=lambda own, x: own(x)):
    def run(own, x, *rest):
        result, state = call(own, x, *rest)
        loss = result.square().sum() + state[-1].sin().sum()
        return result, state, torch.autograd.grad(loss, own.parameters(), retain_graph=True)

    return with_layers(layer, run)


def over_packed(lengths):
    def call(own, x):
        result, state = own(rnn.pack_padded_sequence(x, lengths, enforce_sorted=False))
        return result.data, state

    return call


@each_kind
@pytest.mark.parametrize(
    "options",
    [{}, {"bias": False}, {"num_layers": 2, "bidirectional": True, "batch_first": True}],
    ids=["plain", "no bias", "deep"],
)
def test_layers(kind, options):
    torch.manual_seed(0)
    check(with_weight_gradients(kind(4, 19, **options)), randn(3, 2, 4))


@pytest.mark.parametrize(("batch", "width"), [(21, 40), (2, 272)])
def test_layers_that_are_worth_threads(batch, width):
    torch.manual_seed(0)
    call = over_packed(randint(9, batch) + 1)
    check(with_weight_gradients(nn.LSTM(4, width), call), randn(9, batch, 4))


def test_a_given_state():
    torch.manual_seed(0)
    run = with_weight_gradients(nn.LSTM(4, 6, 2), lambda own, x, *state: own(x, state))
    check(run, randn(3, 5, 4), randn(2, 5, 6), randn(2, 5, 6, seed=1))


@cases({"projected": (nn.LSTM, {"proj_size": 3}), "doubles": (nn.GRU, {"dtype": torch.float64})})
def test_layers_that_run_step_by_step(case):
    torch.manual_seed(0)
    kind, options = case
    x = randn(3, 2, 4, dtype=options.get("dtype", torch.float32))
    check(with_weight_gradients(kind(4, 6, **options)), x, strides=False)


@each_kind
def test_new_lengths_plan_nothing(kind):
    torch.manual_seed(0)
    layer = kind(4, 6, bidirectional=True)
    later = [[2, 9, 9, 1, 4, 4], [30, 2, 17], [5, 6, 3, 3, 2, 8, 1]]
    for turn, lengths in enumerate([[14, 3, 5, 2], [7, 13, 13, 2, 1], *later]):
        run = with_weight_gradients(layer, over_packed(lengths))
        counters = check(run, randn(max(lengths) + 1, len(lengths), 4))
        assert turn < 2 or counters["plans"] == 0, lengths


def test_over_a_count_of_sequences_or_of_steps():
    torch.manual_seed(0)
    check_over_counts(with_weight_gradients(nn.GRU(4, 6, batch_first=True)), randn(7, 3, 4))
    check_over_counts(with_weight_gradients(nn.GRU(4, 6)), randn(7, 3, 4), counts=(3, 5, 1))


@each_kind
def test_a_gradient_penalty(kind):
    def call(own, x):
        # The second call's state depends on the weights that it also uses.
        result, state = own(x, own(x)[1])
        return torch.autograd.grad(result.square().sum(), x, create_graph=True)[0], state

    torch.manual_seed(0)
    check(with_weight_gradients(kind(4, 6), call), randn(3, 2, 4), strides=False)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(reentrant):
    def gradient(layer, x):
        x = x.clone().requires_grad_()
        checkpoint(lambda x: layer(x)[0], x, use_reentrant=reentrant).square().sum().backward()
        return x.grad.cpu(), layer.weight_hh_l0.grad.cpu()

    layer, x = nn.LSTM(4, 6), randn(3, 2, 4)
    actual = gradient(copy.deepcopy(layer).to("bellows"), x.to("bellows"))
    assert_same(actual, gradient(layer, x))


def test_inference_mode():
    run = with_layers(nn.GRU(4, 6))
    with torch.inference_mode():
        check(run, randn(3, 2, 4), gradients=False)


def test_a_batch_of_gradients():
    layer, x = nn.GRU(2, 3), randn(4, 2, 2)
    expected = torch.autograd.functional.jacobian(lambda x: layer(x)[0], x)
    layer, x = layer.to("bellows"), x.to("bellows")
    actual = torch.autograd.functional.jacobian(lambda x: layer(x)[0], x, vectorize=True)
    assert_same(actual.cpu(), expected)


@each_kind
def test_saturated_and_special_inputs(kind):
    torch.manual_seed(0)
    x = torch.tensor([1e-6, 300, -300, 1e30, torch.nan]).view(1, -1, 1).expand(2, -1, 1)
    with torch.no_grad():
        check(with_layers(kind(1, 3)), x, gradients=False)


def test_dropout_between_layers_acts_only_in_training():
    layer, x = nn.LSTM(4, 6, 2, dropout=0.5).to("bellows"), randn(3, 5, 4).to("bellows")
    assert not torch.equal(layer(x)[0], layer(x)[0])
    layer.eval()
    assert torch.equal(layer(x)[0], layer(x)[0])


def test_no_steps_raise():
    run = with_layers(nn.GRU(4, 6))
    check_error(run, randn(0, 2, 4))
    check_error(lambda x: run(x[x[:, 0, 0] > 99]), randn(3, 2, 4))


@pytest.mark.parametrize("batch_first", [False, True])
def test_packing_and_unpacking(batch_first):
    def run(x):
        packed = rnn.pack_padded_sequence(x, [4, 4, 2, 1], batch_first)
        padded, lengths = rnn.pad_packed_sequence(packed, batch_first, -1.5, total_length=6)
        assert lengths.tolist() == [4, 4, 2, 1] and packed.batch_sizes.tolist() == [4, 3, 2, 2]
        return packed.data, padded

    check(run, randn(4, 4, 3, 2))


def test_lengths_may_be_on_the_device():
    x, lengths = randn(3, 2, 4), torch.tensor([3, 1])
    packed = rnn.pack_padded_sequence(x.to("bellows"), lengths.to("bellows"))
    assert torch.equal(packed.data.cpu(), rnn.pack_padded_sequence(x, lengths).data)


@pytest.mark.parametrize("lengths", [[2, 0], [1, 2], [3, 2, 1]])
def test_bad_lengths(lengths):
    check_error(lambda x: rnn.pack_padded_sequence(x, lengths).data, randn(3, 2, 4))


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("batch_first", [False, True])
def test_padding(batch_first, side):
    def pad(*sequences):
        return rnn.pad_sequence(sequences, batch_first, 0.5, side)

    for turn, lengths in enumerate([(13, 15, 14), (19, 16, 17), (4, 2, 6), (5, 5, 3)]):
        counters = check(pad, *(randn(length, 3) for length in lengths))
        assert turn < 2 or counters["plans"] == 0, lengths
    check_over_counts(lambda x, y: pad(x, y), randn(7, 3), randn(4, 3))


def test_stablehlo_has_one_loop_for_any_number_of_steps():
    layer = nn.LSTM(4, 6).to("bellows")
    short, long = (torch_bellows.stablehlo(layer(randn(n, 2, 4).to("bellows"))[0]) for n in (3, 50))
    assert short.count("stablehlo.while") == 1
    assert len(long.splitlines()) < len(short.splitlines()) + 10
