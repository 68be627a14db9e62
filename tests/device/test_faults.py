"""Errors, threads and the end of the process."""

import copy
import inspect
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from textwrap import dedent

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torch_bellows
from tests.compare import assert_identical, assert_same, on_host
from tests.device.support import (
    batch,
    classifier,
    train_step,
)
from tests.support import run_python

MISTAKES = {
    "subscript": lambda x, bad: x[bad],
    "assignment": lambda x, bad: x.index_put_((bad,), x[0].clone()),
    "index_select": lambda x, bad: x.index_select(0, bad),
    "gather": lambda x, bad: x.gather(0, bad[:, None]),
    "scatter": lambda x, bad: x.scatter(0, bad[:, None], 1.0),
    "embedding": lambda x, bad: F.embedding(bad, x),
    "label": lambda x, bad: F.cross_entropy(x[:2], bad),
    "row of a selection": lambda x, bad: x[x[:, 0] > 0][2],
    "two counts": lambda x, bad: x[x > 5].dot(x[x > 7]),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_raises_as_in_eager_and_names_its_line(name):
    mistake, x, bad = MISTAKES[name], torch.arange(12.0).view(3, 4), torch.tensor([1, 9])
    with pytest.raises(Exception) as eager:
        mistake(x.clone(), bad)
    on_device = x.to("bellows")
    with pytest.raises(eager.type) as raised:
        mistake(on_device, bad.to("bellows"))
        torch_bellows.sync()
    assert raised.type is eager.type
    assert f"{__file__}:{inspect.getsourcelines(mistake)[1]})" in str(raised.value)
    assert torch.equal(on_device.cpu(), x)


@pytest.mark.parametrize("read", ["item", "tolist", "cpu"])
@pytest.mark.parametrize("row, column", [(2, 0), (-3, 0), (-2, 1), (0, 2)])
def test_reading_a_view_beyond_a_count_raises_at_once(row, column, read):
    x = torch.arange(4.0).to("bellows")
    rows, columns = x[x > 2], x[x > 1]
    element = (rows[:, None] + columns)[row, column]
    with pytest.raises(IndexError):
        getattr(element, read)()
    torch_bellows.sync()
    with pytest.raises((IndexError, RuntimeError)):
        getattr(element, read)()


@pytest.mark.parametrize("options", [{}, {"foreach": True}, {"fused": True}], ids=str)
@pytest.mark.parametrize("spoiled", ["word", "label"])
def test_a_bad_batch_leaves_weights_and_optimizer_as_they_were(spoiled, options):
    def train(device):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Embedding(9, 6), classifier("cpu")).to(device)
        optimizer = torch.optim.Adam(model.parameters(), 0.1, **options)
        for step in range(4):
            data = {"word": torch.randint(9, (10,)), "label": torch.randint(3, (10,))}
            if step != 2:
                train_step(model, optimizer, *(x.to(device) for x in data.values()))
                continue
            data[spoiled][4] = 9
            state = [model.state_dict(), optimizer.state_dict()["state"]]
            before = copy.deepcopy(on_host(state))
            with pytest.raises(IndexError):
                train_step(model, optimizer, *(x.to(device) for x in data.values()))
            assert_identical(state, before)
        return on_host(model.state_dict())

    assert_same(train("bellows"), train("cpu"))


@pytest.mark.parametrize("by_name", [False, True])
def test_a_mistake_in_a_closure_stops_the_step(by_name):
    model, (inputs, labels) = classifier("bellows"), batch("bellows")
    optimizer, before = torch.optim.Adam(model.parameters()), on_host(model.state_dict())

    def closure():
        model(inputs).sum().backward()
        inputs[labels + 10]

    with pytest.raises(IndexError):
        optimizer.step(closure=closure) if by_name else optimizer.step(closure)
    assert not optimizer.state
    assert_identical(model.state_dict(), before)


def test_only_what_depends_on_a_mistake_is_lost():
    x = torch.arange(4.0).to("bellows")
    lost, kept = x[torch.tensor([7]).to("bellows")] + 1, x * 2
    x += lost
    with pytest.raises(IndexError):
        torch_bellows.sync()
    assert kept.tolist() == [0, 2, 4, 6] and x.tolist() == [0, 1, 2, 3]
    with pytest.raises(IndexError):
        lost.tolist()


TOO_LARGE = {
    "at once": lambda x: torch.empty(2**50, device="bellows"),
    "a broadcast": lambda x: x[:, None, None] * x[:, None] * x,
    "by its count": lambda x: x[x > 0][:, None].expand(-1, 2**30) + 1,
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_an_allocation_that_is_too_large_leaves_the_device_usable(name):
    x = torch.ones(100_000).to("bellows")
    x += 1
    with pytest.raises(torch.OutOfMemoryError):
        result = TOO_LARGE[name](x)
        torch_bellows.sync()
        del result
    assert x.sum().item() == 200_000


def test_four_threads_train_at_once_and_keep_their_errors():
    steps, unlucky = 20, 2
    models = [classifier("cpu") for _ in range(4)]
    batches = [[batch("cpu") for _ in range(steps)] for _ in models]
    batches[unlucky][5][1][:] = 9
    together = threading.Barrier(4, timeout=300)

    def train(number, device, wait):
        model, failed = copy.deepcopy(models[number]).to(device), []
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        for step, data in enumerate(batches[number]):
            inputs, labels = (x.to(device) for x in data)
            wait()
            try:
                train_step(model, optimizer, inputs[labels > 0], labels[labels > 0])
            except IndexError:
                failed.append(step)
        assert failed == ([5] if number == unlucky else [])
        return on_host(model.state_dict())

    with ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(lambda number: train(number, "bellows", together.wait), range(4)))
    expected = [train(number, "cpu", lambda: None) for number in range(4)]
    assert_same(actual, expected)


def test_a_thread_may_free_selections_while_another_executes():
    rows, square = torch.arange(8.0).to("bellows"), torch.eye(128).to("bellows")

    def free_selections(executing):
        while not executing.done():
            selections = [rows[rows > 3] for _ in range(50)]
            while selections:
                selections.pop()

    with ThreadPoolExecutor(3) as pool:
        executing = pool.submit(lambda: {(square @ square).sum().item() for _ in range(1000)})
        list(pool.map(free_selections, [executing] * 2))
    assert executing.result() == {128}


def test_a_pending_mistake_does_not_reach_another_thread():
    x = torch.arange(4.0).to("bellows")
    x[torch.tensor([7]).to("bellows")]

    def other_thread():
        doubled = x * 2
        torch_bellows.sync()
        return doubled.tolist()

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(other_thread).result() == [0, 2, 4, 6]
    with pytest.raises(IndexError):
        torch_bellows.sync()


def test_ctrl_c_interrupts_and_the_device_works_on():
    source = """
        import signal
        import torch, torch_bellows

        signal.signal(signal.SIGINT, signal.default_int_handler)
        x = torch.zeros(256, 256).to("bellows")

        def work():
            print("working", flush=True)
            while True:
                x.add_((x[x[:, 0] >= 0] @ x).clamp(1, 1).mean(0))
                torch_bellows.sync()

        try:
            work()
        except KeyboardInterrupt:
            assert x.min() == x.max()
        work()
    """
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", dedent(source)], text=True, **pipes) as process:
        try:
            for _ in range(2):
                assert process.stdout.readline() == "working\n", process.stderr.read()
                # Lets the signal fall in the middle of the work.
                with pytest.raises(subprocess.TimeoutExpired):
                    process.wait(0.3)
                process.send_signal(signal.SIGINT)
            errors = process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert process.returncode == -signal.SIGINT
    assert errors.endswith("KeyboardInterrupt\n") and errors.count("Traceback") == 1


def test_exit_with_work_pending_is_silent():
    source = """
        import threading
        import torch, torch_bellows

        x = torch.ones(64, 64).to("bellows").requires_grad_()
        rows = x[x[:, 0] > 0]
        (rows @ x)[torch.tensor([3]).to("bellows")].sum().backward()
        count = rows.size(0)
        threading.Thread(target=lambda: x.detach()[x[0].long()].sum()).start()
    """
    assert run_python("-c", dedent(source)).stderr == ""


def test_an_error_that_nothing_read_is_printed_at_exit():
    source = """
        import torch, torch_bellows
        torch.ones(3).to("bellows")[torch.tensor([5]).to("bellows")]
    """
    assert re.search(
        r"IndexError: index 5 is out of .*<string>:3", run_python("-c", dedent(source)).stderr
    )


def test_a_value_that_cannot_be_planned_raises_once(device):
    # The result has 64 dimensions, but computing it takes more.
    hollow = torch.zeros([0] + [2] * 40 + [1] * 22 + [2]).to(device).repeat([1] * 63 + [2])
    other = torch.ones(2).to(device) * 3
    with pytest.raises(NotImplementedError, match="64 dimensions"):
        torch_bellows.sync()
    torch_bellows.sync()
    assert other.tolist() == [3, 3]
    del hollow
