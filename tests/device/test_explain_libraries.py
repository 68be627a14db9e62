"""`explain()` where a library does the work, and the advice that it must hold back."""

import functools
import re
import runpy

import pytest
import torch
from torch import nn

import torch_bellows
from tests.device.test_explain import Page, section
from tests.support import next_line, selected_rows

LIBRARY = """\
import torch

def count(x):
    return len(x)

def factor(x):
    return torch.linalg.qr(x)

def is_positive(x):
    return bool(
        x.sum() > 0
    )

def do_all(x):
    return count(x), is_positive(x), factor(x)

def call(function, x):
    return function(x)
"""


@pytest.fixture
def library(tmp_path):
    path = tmp_path / "site-packages" / "tool" / "core.py"
    path.parent.mkdir(parents=True)
    path.write_text(LIBRARY)
    return runpy.run_path(str(path))


def test_a_librarys_lines_stand_under_the_users_without_advice(library, device):
    weight = torch.ones(3, device=device, requires_grad=True)
    with torch_bellows.explain() as report:
        calling = next_line()
        library["do_all"](selected_rows(device))
        weight.sum().backward()
        torch.optim.SGD([weight]).step()
    text = section(report, calling)
    assert 'library["do_all"](selected_rows(device))' in text
    assert re.search(r"in tool/core.py:4 return len\(x\) (?:(?!core.py).)*1 forced size", text)
    assert "in tool/core.py:10 return bool(x.sum() > 0)" in text
    assert re.search(r"core.py:7 .* aten::linalg_qr ran eagerly: Bellows has no lowering", text)
    assert "Fix" not in text
    page = Page(report._repr_html_()).text
    assert calling.rpartition("/")[2] in page and "tool/core.py:4return len(x)" in page


def test_the_users_code_that_a_library_calls_is_the_users(library, device):
    with torch_bellows.explain() as report:
        counting = next_line()
        library["call"](lambda x: len(x), selected_rows(device))
    assert "Fix: Write x.shape[0]" in section(report, counting)
    assert "core.py" not in str(report)


def test_strict_names_both_lines(library, device):
    with pytest.raises(RuntimeError) as raised, torch_bellows.strict():
        calling = next_line()
        library["count"](selected_rows(device))
    assert f"tool/core.py:4, called from {calling}" in str(raised.value)


def test_a_fallback_within_backward_gets_no_advice(device):
    x = torch.eye(3, device=device, requires_grad=True)
    loss = torch.linalg.solve(x, x).sum()
    with torch_bellows.explain() as report:
        loss.backward()
    assert "ran eagerly" in str(report) and "Fix" not in str(report)


def report_of(steps):
    with torch_bellows.explain() as report:
        for step in steps:
            step()
    return " ".join(str(report).split())


OPTIMIZERS = {
    "AdamW": torch.optim.AdamW,
    "Adagrad": torch.optim.Adagrad,
    "RMSprop": lambda weights: torch.optim.RMSprop(weights, momentum=0.9, centered=True),
    "SGD": lambda weights: torch.optim.SGD(weights, momentum=0.9, nesterov=True),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizers_that_gain_their_state_need_no_fix(name, device):
    def trainer(*layers):
        model = nn.Sequential(nn.Linear(4, 4), *layers).to(device)
        optimizer = OPTIMIZERS[name](model.parameters())

        def step():
            optimizer.zero_grad()
            model(torch.ones(5, 4).to(device)).erf().sum().backward()
            optimizer.step()

        step()
        return step

    text = report_of(2 * [trainer(), trainer(nn.Mish(), nn.LayerNorm(4), nn.Linear(4, 2))])
    assert "more input" in text and "Fix" not in text


def test_sizes_of_one_still_get_their_fix(device):
    def step(ending, rows):
        x = torch.ones(rows, 4).to(device).asinh() * torch.ones(3, 4).to(device)
        ending(ending(x)).cpu()

    endings = (torch.atanh, torch.acosh)
    steps = [functools.partial(step, ending, rows) for rows in (3, 1) for ending in endings]
    assert "drop_last" in report_of(steps)


def test_a_trainer_is_told_of_a_setting_that_removes_the_read(tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.LlamaConfig(
        vocab_size=9, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1
    )
    rows = 4 * [{"input_ids": torch.arange(4), "labels": torch.arange(4)}]

    def explained(**settings):
        arguments = transformers.TrainingArguments(
            tmp_path, per_device_train_batch_size=2, report_to=[], save_strategy="no", **settings
        )
        model = transformers.LlamaForCausalLM(config)
        with torch_bellows.explain() as report:
            training = next_line()
            transformers.Trainer(model, arguments, train_dataset=rows).train()
        return section(report, training)

    fixes = re.findall(r"Fix: \w+ \S+", explained())
    assert fixes == ["Fix: Pass logging_nan_inf_filter=False"]
    assert "isnan" not in explained(logging_nan_inf_filter=False)


def test_a_detectors_lines_stand_under_its_call(device):
    detection = pytest.importorskip("torchvision.models.detection")
    sampler = detection._utils.BalancedPositiveNegativeSampler(4, 0.5)
    with torch_bellows.explain() as report:
        sampling = next_line()
        sampler([torch.tensor([1, 0, 0, 1, 0]).to(device)])
    text = section(report, sampling)
    assert re.search(r"in torchvision/models/detection/_utils.py:\d+ .* forced size", text)
    assert "Fix" not in text
