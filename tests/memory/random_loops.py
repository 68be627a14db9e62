"""Random loops around a small network: reads, appends, running totals, gradients, checkpointing.

Each turn makes scores of 4 MiB, so a loop that keeps them needs many times what eager does.
"""

import dataclasses
import random

import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from tests.support import seeded_randn

ROWS, WIDTH, CLASSES = 1024, 16, 1024

# What a turn makes of its scores and labels.
SUMMARIES = {
    "loss": lambda scores, labels: F.cross_entropy(scores, labels),
    "hits": lambda scores, labels: (scores.argmax(1) == labels).float().mean(),
    "last row": lambda scores, labels: scores[-1].clone(),
    "first column": lambda scores, labels: scores[:, 0] * 2,
    "chosen": lambda scores, labels: scores.gather(1, labels[:, None]),
    "best three": lambda scores, labels: scores.topk(3).values,
    "selected": lambda scores, labels: scores[labels < 100].mean(0),
    "chances": lambda scores, labels: scores.softmax(1).amax(1),
    "whole": lambda scores, labels: scores / 100,
}
FATES = ("read", "read seldom", "append", "add", "add in place", "maximum", "write row")
SOURCES = ("uploaded", "uploaded before", "carried")


@dataclasses.dataclass
class Recipe:
    turns: int
    source: str
    layers: int
    trains: bool
    # None, or checkpoint's `use_reentrant`.
    checkpoints: bool | None
    turns_per_step: int
    fates: list[tuple[str, str]]


def random_recipe(seed):
    choose = random.Random(seed)
    trains = seed % 2 == 1
    checkpoints = choose.choice([None, False, True]) if trains else None
    fates = []
    for summary in choose.sample(sorted(SUMMARIES), choose.randint(2, 4)):
        fates.append((summary, choose.choice(FATES[3:6] if summary == "whole" else FATES)))
    return Recipe(
        turns=choose.randint(18, 26) if checkpoints is None else 3,
        source=choose.choice(SOURCES),
        layers=1 if checkpoints is None else choose.randint(10, 14),
        trains=trains,
        checkpoints=checkpoints,
        turns_per_step=choose.choice([3, 100]),
        fates=fates,
    )


class Loop:
    def __init__(self, recipe, device):
        self.recipe, self.device = recipe, device
        shapes = [(WIDTH, CLASSES), (CLASSES, WIDTH)] * recipe.layers + [(WIDTH, CLASSES)]
        self.weights = [
            (seeded_randn(seed, *shape) / shape[0] ** 0.5).to(device).requires_grad_(recipe.trains)
            for seed, shape in enumerate(shapes)
        ]
        self.optimizer = torch.optim.SGD(self.weights, 0.01)
        is_early = recipe.source == "uploaded before"
        self.batches = [self._upload(turn) for turn in range(recipe.turns if is_early else 1)]
        self.kept = {}

    def __call__(self):
        features, labels = self.batches[0]
        for turn in range(self.recipe.turns):
            if self.recipe.source == "uploaded":
                features, labels = self._upload(turn)
            elif self.recipe.source == "uploaded before":
                features, labels = self.batches[turn]
            scores = self._scores(features)
            if self.recipe.trains:
                F.cross_entropy(scores, labels).backward()
            scores = scores.detach()
            for summary, fate in self.recipe.fates:
                self._keep(summary, fate, turn, SUMMARIES[summary](scores, labels))
            if self.recipe.source == "carried":
                features = scores[:, :WIDTH].tanh()
            if self.recipe.trains and (turn + 1) % self.recipe.turns_per_step == 0:
                self.optimizer.step()
                self.optimizer.zero_grad()
        return self.kept, [weight.grad for weight in self.weights], self.weights

    def _upload(self, turn):
        labels = torch.randint(CLASSES, (ROWS,), generator=torch.Generator().manual_seed(turn))
        return seeded_randn(100 + turn, ROWS, WIDTH).to(self.device), labels.to(self.device)

    def _scores(self, features):
        def layer(x, up, down):
            return x + F.gelu(x @ up) @ down / 4

        for up, down in zip(self.weights[:-1:2], self.weights[1::2], strict=True):
            if self.recipe.checkpoints is None:
                features = layer(features, up, down)
            else:
                reentrant = self.recipe.checkpoints
                features = checkpoint(layer, features, up, down, use_reentrant=reentrant)
        return features @ self.weights[-1]

    def _keep(self, name, fate, turn, value):
        kept = self.kept
        if fate == "read" or (fate == "read seldom" and turn % 7 == 6):
            kept.setdefault(name, []).append(value.cpu())
        elif fate == "append":
            kept.setdefault(name, []).append(value)
        elif fate == "add":
            kept[name] = kept.get(name, 0) + value
        elif fate == "maximum":
            kept[name] = torch.maximum(kept.get(name, value), value)
        elif fate == "add in place":
            kept[name] = kept[name].add_(value) if name in kept else value.clone()
        elif fate == "write row":
            if name not in kept:
                kept[name] = value.new_zeros(self.recipe.turns, *value.shape)
            kept[name][turn] = value
