"""A model, its batches for each of two ranks, and a loop that serves any share of the ranks."""

import torch
from torch import nn
from torch.distributed.tensor import DTensor

import torch_bellows
from tests.support import seeded_randn

BOTH_RANKS = (0, 1)
# The rows that each rank keeps at each step. The last two steps must compile nothing.
COUNTS = [(3, 9), (12, 2), (5, 6), (7, 4), (0, 8), (11, 1)]
WARM_STEPS = 4


class Block(nn.Module):
    def __init__(self, hidden):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(7), nn.Linear(7, hidden), nn.Linear(hidden, 7)

    def forward(self, x):
        return x + self.down(nn.functional.gelu(self.up(self.norm(x))))


class Net(nn.Module):
    """Two ranks share its parameters unevenly, and rank 1 gets nothing of the head."""

    def __init__(self, hidden=13):
        super().__init__()
        self.blocks = nn.Sequential(Block(hidden), Block(hidden))
        self.head = nn.Linear(7, 1)

    def forward(self, x, mask):
        return self.head(self.blocks(x[mask])).float().square().sum() / 12


def seeded(make=Net, *arguments):
    torch.manual_seed(0)
    return make(*arguments)


def batch_of(step, rank, device):
    mask = torch.arange(12) < COUNTS[step % len(COUNTS)][rank]
    return seeded_randn(2 * step + rank, 12, 7).to(device), mask.to(device)


def backward(model, step, ranks):
    device = next(model.parameters()).device
    (sum(model(*batch_of(step, rank, device)) for rank in ranks) / len(ranks)).backward()


def adam(model):
    # With the usual epsilon, a gradient near 0 would turn its rounding into a whole step.
    return torch.optim.AdamW(model.parameters(), lr=0.01, eps=1e-3)


def train(model, ranks, optimizer=None, steps=None, backward=backward):
    """Returns the whole weights, and what each `backward` has returned."""
    optimizer, results = optimizer or adam(model), []
    for step in steps or range(len(COUNTS)):
        if step == WARM_STEPS:
            torch_bellows.reset_counters()
        optimizer.zero_grad()
        results.append(backward(model, step, ranks))
        optimizer.step()
    if steps is None:
        assert_steady()
    return whole([*model.parameters(), *results])


def assert_steady():
    counters = torch_bellows.counters()
    assert counters["compiles"] == counters["forced_sizes"] == counters["fallbacks"] == 0, counters


def whole(tensors):
    return [each.full_tensor() if isinstance(each, DTensor) else each for each in tensors]
