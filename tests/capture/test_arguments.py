"""What a captured function may take and give."""

import collections
import copy
import dataclasses
import pickle

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torch_bellows
from tests.capture.support import assert_replays, randn
from tests.compare import assert_same
from tests.device.support import classifier

Pair = collections.namedtuple("Pair", ["first", "second"])


@dataclasses.dataclass
class Batch:
    rows: torch.Tensor
    scale: float


def test_containers_and_numbers_go_in_and_come_out():
    def program(device, capture):
        @capture
        def function(batch, pair, *, extras):
            scaled = batch.rows[: pair.second] * batch.scale + extras["shift"][0]
            kept = scaled[scaled > 0]
            return {"kept": kept, "sizes": Pair(kept.size(0), scaled.shape)}, batch.scale / 2, "end"

        results = []
        for turn in range(2, 12):
            given = Batch(randn(device, 20 + turn, 3), 1 / turn), Pair(None, turn)
            shown, half, word = function(*given, extras={"shift": [randn(device, 3)]})
            count, shape = shown["sizes"]
            assert word == "end" and type(half) is float and type(shape) is torch.Size
            results.append((shown["kept"], int(count), list(shape), half))
        return results

    assert_replays(program, most_calls=3)


SELECTIONS = [
    lambda x: x.nonzero(),
    lambda x: torch.unique(x, return_inverse=True, return_counts=True),
    lambda x: x.repeat_interleave(x.abs()),
    lambda x: torch.bincount(x.abs()),
    lambda x: torch.cat([x[x > 0], x[x < 0]])[-4:],
    lambda x: x[x > 0].float().mean() / x.size(0) ** 0.5,
    lambda x: torch.arange(x.size(0), device=x.device)[x > 0] * (x.size(0) // 2),
]


@pytest.mark.parametrize("function", SELECTIONS)
def test_one_capture_serves_every_size_and_count(function):
    def program(device, capture):
        captured = capture(function)
        inputs = [torch.randint(-3, 4, (size,)) for size in (9, 12, 15, 40, 2, 300)]
        return [captured(x.to(device)) for x in (*inputs, torch.zeros(7, dtype=torch.long))]

    assert_replays(program, most_calls=3)
    assert torch_bellows.counters()["forced_sizes"] == 0


def test_a_branch_on_a_size_or_a_number_is_a_guard():
    def program(device, capture):
        @capture
        def function(x, weight):
            y = x.sum(0) if len(x.shape) > 1 and x.size(0) > 10 else x.amax(0)
            return y * weight if weight > 0.5 else y - weight

        sizes = [3, 20, 4, 30, 5, 40, 1, 6, 50] * 4
        return [function(randn(device, n, 2), torch.rand(()).item()) for n in sizes]

    assert_replays(program, most_calls=13)


def test_each_length_of_a_python_loop_has_its_own_capture():
    def program(device, capture):
        total = capture(lambda x: sum(row * turn for turn, row in enumerate(x)))
        return [total(randn(device, length, 2)) for length in [3, 4, 5] * 4]

    assert_replays(program, most_calls=7)


def test_slices_of_one_tensor_share_a_capture():
    def program(device, capture):
        data, function = randn(device, 60, 9), capture(lambda a, b: (a * b).sum(1))
        batches = (data[3 * turn : 5 * turn + 4] for turn in range(1, 10))
        return [function(rows[:, :-1], rows[:, 1:]) for rows in batches]

    assert_replays(program, most_calls=3)


def test_arguments_that_alias_are_written_through():
    def program(device, capture):
        @capture
        def function(a, b):
            a.add_(1)
            return a * b, a, b[1:]

        results = []
        for size in range(4, 11):
            x, y = randn(device, size), randn(device, size + 2)
            for a, b in [(x, x), (x, y[2:]), (y[:-2], y[2:]), (x, x.clone())]:
                product, same, view = function(a, b)
                assert same is a
                view.mul_(2)
                results.append((product, x.clone(), y.clone()))
        return results

    assert_replays(program, most_calls=12)


def test_an_argument_that_the_function_also_reaches_by_itself():
    def program(device, capture):
        state = randn(device, 4)
        function = capture(lambda x: state.mul_(0.5) + x)
        return [function(x) for x in [state] * 5 + [randn(device, 4) for _ in range(5)] + [state]]

    assert_replays(program, most_calls=7)


def test_equal_arguments_are_not_taken_for_one():
    def program(device, capture):
        function = capture(lambda x, a, b, n: (x[a > n].sum(), x[b > 0].sum()))
        results = []
        for turn in range(8):
            x, a = randn(device, 9), torch.randint(-3, 3, (9,)).to(device)
            results.append(function(x, a, a.clone() if turn < 5 else -a, 0))
        return results

    assert_replays(program, most_calls=3)


def test_results_of_earlier_calls_and_copies_of_the_state_stay_as_they_were():
    def program(device, capture):
        total = torch.zeros(3, device=device)
        add = capture(lambda x: total.add_(x).clone())
        return [(add(randn(device, 3)), total.clone()) for _ in range(8)]

    assert_replays(program, most_calls=3)


def test_an_argument_may_be_pending_and_have_a_count():
    def program(device, capture):
        function = capture(lambda x: x.cumsum(0))
        rows = (randn(device, 40) * 2 for _ in range(8))
        return [function(x[x > 0]) for x in rows]

    assert_replays(program, most_calls=3)
    assert torch_bellows.counters()["forced_sizes"] == 0


def test_jagged_tensors_go_in_and_come_out():
    def program(device, capture):
        layer = nn.Linear(4, 4).to(device)

        @capture
        def function(x):
            heads = layer(x).unflatten(-1, (2, 2)).transpose(1, 2)
            return F.scaled_dot_product_attention(heads, heads, heads).transpose(1, 2).flatten(-2)

        results = []
        for turn in range(7):
            offsets = torch.tensor([0, 2, 5 + turn, 9 + 2 * turn])
            values = randn(device, int(offsets[-1]), 4)
            x = torch.nested.nested_tensor_from_jagged(values, offsets.to(device))
            with torch.no_grad():
                results.append((function(x) + x).values())
        return results

    assert_replays(program, most_calls=3)


def test_modes_are_followed():
    def program(device, capture):
        model = nn.Sequential(nn.Linear(6, 3), nn.BatchNorm1d(3)).to(device)
        forward, results = capture(model), []
        for turn in range(24):
            model.train(turn % 2 == 0)
            with torch.no_grad(), torch.autocast(device, torch.bfloat16, enabled=turn % 8 > 5):
                results.append(forward(torch.ones(4, 6).cumsum(0).to(device)))
        forward(randn(device, 4, 6)).square().sum().backward()
        return [each.dtype.itemsize for each in results], results[:6], model[1].weight.grad.shape[0]

    assert_replays(program, most_calls=11)


def test_a_captured_module_is_the_module_in_all_else():
    model = classifier("bellows")
    captured, x = torch_bellows.capture(model).eval(), randn("bellows", 4, 6)
    assert isinstance(captured, nn.Sequential) and not model.training
    assert captured.state_dict().keys() == model.state_dict().keys()
    calls = []
    model[1].register_forward_hook(lambda *_: calls.append(None))
    with torch.inference_mode():
        results = [captured(x) for _ in range(8)]
        assert len(calls) == 3
        assert_same(results[-1], model(x).cpu())

    captured = torch_bellows.capture(classifier("bellows"))
    for twin in (copy.deepcopy(captured), pickle.loads(pickle.dumps(captured))):
        assert_same(twin(x), captured(x).cpu())
        assert twin[0].weight is not captured[0].weight


def test_a_method_follows_the_attributes_that_it_reads():
    def program(device, capture):
        class Scaler:
            def __init__(self, factor):
                self.factor, self.history = factor, []

            @capture
            def apply(self, x):
                return x * self.factor

        first, second = Scaler(2.0), Scaler(3.0)
        for turn in range(14):
            first.factor = 2.0 if turn < 7 else 5.0
            first.history += [first.apply(randn(device, 3)), second.apply(randn(device, 3))]
        return first.history

    assert_replays(program, most_calls=8)


def test_one_captured_function_within_another():
    def program(device, capture):
        inner = (lambda x: x * 2) if device == "cpu" else torch_bellows.capture(lambda x: x * 2)
        outer = capture(lambda x: inner(x).sin())
        return [outer(randn(device, size)) for size in range(2, 10)]

    assert_replays(program, most_calls=3)


def test_only_what_can_be_called_is_captured():
    with pytest.raises(TypeError, match="takes a function or a module, not int"):
        torch_bellows.capture(3)
