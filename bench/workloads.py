"""Training workloads in stock PyTorch, written as their users write them.

A workload is a module whose forward returns a loss. `batch(rng, step)` makes
one step's inputs on the CPU. `kind` says what changes from step to step:

  data    sizes depend on tensor values (masks, routing, cutoffs)
  input   the inputs' own sizes change
  jagged  inputs are nested tensors with a jagged dimension
  static  nothing
"""

import math

import torch
import torch.nn.functional as F
from torch import nn


class TinyMlp(nn.Module):
    """A tiny network fed by nonzero. All of its time is per-operator overhead."""

    kind = "data"

    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(2, 10), nn.ReLU(), nn.Linear(10, 1), nn.Sigmoid())

    def batch(self, rng, step):
        grid = (torch.rand(50, 2, generator=rng) < 0.5).int()
        return grid, torch.rand(100, generator=rng).round()

    def forward(self, grid, labels):
        predicted = self.net(torch.nonzero(grid).float() / 50).squeeze(1)
        return F.binary_cross_entropy(predicted, labels.masked_select(grid.flatten() != 0))


class MaskedLmHead(nn.Module):
    """Predicts a word only at the masked positions."""

    kind = "data"

    def __init__(self):
        super().__init__()
        self.head = nn.Sequential(
            nn.Linear(128, 128), nn.GELU(), nn.LayerNorm(128), nn.Linear(128, 4096)
        )

    def batch(self, rng, step):
        labels = torch.randint(4096, (32, 256), generator=rng)
        labels[torch.rand(32, 256, generator=rng) > 0.15] = -100
        return torch.randn(32, 256, 128, generator=rng), labels

    def forward(self, hidden, labels):
        masked = labels != -100
        return F.cross_entropy(self.head(hidden[masked]), labels[masked], label_smoothing=0.1)


class MixtureOfExperts(nn.Module):
    """Sends each token to two of eight gated experts, dropping none."""

    kind = "data"

    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(128, 128)
        self.router = nn.Linear(128, 8)
        self.up = nn.ModuleList(nn.Linear(128, 512, bias=False) for _ in range(8))
        self.down = nn.ModuleList(nn.Linear(256, 128, bias=False) for _ in range(8))

    def batch(self, rng, step):
        return torch.randn(2048, 128, generator=rng), torch.randn(2048, 128, generator=rng)

    def forward(self, tokens, target):
        x = self.embed(tokens)
        weights, experts = self.router(x).softmax(-1).topk(2)
        mixed = torch.zeros_like(x)
        for e, (up, down) in enumerate(zip(self.up, self.down, strict=True)):
            rows, slots = torch.where(experts == e)
            gate, value = up(x[rows]).chunk(2, dim=-1)
            mixed = mixed.index_add(
                0, rows, down(F.silu(gate) * value) * weights[rows, slots, None]
            )
        return F.mse_loss(x + mixed, target)


class MoleculeNet(nn.Module):
    """Passes messages between the atoms that lie within a cutoff of each other."""

    kind = "data"

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(10, 64)
        self.filters = nn.ModuleList(nn.Linear(16, 64) for _ in range(2))
        self.updates = nn.ModuleList(nn.Linear(64, 64) for _ in range(2))
        self.energy = nn.Linear(64, 1)
        self.register_buffer("centres", torch.linspace(0, 1, 16))

    def batch(self, rng, step):
        positions = torch.rand(1024, 3, generator=rng) * 4.6
        return (
            positions,
            torch.randint(10, (1024,), generator=rng),
            torch.randn(1024, generator=rng),
        )

    def forward(self, positions, species, target):
        distances = (positions[:, None] - positions[None]).square().sum(-1).sqrt()
        source, sink = torch.where((distances < 1) & (distances > 0))
        r = distances[source, sink].unsqueeze(1)
        basis = torch.exp(-40 * (r - self.centres) ** 2)
        envelope = 0.5 * (torch.cos(math.pi * r) + 1)
        h = self.embed(species)
        for make_filter, update in zip(self.filters, self.updates, strict=True):
            messages = h[source] * F.silu(make_filter(basis)) * envelope
            h = h + update(torch.zeros_like(h).index_add(0, sink, messages) / 16).tanh()
        return F.mse_loss(self.energy(h).squeeze(1), target)


class DetectorLoss(nn.Module):
    """Focal loss over the anchors that count, and an overlap loss over the matched ones."""

    kind = "data"

    def __init__(self):
        super().__init__()
        self.classify = nn.Linear(32, 80)
        self.locate = nn.Linear(32, 4)

    def batch(self, rng, step):
        overlap = torch.rand(16384, generator=rng) ** 4
        classes = F.one_hot(torch.randint(80, (16384,), generator=rng), 80).float()
        boxes = torch.rand(16384, 4, generator=rng) + 0.5
        return (
            torch.randn(16384, 32, generator=rng),
            overlap,
            classes * (overlap > 0.5)[:, None],
            boxes,
        )

    def forward(self, features, overlap, classes, boxes):
        matched = overlap > 0.5
        counted = matched | (overlap < 0.4)
        logits, truth = self.classify(features)[counted], classes[counted]
        p = logits.sigmoid()
        missed = 1 - (p * truth + (1 - p) * (1 - truth))
        entropy = F.binary_cross_entropy_with_logits(logits, truth, reduction="none")
        focal = (0.25 * truth + 0.75 * (1 - truth)) * missed**2 * entropy
        a, b = self.locate(features)[matched].exp(), boxes[matched]

        def area(box):
            return (box[:, 0] + box[:, 2]) * (box[:, 1] + box[:, 3])

        common = area(torch.minimum(a, b))
        return (
            focal.sum() + (1 - common / (area(a) + area(b) - common)).sum()
        ) / matched.sum().clamp(min=1)


class RadianceField(nn.Module):
    """Renders rays, evaluating the field only at samples inside the scene."""

    kind = "data"

    def __init__(self):
        super().__init__()
        self.field = nn.Sequential(
            nn.Linear(36, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 4)
        )
        self.register_buffer("octaves", 2.0 ** torch.arange(6))
        self.register_buffer("depths", torch.linspace(0, 3, 64))

    def batch(self, rng, step):
        origins = F.normalize(torch.randn(1024, 3, generator=rng), dim=1) * 1.5
        directions = F.normalize(0.5 * torch.randn(1024, 3, generator=rng) - origins, dim=1)
        return origins, directions, torch.rand(1024, 3, generator=rng)

    def forward(self, origins, directions, pixels):
        points = origins[:, None] + directions[:, None] * self.depths[:, None]
        inside = points.square().sum(-1) < 1
        phases = (points[inside].unsqueeze(-1) * self.octaves).flatten(1)
        samples = points.new_zeros(1024, 64, 4)
        samples[inside] = self.field(torch.cat([phases.sin(), phases.cos()], dim=1))
        thickness = F.softplus(samples[..., 3]) * inside * 0.05
        weights = (1 - torch.exp(-thickness)) * torch.exp(thickness - thickness.cumsum(1))
        return F.mse_loss((weights[..., None] * samples[..., :3].sigmoid()).sum(1), pixels)


class Block(nn.Module):
    """A pre-norm transformer block with four heads, for dense and jagged input alike."""

    def __init__(self, width, causal=False):
        super().__init__()
        self.causal = causal
        self.before_attention = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.merge = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        parts = self.qkv(self.before_attention(x)).chunk(3, dim=-1)
        q, k, v = (part.contiguous().unflatten(-1, (4, -1)).transpose(1, 2) for part in parts)
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=self.causal)
        x = x + self.merge(attended.transpose(1, 2).flatten(-2))
        return x + self.mlp(x)


class VariableLength(nn.Module):
    """Classifies text whose padded length is new at every step."""

    kind = "input"

    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Embedding(8000, 128), Block(128), Block(128))
        self.classify = nn.Linear(128, 4)

    def batch(self, rng, step):
        length = 24 + step * 37 % 101
        return torch.randint(8000, (16, length), generator=rng), torch.randint(
            4, (16,), generator=rng
        )

    def forward(self, tokens, labels):
        return F.cross_entropy(self.classify(self.net(tokens).mean(1)), labels)


class JaggedEncoder(nn.Module):
    """Tags 48 sequences of very unequal length, held without padding."""

    kind = "jagged"

    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(Block(128), Block(128), nn.Linear(128, 8))

    def batch(self, rng, step):
        lengths = (4 + 200 * torch.rand(48, generator=rng) ** 4).long()
        offsets = F.pad(lengths.cumsum(0), (1, 0))
        total = int(offsets[-1])
        return (
            torch.randn(total, 128, generator=rng),
            offsets,
            torch.randint(8, (total,), generator=rng),
        )

    def forward(self, values, offsets, tags):
        sequences = torch.nested.nested_tensor_from_jagged(values, offsets)
        return F.cross_entropy(self.net(sequences).values(), tags)


class Gpt(nn.Module):
    """A small language model. Most of its time is matrix products."""

    kind = "static"

    def __init__(self):
        super().__init__()
        blocks = (Block(256, causal=True) for _ in range(2))
        self.net = nn.Sequential(
            nn.Embedding(2048, 256), *blocks, nn.LayerNorm(256), nn.Linear(256, 2048)
        )

    def batch(self, rng, step):
        return (torch.randint(2048, (8, 129), generator=rng),)

    def forward(self, tokens):
        return F.cross_entropy(self.net(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())


class ConvNet(nn.Module):
    """A small image classifier with batch normalisation."""

    kind = "static"

    def __init__(self):
        super().__init__()
        layers = []
        for before, after in ((3, 32), (32, 64), (64, 128)):
            layers += [nn.Conv2d(before, after, 3, padding=1, bias=False), nn.BatchNorm2d(after)]
            layers += [nn.ReLU(inplace=True), nn.MaxPool2d(2)]
        self.net = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10))

    def batch(self, rng, step):
        return torch.randn(64, 3, 32, 32, generator=rng), torch.randint(10, (64,), generator=rng)

    def forward(self, images, labels):
        return F.cross_entropy(self.net(images), labels)


WORKLOADS = {
    "tiny_mlp": TinyMlp,
    "masked_lm_head": MaskedLmHead,
    "mixture_of_experts": MixtureOfExperts,
    "molecule_net": MoleculeNet,
    "detector_loss": DetectorLoss,
    "radiance_field": RadianceField,
    "variable_length": VariableLength,
    "jagged_encoder": JaggedEncoder,
    "gpt": Gpt,
    "conv_net": ConvNet,
}
