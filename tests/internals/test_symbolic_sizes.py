"""What the C++ takes for granted about PyTorch, to keep sizes symbolic in eager mode."""

import threading

import pytest
import torch

import torch_bellows
from tests.internals.operators import CPP
from tests.internals.tripwires import advice

VALUES = torch.tensor([[1.0, 2.0], [-3.0, 4.0], [5.0, 6.0]])
SIZE_LIST_HOOK = f"the hook for counts in {CPP}/dispatch/"
SUBCLASS = f"the subclass of TensorImpl in {CPP}/tensor/"


def selection(device="bellows"):
    """Two rows, a number that the device does not know yet."""
    x = VALUES.to(device)
    return x[x[:, 0] > 0]


def nothing_ran():
    counters = torch_bellows.counters()
    return counters["executions"] == counters["forced_sizes"] == counters["fallbacks"] == 0


def outcome(function):
    """The result or the exception, so that a test can fail with advice for either."""
    try:
        return function()
    except Exception as error:
        return error


def composite_for_plain_sizes():
    rows = selection()
    return torch.ops.aten.empty.out([rows.size(0), 3], out=rows.new_empty(0))


def test_a_composite_for_plain_sizes_refuses_a_count_in_known_words():
    key = torch._C._dispatch_key_parse("TESTING_ONLY_GenericWrapper")
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(key)):
        refusal = outcome(composite_for_plain_sizes)
    assert "only concrete integers" in str(refusal), advice(
        f"a count in a list of plain sizes gives {refusal!r}",
        SIZE_LIST_HOOK,
        "It must learn the error's new text. If there is no error, give this test another operator",
    )


def test_the_size_list_hook_tries_again_with_plain_sizes():
    result = outcome(lambda: composite_for_plain_sizes().shape)
    assert result == (2, 3), advice(
        f"a composite for plain sizes gives {result!r}",
        SIZE_LIST_HOOK,
        "It must catch that, and try again",
    )


def test_the_size_list_hook_serves_the_cpu_too():
    result = outcome(lambda: torch.zeros(selection().size(0), 1).tolist())
    assert result == [[0.0], [0.0]], advice(
        f"a count as the size of a CPU tensor gives {result!r}",
        SIZE_LIST_HOOK,
        "It must force the count",
    )


def test_a_subscript_beyond_a_count_is_an_index_error():
    error = outcome(lambda: selection()[2].sum().item())
    assert type(error) is IndexError, advice(
        f"a subscript beyond a count gives {error!r}",
        f"`expect_true` of the symbolic nodes in {CPP}/tensor/",
        "It picks IndexError if the assertion is in TensorIndexing.h. Find where that is now",
    )


@pytest.mark.parametrize(
    "number", [lambda n: n, lambda n: n / 4, lambda n: n > 1], ids=["int", "float", "bool"]
)
@pytest.mark.parametrize("device", ["bellows", "cpu"])
def test_a_placeholder_gives_way_to_its_number(device, number):
    result = VALUES.to(device) * number(selection().size(0))
    is_lazy = nothing_ran()
    assert torch.equal(result.cpu(), VALUES * number(2)) and is_lazy == (device != "cpu"), advice(
        f"a tensor times a count gives {result}, {'lazily' if is_lazy else 'at once'}",
        f"the placeholders in {CPP}/dispatch/, and torch_bellows/_patches/numbers.py",
        "PyTorch's argument parser must still leave the number in `_wrapped_number`",
    )


def test_arithmetic_in_cpp_reaches_the_symbolic_nodes():
    rows = selection()
    size = torch.cat([rows, rows]).flatten().size(0)
    assert type(size).__name__ == "Count" and nothing_ran() and size == 8, advice(
        f"a size computed from a count is a {type(size)}, after {torch_bellows.counters()}",
        f"the symbolic nodes in {CPP}/tensor/, and torch_bellows/_patches/numbers.py",
        "Implement what SymNodeImpl has gained",
    )


QUESTIONS = {
    "dim": torch.Tensor.dim,
    "shape": lambda x: tuple(x.shape),
    "stride": torch.Tensor.stride,
    "numel": torch.Tensor.numel,
    "storage_offset": torch.Tensor.storage_offset,
    "is_contiguous": torch.Tensor.is_contiguous,
    "detach": lambda x: tuple(x.detach().shape),
    "data": lambda x: tuple(x.data.shape),
    "transpose": lambda x: x.t().stride(),
    "empty_like": lambda x: torch.empty_like(x).stride(),
    "reshape": lambda x: tuple(x.reshape(-1).shape),
}


@pytest.mark.parametrize("name", QUESTIONS)
def test_a_tensor_answers_in_symbols(name):
    answer = outcome(lambda: QUESTIONS[name](selection()))
    assert nothing_ran() and answer == QUESTIONS[name](selection("cpu")), advice(
        f"{name} of a selection gives {answer!r}, or forces its size",
        SUBCLASS,
        "Compare its overrides with the `*_custom` methods of c10/core/TensorImpl.h",
    )


def test_a_tensor_answers_in_plain_numbers_when_it_must():
    rows = selection()
    answer = outcome(lambda: (len(rows), torch.ops.aten.size(rows), torch.ops.aten.numel(rows)))
    assert answer == (2, [2, 2], 4), advice(
        f"the plain sizes of a selection are {answer!r}",
        SUBCLASS,
        "`sizes()` and `numel()` must reach its overrides, though the sizes are symbolic",
    )


def test_the_gradient_of_a_written_view_forces_no_size():
    def gradient(device):
        x = VALUES.to(device, copy=True).requires_grad_()
        rows = x[x[:, 0] > 0] * 2
        rows[:, 1].mul_(3)
        rows.sum().backward()
        return x.grad

    result = gradient("bellows")
    assert nothing_ran() and torch.equal(result.cpu(), gradient("cpu")), advice(
        "autograd forces a size to rebuild a view",
        f"where view replay is turned on, in {CPP}/dispatch/",
        "Find what now keeps autograd from calling as_strided",
    )


def test_backward_runs_on_the_callers_thread():
    threads = []
    x = VALUES.to("bellows").requires_grad_()
    x.register_hook(lambda _: threads.append(threading.get_ident()))
    (x * 2).sum().backward()
    assert threads == [threading.get_ident()], advice(
        "backward runs on a thread of the device's",
        f"where multithreaded autograd is turned off, in {CPP}/python/",
        "Find the switch that took its place",
    )
