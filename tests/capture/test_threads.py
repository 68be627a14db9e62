"""What other threads do during a trace leaves no mark on its replays."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import torch_bellows
from tests.capture.support import Wrapper, assert_replays, randn
from tests.device.support import classifier
from tests.support import seeded_randn

# Traces at one size agree even if that size has become a constant in them.
ROWS = (4, 5, 5, 5, 5, 5, 5, 9, 3, 12, 7, 8)


def on_another_thread(function, *args):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args).result()


@pytest.mark.parametrize("rows", [ROWS, range(2, 14)], ids=["repeated", "changing"])
def test_another_threads_step_leaves_traced_sizes_open(rows):
    def program(device, capture):
        model = classifier(device)

        @capture
        @torch.no_grad()
        def forward(x):
            scores = model(x)
            on_another_thread(lambda: (torch.ones(3).to(device) + 1).cpu())
            return scores

        return [forward(randn(device, count, 6)) for count in rows]

    # The first call sees the other thread's read, so the first trace gets no symbols.
    assert_replays(program, most_calls=4)


def test_another_threads_trace_leaves_traced_numbers_open():
    def program(device, capture):
        def trace_another_function():
            doubled = torch_bellows.capture(lambda x: x * 2)
            for _ in range(2):
                doubled(torch.ones(3).to(device))

        @capture
        def shifted(x, shift):
            filled = torch.full((3,), shift, device=device)
            on_another_thread(trace_another_function)
            return x + filled

        return [shifted(randn(device, 3), float(shift)) for shift in ROWS]

    assert_replays(program, most_calls=3)


@pytest.mark.parametrize("is_read_again", [False, True])
def test_a_weight_that_another_thread_writes_is_no_constant(is_read_again):
    def program(device, capture):
        weight, interruptions = randn(device, 6), [None, None, None]

        def interrupt():
            if interruptions:
                interruptions.pop()
                weight.copy_(torch.ones(6)).cpu()

        @capture
        def forward(x):
            first = x * weight
            on_another_thread(interrupt)
            return first + weight if is_read_again else first

        results = []
        for _ in range(12):
            results += [forward(randn(device, 6)), weight.clone()]
            weight.add_(1)
        return results

    assert_replays(program, most_calls=5)


def test_threads_share_a_captured_function():
    model, wrapper = classifier("cpu"), Wrapper("bellows")
    forward = wrapper(copy.deepcopy(model).to("bellows"))

    @torch.no_grad()
    def serve(first):
        for rows in range(first, first + 30):
            x = seeded_randn(rows, rows, 6)
            assert torch.allclose(forward(x.to("bellows")).cpu(), model(x), atol=1e-5), rows

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(serve, (2, 9, 20)))
    before = len(wrapper.calls)
    serve(4)
    assert len(wrapper.calls) <= before + 2
