"""Measures the peak memory of a language model's training, whole and under `fully_shard`.

    torchrun --nproc-per-node 2 --master-addr 127.0.0.1 bench/sharding.py

Every rank trains on the same batches, so both runs must end on the same loss. A peak is that of
the device's tensors, from before the model is made until after its last step.
"""

import argparse
import dataclasses
import gc
import time
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import torch_bellows


@dataclasses.dataclass
class Size:
    layers: int = 12
    width: int = 768
    vocabulary: int = 10000
    tokens: int = 128


class Run(NamedTuple):
    parameters: int
    peak_bytes: int
    last_step_seconds: float
    loss: float


class LanguageModel(nn.Module):
    def __init__(self, size):
        super().__init__()
        options = {"dropout": 0, "activation": "gelu", "batch_first": True, "norm_first": True}
        self.embedding = nn.Embedding(size.vocabulary, size.width)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(size.width, size.width // 64, 4 * size.width, **options)
            for _ in range(size.layers)
        )
        self.head = nn.Linear(size.width, size.vocabulary)

    def forward(self, tokens):
        x = self.embedding(tokens[:, :-1])
        mask = nn.Transformer.generate_square_subsequent_mask(x.shape[1], x.device)
        for layer in self.layers:
            x = layer(x, mask, is_causal=True)
        return nn.functional.cross_entropy(self.head(x).flatten(0, 1), tokens[:, 1:].flatten())


def measure(size, optimizer_name, is_sharded, steps):
    device = torch_bellows.device().type
    gc.collect()
    torch_bellows.sync(wait=True)
    torch.accelerator.reset_peak_memory_stats()
    before = torch.accelerator.memory_allocated()
    torch.manual_seed(0)
    model = LanguageModel(size).to(device)
    if is_sharded:
        mesh = init_device_mesh(device, (dist.get_world_size(),))
        for module in (model.embedding, *model.layers, model.head, model):
            fully_shard(module, mesh=mesh)
    optimizer = getattr(torch.optim, optimizer_name)(model.parameters(), 1e-4)
    for _ in range(steps):
        start = time.perf_counter()
        loss = model(torch.randint(size.vocabulary, (1, size.tokens + 1)).to(device))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss = loss.item()
    seconds = time.perf_counter() - start
    peak = torch.accelerator.max_memory_allocated() - before
    return Run(sum(each.numel() for each in model.parameters()), peak, seconds, loss)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for field in dataclasses.fields(Size):
        parser.add_argument(f"--{field.name}", type=int, default=field.default)
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--optimizer", choices=("AdamW", "SGD"), default="AdamW")
    options = vars(parser.parse_args())
    steps, optimizer = options.pop("steps"), options.pop("optimizer")
    dist.init_process_group("gloo")
    whole, shared = (measure(Size(**options), optimizer, way, steps) for way in (False, True))
    for name, run in (("whole", whole), ("sharded", shared)):
        print(
            f"rank {dist.get_rank()}  {name:8}{run.parameters / 1e6:.1f}M parameters  "
            f"peak {run.peak_bytes / 2**20:.0f} MiB ({run.peak_bytes / whole.peak_bytes:.0%})  "
            f"last step {run.last_step_seconds:.2f} s  loss {run.loss:.5f}"
        )
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
