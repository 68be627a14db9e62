"""Hinge losses over classes."""

import pytest
import torch
import torch.nn.functional as F

from tests.against_eager import cases, check, check_error, check_over_counts, randint, randn

SCORES, CLASSES = randn(5, 4), randint(4, 5)
LISTS = torch.tensor([[3, 0, -1, 1], [-1, 2, 2, 2], [0, 1, 2, 3], [1, 1, -1, 0], [2, -1, 0, 0]])
REDUCTIONS = ["none", "mean", "sum"]


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("power", [1, 2])
def test_one_class(power, reduction):
    def loss(x, classes):
        weights = torch.arange(4.0, device=x.device) / 4
        return F.multi_margin_loss(x, classes, power, 0.7, weights, reduction=reduction)

    check(loss, SCORES, CLASSES)


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_lists_of_classes(reduction):
    check(lambda x, lists: F.multilabel_margin_loss(x, lists, reduction=reduction), SCORES, LISTS)


def test_over_a_count():
    def losses(x):
        lists = torch.where(x > 0, x.argsort(1), -1)
        return F.multi_margin_loss(x, x.argmin(1)), F.multilabel_margin_loss(x, lists)

    # Without rows, eager returns uninitialised memory.
    check_over_counts(losses, SCORES, counts=(3, 4, 1))


@cases(
    {
        "a class out of range": (F.multi_margin_loss, SCORES, CLASSES + 4),
        "too few classes": (F.multi_margin_loss, SCORES, CLASSES[1:]),
        "a listed class out of range": (F.multilabel_margin_loss, SCORES, LISTS + 1),
    }
)
def test_errors(case):
    check_error(*case)
