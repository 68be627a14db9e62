"""A data-dependent size, used as a Python number."""

import pickle
from textwrap import dedent

import numpy as np
import pytest
import torch

import torch_bellows
from tests.compare import assert_same
from tests.support import run_python

USES = {
    "format": lambda n: f"{n} {n:03d} {n:,} {n / 3:.2f} {n > 2}",
    "percent": lambda n: "%d %s %.1f" % (n, n, n),  # noqa: UP031
    "key": lambda n: ({n: "found"}[7], {7: "found"}[n], n in {1, 7}),
    "divmod": lambda n: (divmod(n, 3), divmod(30, n), divmod(-n, 3)),
    "arithmetic": lambda n: (n**2, n**-1, 2**n, n << 1, -n // 2, abs(3 - n), round(n / 2)),
    "index": lambda n: (list(range(n)), "abcdefghij"[n], [0] * n),
    "order": lambda n: (max(n, 3), min(n, 3), sorted([9, n, 1])),
    "pickle": lambda n: [(type(x), x) for x in pickle.loads(pickle.dumps([n, n / 2, n > 1]))],
    "numpy": lambda n: (np.sqrt(n), np.mean([n, 1]), np.zeros(n).shape),
    "host tensor": lambda n: (torch.tensor(n).item(), (torch.ones(n) * n).tolist()),
}


@pytest.mark.parametrize("name", USES)
def test_a_count_works_as_an_int(name):
    x = torch.arange(10).to("bellows")
    assert USES[name](x[x > 2].size(0)) == USES[name](7)


DIVISIONS = {
    "true": lambda n: 6 / n,
    "floor": lambda n: 6 // n,
    "remainder": lambda n: 6 % n,
    "by a float": lambda n: 6 / (0.3 * n),
    "power": lambda n: n**-0.5,
}


@pytest.mark.parametrize("name", DIVISIONS)
def test_dividing_by_a_count_raises_only_for_zero(name):
    divide, x = DIVISIONS[name], torch.arange(10).to("bellows")
    with torch_bellows.strict():
        scaled = x * divide(x[x > 5].size(0))
    assert_same(scaled.cpu(), x.cpu() * divide(4))
    with pytest.raises(ZeroDivisionError, match="test_counts.py"):
        divide(x[x > 9].size(0))
        torch_bellows.sync()


def test_dividing_a_count_by_zero_raises_at_once():
    x = torch.arange(10).to("bellows")
    for zero in (0, 0.0, -0.0):
        with pytest.raises(ZeroDivisionError):
            x[x > 5].size(0) / zero


RUNNING = {
    "total": (3000, lambda total, n: total + n),
    "average": (300, lambda average, n: 0.9 * average + 0.1 * n),
    "halved": (300, lambda total, n: (total + n) // 2),
    "remainder": (300, lambda total, n: (total + n) % 101),
    "maximum": (300, torch.sym_max),
}


@pytest.mark.parametrize("name", RUNNING)
def test_a_running_number_over_a_long_loop(name):
    steps, update = RUNNING[name]
    actual = expected = 0
    for row in torch.randn(steps, 8):
        x = row.to("bellows")
        actual = update(actual, x[x > 0].size(0))
        expected = update(expected, row[row > 0].size(0))
    assert actual == expected


def test_a_running_total_over_many_steps_keeps_nothing_of_them():
    def run(steps, total):
        for step in range(steps):
            x = torch.arange(8, device="bellows")
            total += x[x < step % 8].size(0)
            torch_bellows.sync()
        return total, torch.accelerator.memory_allocated()

    total, early = run(80, 0)
    total, late = run(2000, total)
    assert late <= early + 1024 and total == 2080 // 8 * 28


def test_int_sizes_are_plain_and_give_the_same_results():
    source = """
        import json
        import torch, torch_bellows
        from tests.random_programs.statements import report

        x = torch.arange(10).to("bellows")
        for limit in (2, 5, 3, 7):
            torch_bellows.reset_counters()
            rows = x[x > limit]
            assert type(rows.size(0)) is int and json.dumps(rows.shape) == f"[{9 - limit}]"
            assert (rows * 2).tolist() == [2 * n for n in range(limit + 1, 10)]
        assert torch_bellows.counters()["compiles"] == 0
        for seed in range(10):
            failure = report(seed)
            assert failure is None, failure
    """
    run_python("-c", dedent(source), BELLOWS_SIZES="int")
