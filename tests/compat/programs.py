"""The programs over selections, written the PyTorch/XLA way."""

import pytest
import torch
from torch import nn

import torch_xla.core.xla_model as xm
from tests.compare import assert_same
from tests.programs import selections
from tests.support import cases_of

CASES = cases_of(selections)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES.keys())
def test_results_are_eagers(case):
    results = case(xm.xla_device())
    xm.mark_step()
    assert_same(results, case(torch.device("cpu")))


def training_steps(device, counts):
    """Yields the loss and the weights after each step."""
    network = selections._network(device)
    optimizer = torch.optim.SGD(network.parameters(), lr=0.1)
    for count in counts:
        features, targets = selections._two_counts(device, count, count)
        optimizer.zero_grad()
        loss = nn.BCELoss()(network(features).squeeze(), targets.squeeze())
        loss.backward()
        xm.optimizer_step(optimizer)
        xm.mark_step()
        yield loss.item(), [parameter.detach().cpu().clone() for parameter in network.parameters()]


def test_training_follows_eager():
    counts = (3, 10, 1, 7)
    assert_same(list(training_steps(xm.xla_device(), counts)), list(training_steps("cpu", counts)))
