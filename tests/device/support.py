import torch
from torch import nn

from tests.compare import assert_same, on_host


def assert_as_eager(program, room=None):
    """`program(device)` gives on Bellows what it gives on the CPU, from the same seed."""
    results = []
    for device in ("bellows", "cpu"):
        torch.manual_seed(0)
        results.append(on_host(program(device)))
    assert_same(*results, room)


def classifier(device):
    return nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 3)).to(device)


def batch(device, rows=10):
    return torch.randn(rows, 6).to(device), torch.randint(3, (rows,)).to(device)


def loss_of(model, inputs, labels):
    return nn.functional.cross_entropy(model(inputs), labels)


def train_step(model, optimizer, inputs, labels):
    optimizer.zero_grad()
    loss = loss_of(model, inputs, labels)
    loss.backward()
    optimizer.step()
    return loss.detach()


def gradients(model):
    return [parameter.grad for parameter in model.parameters()]
