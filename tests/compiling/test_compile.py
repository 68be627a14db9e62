"""`torch.compile` on the device: eager's results, at no cost."""

import collections
import copy
import dataclasses
import functools
import types
from unittest import mock

import pytest
import torch
from torch import nn

import torch_bellows
from tests.compare import assert_identical, assert_same, on_host
from tests.compiling.support import adding_none, compile_on_device, through_dynamo, traced_graphs
from tests.device.support import assert_as_eager, batch, classifier, loss_of, train_step
from tests.support import seeded_randn, selected_rows

OPTIONS = [
    {},
    {"dynamic": True},
    {"fullgraph": True},
    {"mode": "reduce-overhead"},
    {"mode": "max-autotune"},
    {"options": {"epilogue_fusion": False}},
    *({"backend": name} for name in ("eager", "aot_eager", "cudagraphs", "aot_ts")),
]


class Filter(nn.Module):
    """Takes a selection, makes another, and returns it."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 8), nn.Linear(8, 2)

    def forward(self, x):
        hidden = self.first(x).tanh()
        kept = hidden[hidden[:, 0] > 0]
        return self.second(kept) / (kept.size(0) + 1)


def train(device, wrap, steps=5):
    torch.manual_seed(0)
    model = Filter().to(device)
    optimizer, wrapped, outputs = torch.optim.AdamW(model.parameters(), 0.01), wrap(model), []
    for step in range(steps):
        optimizer.zero_grad()
        outputs.append(wrapped(selected_rows(device, step)))
        outputs[-1].square().sum().backward()
        optimizer.step()
    return outputs, list(model.parameters())


def work_of(program):
    torch_bellows.reset_counters()
    results = program()
    counts = torch_bellows.counters()
    return on_host(results), [counts[name] for name in ("executions", "forced_sizes", "fallbacks")]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_training_over_counts_costs_what_it_does_uncompiled(options):
    plain = work_of(lambda: train("bellows", lambda model: model))
    compiled = work_of(lambda: train("bellows", functools.partial(torch.compile, **options)))
    assert_identical(compiled, plain)
    assert_same(compiled[0], train("cpu", lambda model: model))
    assert torch_bellows.counters()["plans"] == traced_graphs() == 0


def in_place(model):
    model.compile()
    return model


@pytest.mark.parametrize(
    "wrap",
    [
        in_place,
        lambda model: torch.compile(model.forward),
        lambda model: torch.compile(torch.compile(model)),
        lambda model: torch.compile(torch.compile(model.forward), backend="eager"),
        lambda model: torch.compile(nn.Sequential(torch.compile(model))),
        lambda model: torch.compile(functools.partial(model)),
    ],
)
def test_each_way_to_compile_a_module(wrap):
    assert_same(train("bellows", wrap, 2), train("cpu", lambda model: model, 2))
    assert traced_graphs() == 0


def test_a_copy_of_a_compiled_module_has_its_own_weights():
    def program(device):
        model = compile_on_device(device, classifier(device))
        twin, (x, _) = copy.deepcopy(model), batch(device)
        nn.init.zeros_(next(model.parameters()))
        return model(x), twin(x)

    assert_as_eager(program)
    assert traced_graphs() == 0


@pytest.mark.parametrize("backend", ["inductor", through_dynamo("inductor")])
@pytest.mark.parametrize("whole_step", [False, True])
def test_a_compiled_optimizer_still_ends_the_step(backend, whole_step):
    def program(device):
        model = classifier(device)
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        compiled = functools.partial(compile_on_device, device, backend=backend)
        step, update = compiled(train_step), compiled(lambda: optimizer.step())
        for _ in range(2):
            if whole_step:
                step(model, optimizer, *batch(device))
            else:
                optimizer.zero_grad()
                loss_of(model, *batch(device)).backward()
                update()
            with adding_none("executions"):
                weights = on_host(list(model.parameters()))
        return weights

    assert_as_eager(program)
    assert backend != "inductor" or traced_graphs() == 0


@pytest.mark.parametrize("backend", ["inductor", *map(through_dynamo, ["inductor", "aot_eager"])])
def test_autocast_applies_within_a_compiled_function(backend):
    def program(device):
        layer = nn.Linear(4, 4).to(device)
        with torch.autocast(device, torch.bfloat16):
            result = compile_on_device(device, layer, backend=backend)(selected_rows(device))
        return result, torch.autograd.grad(result.sum(), layer.weight)

    assert_as_eager(program)


@pytest.mark.parametrize("options", [{}, {"dynamic": True}, {"fullgraph": True}], ids=str)
@pytest.mark.parametrize("name", ["inductor", "aot_eager"])
def test_a_back_end_of_the_users_gets_its_graphs(name, options):
    wrap = functools.partial(torch.compile, backend=through_dynamo(name), **options)
    assert_same(train("bellows", wrap, 3), train("cpu", lambda model: model, 3))
    assert traced_graphs() > 0


@pytest.mark.parametrize("backend", ["inductor", through_dynamo("eager")])
def test_a_count_can_be_an_argument(backend):
    def program(device):
        first = compile_on_device(device, lambda x, n: x[:n].sum() * n, backend=backend)
        x = seeded_randn(0, 12).to(device)
        return [first(x, selected_rows(device, seed).size(0)) for seed in (1, 2, 3, 1)]

    assert_as_eager(program)


def test_a_graph_that_finds_the_device_only_inside_is_kept_from_inductor():
    def program(device):
        is_reference = device == "cpu"

        def mixed(x):
            y = x.sin().to("cpu" if is_reference else "bellows")
            return y[y > 0].sum(), x.cos() + y.cpu()

        x = seeded_randn(0, 9).requires_grad_()
        total, on_cpu = compile_on_device(device, mixed)(x)
        return total, on_cpu, torch.autograd.grad(total.cpu() + on_cpu.sum(), x)

    assert_as_eager(program)
    assert traced_graphs() > 0


@dataclasses.dataclass
class Batch:
    rows: torch.Tensor


class Holder:
    def __init__(self, rows):
        self.rows = rows

    def total(self):
        return self.rows.sum()


@pytest.mark.parametrize(
    "call",
    [
        lambda x: torch.compile(lambda *, rows: rows.sum())(rows=x),
        lambda x: torch.compile(lambda nest: nest[0]["rows"].sum())([{"rows": x}]),
        lambda x: torch.compile(lambda own: own["rows"].sum())(collections.UserDict(rows=x)),
        lambda x: torch.compile(lambda own: own.rows.sum())(Batch(x)),
        lambda x: torch.compile(lambda own: own.rows.sum())(types.SimpleNamespace(rows=x)),
        lambda x: torch.compile(lambda scale: x.sum() * scale)(torch.tensor(1.0)),
        lambda x: torch.compile(lambda name: selected_rows(name).sum())("bellows:0"),
        lambda x: torch.compile(Holder(x).total)(),
        lambda x: torch.compile(eval("lambda: rows.sum()", {"rows": x}))(),
    ],
)
def test_the_device_is_found_where_a_call_keeps_it(call):
    rows = selected_rows("bellows")
    with adding_none("forced_sizes", "executions"):
        total = call(rows)
    assert_same(total, selected_rows("cpu").sum())
    assert traced_graphs() == 0


def test_the_same_function_goes_to_inductor_for_cpu_tensors():
    # Only an attribute shares its name with this global.
    scope = {"torch": torch, "device": torch_bellows.device()}
    double = torch.compile(eval("lambda x: x * torch.full((), 2.0, device=x.device)", scope))
    reached = RuntimeError("Inductor was reached")
    # Its C++ compiler takes many seconds, so it is stopped at the door.
    with mock.patch("torch._inductor.compile_fx._compile_fx_main", side_effect=reached):
        assert double(torch.ones(2, device="bellows")).tolist() == [2, 2]
        with pytest.raises(Exception, match=str(reached)):
            double(torch.ones(2))


def test_a_compiled_function_within_a_traced_one_is_inlined():
    inner = torch.compile(lambda x: x.sin())
    outer = torch.compile(lambda x: inner(x) + 1, backend=through_dynamo("eager"), fullgraph=True)
    for device in ("bellows", "cpu"):
        assert_same(outer(torch.ones(2).to(device)), torch.ones(2).sin() + 1)
    assert traced_graphs() == 2


def test_mistakes_raise_eagers_errors():
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        torch.compile(torch.mm)(*torch.ones(2, 2, 3, device="bellows"))
    with pytest.raises(RuntimeError, match="Unrecognized mode"):
        torch.compile(torch.mm, mode="quick")
