"""Programs over sizes that depend on data, whose results must equal eager's."""

import torch
import torch.nn.functional as F
from torch import nn

from tests.support import seeded_randn


def _network(device):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(2, 10), nn.ReLU(), nn.Linear(10, 1), nn.Sigmoid()).to(device)


def _two_counts(device, inputs, labels):
    """Features and targets from two unrelated nonzero calls, each bounded by 10."""
    grid = (torch.arange(10) < inputs).view(5, 2).int().to(device)
    flags = (torch.arange(10) < labels).int().to(device)
    return torch.nonzero(grid).float(), torch.nonzero(flags).float() / 10


def case_repeat_of_an_indexed_tensor_stays_differentiable(device):
    """repeat keeps the float dtype of a list-indexed tensor, so losses on it have gradients."""
    leaf = seeded_randn(1, 10, 150, 256).requires_grad_()
    target = seeded_randn(2, 10, 150, 256).to(device)
    tiled = leaf.to(device)[:, [-1], :].repeat((1, target.shape[1], 1))
    angle = 1 - nn.CosineSimilarity(dim=2)(tiled, target)
    distance = nn.MSELoss(reduction="none")(tiled, target)
    (angle.sum() + distance.sum()).backward()
    return angle, distance, leaf.grad


def case_backward_through_a_transposed_dynamic_dimension(device):
    """A linear layer's backward transposes f32[<=10,2], and the dynamic dimension moves with it."""
    network = _network(device)
    optimizer = torch.optim.SGD(network.parameters(), lr=0.1)
    losses = []
    for count in (3, 10, 1, 7):
        features, targets = _two_counts(device, count, count)
        optimizer.zero_grad()
        loss = nn.BCELoss()(network(features).squeeze(), targets.squeeze())
        loss.backward()
        optimizer.step()
        losses.append(loss)
    return losses, list(network.parameters()), features.t()


def case_label_smoothing_with_ignored_targets(device):
    """Smoothed cross entropy is right for every reduction, in any order of calls, with none to
    all targets ignored."""
    results = []
    for ignored in (2, 0, 6, 5):
        for reduction in ("mean", "none", "sum"):
            for weight in (None, (seeded_randn(3, 4).abs() + 0.5).to(device)):
                logits = seeded_randn(4, 6, 4).to(device).requires_grad_()
                targets = torch.tensor([0, 3, 1, 2, 2, 1])
                targets[:ignored] = -100
                loss = F.cross_entropy(
                    logits, targets.to(device), weight, reduction=reduction, label_smoothing=0.15
                )
                results.append(loss)
                if ignored < 6:
                    results += torch.autograd.grad(loss.sum(), logits)
    probabilities = F.one_hot(torch.tensor([0, 3, 1, 2, 2, 1]).to(device), 4).float()
    return results, F.cross_entropy(logits, probabilities, label_smoothing=0.15)


def case_sizes_of_a_zero_dimensional_result(device):
    """A scalar reduced from a dynamic tensor has an empty shape and one element."""
    values = seeded_randn(5, 9).to(device)
    total = values.masked_select(values > 0).sum()
    return total, tuple(total.shape), total.dim(), total.numel(), total.stride()


def case_two_counts_are_compared_when_the_step_runs(device):
    """Sizes that cannot be proved equal work when they are equal, and raise when they are not."""
    network = _network(device)

    def loss(inputs, labels):
        features, targets = _two_counts(device, inputs, labels)
        return nn.BCELoss()(network(features), targets).cpu()

    try:
        loss(4, 6)
        refused = False
    except (ValueError, RuntimeError):
        refused = True
    return refused, loss(4, 4), loss(10, 10)


def case_count_of_one_broadcasts(device):
    """A data-dependent size that turns out to be 1 broadcasts, forward and backward."""
    left, right = (seeded_randn(seed, 8, 3).to(device).requires_grad_() for seed in (6, 7))
    product = left[(torch.arange(8) == 2).to(device)] * right[(torch.arange(8) > 2).to(device)]
    product.sum().backward()
    return product, left.grad, right.grad
