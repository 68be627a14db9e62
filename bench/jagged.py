"""Races the jagged encoder on Bellows against the same model in eager, jagged and padded.

Each engine runs in a process of its own, so that its peak memory is its own.
"""

import argparse
import concurrent.futures
import multiprocessing
import re
import statistics
import time
from pathlib import Path

import torch
import torch.nn.functional as F
from workloads import WORKLOADS

ENGINES = ("eager jagged", "eager padded", "bellows jagged")
WARM_UP = 5


def padded_batch(values, offsets, tags):
    lengths = offsets.diff()
    is_real = torch.arange(int(lengths.max())) < lengths[:, None]
    tokens = values.new_zeros(*is_real.shape, values.shape[1])
    tokens[is_real] = values
    return tokens, is_real, tags


def padded_loss(model, x, is_real, tags):
    *blocks, classify = model.net
    for block in blocks:
        parts = block.qkv(block.before_attention(x)).chunk(3, dim=-1)
        q, k, v = (part.unflatten(-1, (4, -1)).transpose(1, 2) for part in parts)
        attended = F.scaled_dot_product_attention(q, k, v, attn_mask=is_real[:, None, None])
        x = x + block.merge(attended.transpose(1, 2).flatten(-2))
        x = x + block.mlp(x)
    return F.cross_entropy(classify(x)[is_real], tags)


def megabytes(field):
    status = Path("/proc/self/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+) kB", status)[1]) / 1024


def train(engine, steps):
    """Returns the median step in ms, the peak memory and its growth in MB, and the losses."""
    device = "cpu"
    if engine.startswith("bellows"):
        import torch_bellows

        device = torch_bellows.device()
    torch.manual_seed(0)
    model, rng = WORKLOADS["jagged_encoder"]().to(device), torch.Generator().manual_seed(1)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    at_start, seconds, losses = megabytes("VmRSS"), [], []
    for step in range(WARM_UP + steps):
        batch = model.batch(rng, step)
        is_padded = engine.endswith("padded")
        batch = padded_batch(*batch) if is_padded else batch
        start = time.perf_counter()
        batch = [tensor.to(device) for tensor in batch]
        optimizer.zero_grad()
        loss = padded_loss(model, *batch) if is_padded else model(*batch)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        seconds.append(time.perf_counter() - start)
    peak = megabytes("VmHWM")
    return 1e3 * statistics.median(seconds[WARM_UP:]), peak, peak - at_start, losses


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20, help="timed steps, after the warm-up")
    steps = parser.parse_args().steps
    if steps < 1:
        parser.error("--steps must be at least 1")
    results = {}
    for engine in ENGINES:
        context = multiprocessing.get_context("spawn")
        with concurrent.futures.ProcessPoolExecutor(1, context) as process:
            results[engine] = process.submit(train, engine, steps).result()

    padded_ms, *_, expected = results["eager padded"]
    print(f"{'':16}{'step ms':>9}{'x padded':>10}{'peak MB':>9}{'growth MB':>11}{'loss error':>12}")
    for engine, (ms, peak, growth, losses) in results.items():
        error = (torch.tensor(losses) / torch.tensor(expected) - 1).abs().max()
        print(f"{engine:16}{ms:9.1f}{padded_ms / ms:10.2f}{peak:9.0f}{growth:11.0f}{error:12.1e}")


if __name__ == "__main__":
    main()
