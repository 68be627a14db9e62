"""A data-dependent size that is carried from step to step costs no more late than early."""

import pytest
import torch
import torch.nn.functional as F

import torch_bellows
from tests.compare import assert_identical
from tests.pjrt.test_pjrt import CPU_PLUGIN, needs_plugin
from tests.support import run_python


def _best(state, rows):
    pool = torch.cat([state, rows])
    return pool[pool[:, 1].topk(torch.sym_min(pool.size(0), 20)).indices]


def _survivors(state, rows):
    pool = torch.cat([state, rows]) - 0.25
    return pool[pool[:, 0] > 0]


def _through_a_buffer(state, rows):
    length = state.size(0)
    buffer = state.new_zeros(length + rows.size(0), 4)
    buffer[:length], buffer[length:] = state, rows
    return buffer


def _newest_changed(state, rows):
    pool = torch.cat([state, rows])
    return torch.cat([state, pool[state.size(0) :] * rows])[-40:]


JOINED = {
    "rolling queue": lambda state, rows: torch.cat([state, rows])[-100:],
    "newest first": lambda state, rows: torch.cat([rows, state])[:100],
    "dropping the head": lambda state, rows: torch.cat([state[1:], rows[:2]]),
    "growing bank": lambda state, rows: torch.cat([state, rows]),
    "thinned": lambda state, rows: torch.cat([state, rows])[::2],
    "best of a pool": _best,
    "survivors": _survivors,
    "newest changed": _newest_changed,
}
OTHERS = {
    "padded": lambda state, rows: F.pad(state, (0, 0, 0, rows.size(0)), value=1.0)[-50:] + 1,
    "through a buffer": _through_a_buffer,
    "cut by a count": lambda state, rows: F.pad(state, (0, 0, 9, 0), value=2.0)[rows.size(0) :],
}
UPDATES = JOINED | OTHERS


def selected(step, device):
    """Up to 8 rows. Every few steps there is none, or one."""
    x = torch.randn(8, 4, generator=torch.Generator().manual_seed(step))
    if step % 7 >= 5:
        x[:, 0] = (torch.arange(8) < step % 7 - 5).float()
    x = x.to(device)
    return x[x[:, 0] > 0]


def carry(update, state, steps, after_step=lambda state: None):
    for step in steps:
        state = update(state, selected(step, state.device))
        after_step(state)
    return state


def expression_length(size):
    return len(str(size.node)) if isinstance(size, torch.SymInt) else 0


ENDINGS = {"read": lambda state: state.sum().item(), "sync": lambda state: torch_bellows.sync()}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("name", UPDATES)
def test_the_programs_stop_changing(name, ending, device):
    update, warm = UPDATES[name], 4 if name in JOINED else 40
    state = carry(update, torch.zeros(0, 4).to(device), range(warm), ENDINGS[ending])
    torch_bellows.reset_counters()
    graphs = []

    def end_step(state):
        graphs.append(len(torch_bellows.graph_text(state)))
        ENDINGS[ending](state)

    state = carry(update, state, range(warm, 200), end_step)
    counters = torch_bellows.counters()
    assert_identical(state, carry(update, torch.zeros(0, 4), range(200)))
    assert counters["forced_sizes"] == counters["fallbacks"] == 0
    # A size of 0 or 1 fails a guard, and on XLA a growing one outgrows its capacity.
    assert counters["plans"] <= 4, counters
    assert max(graphs[100:]) <= 1.5 * max(graphs[:40])


@pytest.mark.parametrize("name", UPDATES)
def test_the_expression_stays_short_while_nothing_is_computed(name, device):
    lengths = []
    with torch_bellows.strict():
        state = carry(
            UPDATES[name],
            torch.zeros(0, 4).to(device),
            range(100),
            lambda state: lengths.append(expression_length(state.size(0))),
        )
    assert torch_bellows.counters()["executions"] == 0
    assert max(lengths) < 600
    assert_identical(state, carry(UPDATES[name], torch.zeros(0, 4), range(100)))


@pytest.mark.parametrize("ends_steps", [False, True])
def test_queues_that_are_carried_side_by_side_are_known_to_match(ends_steps, device):
    def run(device):
        features, weights = torch.zeros(0, 4).to(device), torch.zeros(0).to(device)
        for step in range(30):
            rows = selected(step, device)
            features = torch.cat([features, rows])[-20:]
            weights = torch.cat([weights, rows[:, 0]])[-20:]
            weighted = features * weights[:, None]
            if ends_steps:
                torch_bellows.sync()
        return weighted

    with torch_bellows.strict():
        weighted = run(device)
    assert_identical(weighted, run("cpu"))


def test_a_stream_is_consumed_by_counts(device):
    def run(device):
        stream = torch.arange(4000.0).view(1000, 4).to(device)
        return carry(lambda rest, rows: rest[rows.size(0) :], stream, range(150))

    with torch_bellows.strict():
        rest = run(device)
    assert expression_length(rest.size(0)) + expression_length(rest.storage_offset()) < 1200
    assert_identical(rest, run("cpu"))


def test_a_carried_length_plans_nothing_late(device):
    def run(device):
        table, length, totals = torch.arange(64.0).to(device), 0, []
        for step in range(200):
            if step == 40:
                torch_bellows.reset_counters()
            length = (length + selected(step, device).size(0)) % 50
            totals.append(table[:length].sum().item())
        return totals

    expected = run("cpu")
    assert run(device) == expected
    assert torch_bellows.counters()["plans"] == torch_bellows.counters()["forced_sizes"] == 0


def test_a_queue_keeps_nothing_of_earlier_steps(device):
    update, end_step = UPDATES["rolling queue"], ENDINGS["sync"]
    state = carry(update, torch.zeros(0, 4).to(device), range(100), end_step)
    early = torch.accelerator.memory_allocated()
    state = carry(update, state, range(1500), end_step)
    assert torch.accelerator.memory_allocated() <= early + 1024


def test_gradients_pass_through_a_long_queue(device):
    def run(device):
        scale = torch.ones(4).to(device).requires_grad_()
        state = carry(
            lambda state, rows: torch.cat([state, rows.round() * scale])[-30:],
            torch.zeros(0, 4).to(device),
            range(20),
        )
        return torch.autograd.grad(state.sum(), scale)

    with torch_bellows.strict():
        gradient = run(device)
    assert_identical(gradient, run("cpu"))


@needs_plugin
def test_a_queue_compiles_a_few_times_on_xla():
    tests = f"{__file__}::test_the_programs_stop_changing"
    selection = [f"{tests}[rolling queue-read]", f"{tests}[survivors-sync]"]
    settings = {"BELLOWS_BACKEND": "pjrt", "BELLOWS_PJRT_PLUGIN": str(CPU_PLUGIN)}
    run_python("-m", "pytest", "-q", "-p", "no:cacheprovider", *selection, **settings)
