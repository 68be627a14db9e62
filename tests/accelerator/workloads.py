"""Training workloads of a GPU's size. Each has a small form, for a rehearsal on a CPU.

A workload is a module whose forward returns a loss. `batch(rng)` makes a step's inputs on the CPU.
"""

import torch
import torch.nn.functional as F
from torch import nn


class Block(nn.Module):
    """A transformer block of GPT-2's kind, for dense and jagged input alike."""

    def __init__(self, width, is_causal):
        super().__init__()
        self.is_causal = is_causal
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.project = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width),
            nn.GELU("tanh"),
            nn.Linear(4 * width, width),
        )

    def split_heads(self, x):
        x = x.contiguous() if x.is_nested else x
        return x.unflatten(-1, (-1, 64)).transpose(1, 2)

    def forward(self, x):
        query, key, value = map(self.split_heads, self.qkv(x).chunk(3, dim=-1))
        attended = F.scaled_dot_product_attention(query, key, value, is_causal=self.is_causal)
        x = x + self.project(attended.transpose(1, 2).flatten(-2))
        return x + self.feed_forward(x)


class Gpt2(nn.Module):
    """GPT-2 with 124 million parameters, on 8 sequences of 1,024 tokens."""

    is_bfloat16, has_changing_sizes = True, False

    def __init__(self, is_small):
        super().__init__()
        layers, width, self.words, self.length = (
            (1, 128, 512, 48) if is_small else (12, 768, 50304, 1024)
        )
        self.embed = nn.Embedding(self.words, width)
        nn.init.normal_(self.embed.weight, std=0.02)
        self.positions = nn.Parameter(0.02 * torch.randn(self.length, width))
        blocks = (Block(width, is_causal=True) for _ in range(layers))
        self.body = nn.Sequential(*blocks, nn.LayerNorm(width))

    def batch(self, rng):
        return (torch.randint(self.words, (8, self.length + 1), generator=rng),)

    def forward(self, tokens):
        hidden = self.body(self.embed(tokens[:, :-1]) + self.positions)
        logits = F.linear(hidden, self.embed.weight)
        return F.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())


class Experts(nn.Module):
    """Sends each of 16,384 tokens to two of 16 experts, and drops none."""

    is_bfloat16, has_changing_sizes = True, True

    def __init__(self, is_small):
        super().__init__()
        count, width, self.tokens = (3, 32, 256) if is_small else (16, 1024, 16384)
        self.embed = nn.Embedding(1024, width)
        self.router = nn.Linear(width, count, bias=False)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(width, 2 * width), nn.SiLU(), nn.Linear(2 * width, width))
            for _ in range(count)
        )
        self.predict = nn.Linear(width, 1024)

    def batch(self, rng):
        return (torch.randint(1024, (self.tokens + 1,), generator=rng),)

    def forward(self, tokens):
        x = self.embed(tokens[:-1])
        shares, chosen = self.router(x).float().softmax(-1).topk(2)
        for number, expert in enumerate(self.experts):
            rows, ranks = torch.where(chosen == number)
            x = x.index_add(0, rows, expert(x[rows]) * shares[rows, ranks, None])
        return F.cross_entropy(self.predict(x), tokens[1:])


class Detector(nn.Module):
    """A dense detector's loss over half a million anchors, of which a few match a box."""

    is_bfloat16, has_changing_sizes = False, True

    def __init__(self, is_small):
        super().__init__()
        self.anchors = 1024 if is_small else 1 << 19
        # The backbone's features would be on the device already.
        self.register_buffer("features", torch.randn(self.anchors, 64))
        self.register_buffer("boxes", torch.rand(self.anchors, 4))
        self.classify = nn.Linear(64, 80)
        self.locate = nn.Linear(64, 4)

    def batch(self, rng):
        overlaps = torch.rand(self.anchors, generator=rng) ** 8
        return overlaps, torch.randint(80, (self.anchors,), generator=rng)

    def forward(self, overlaps, classes):
        is_matched = overlaps > 0.5
        is_counted = is_matched | (overlaps < 0.4)
        is_class = classes[:, None] == torch.arange(80, device=classes.device)
        truth = (is_class & is_matched[:, None])[is_counted].float()
        logits = self.classify(self.features)[is_counted]
        entropy = F.binary_cross_entropy_with_logits(logits, truth, reduction="none")
        focal = entropy * (logits.sigmoid() - truth).square()
        predicted = self.locate(self.features[is_matched])
        distance = F.smooth_l1_loss(predicted, self.boxes[is_matched], reduction="sum")
        return (focal.sum() + distance) / is_matched.sum().clamp(min=1)


class JaggedEncoder(nn.Module):
    """Tags 256 sequences of 4 to 512 tokens, held without padding."""

    is_bfloat16, has_changing_sizes = True, True

    def __init__(self, is_small):
        super().__init__()
        layers, width, self.sequences, self.longest = (
            (1, 64, 12, 32) if is_small else (4, 512, 256, 512)
        )
        self.embed = nn.Embedding(1024, width)
        blocks = (Block(width, is_causal=False) for _ in range(layers))
        self.body = nn.Sequential(*blocks, nn.Linear(width, 16))

    def batch(self, rng):
        shares = torch.rand(self.sequences, generator=rng) ** 3
        offsets = F.pad((4 + (self.longest - 4) * shares).long().cumsum(0), (1, 0))
        tokens = torch.randint(1024, (int(offsets[-1]),), generator=rng)
        return tokens, offsets, tokens % 16

    def forward(self, tokens, offsets, tags):
        sequences = torch.nested.nested_tensor_from_jagged(
            self.embed(tokens), offsets, min_seqlen=4, max_seqlen=self.longest
        )
        return F.cross_entropy(self.body(sequences).values(), tags)


WORKLOADS = {"gpt2": Gpt2, "experts": Experts, "detector": Detector, "jagged": JaggedEncoder}
