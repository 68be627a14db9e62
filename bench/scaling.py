"""Compares peak memory and step time with eager PyTorch, at the usual batch and at ten times it.

    python bench/scaling.py [WORKLOAD ...]
    python bench/scaling.py bert_base        one of full_size.py, at its usual batch alone

Each figure comes from a process of its own. Memory is the growth of the peak resident size from
just before the model is built, with the libraries loaded and a tiny model already trained.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import full_size
import torch
import workloads

WORKLOADS = workloads.WORKLOADS | full_size.WORKLOADS
NAMES = [name for name in workloads.WORKLOADS if name not in ("tiny_mlp", "jagged_encoder")]
# The first would grow with the square of its batch, and the second has its size built in.
FIXED_BATCH = ("molecule_net", "radiance_field", *full_size.WORKLOADS)
STEPS = 4


def megabytes(field):
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[field].split()[0]) / 1024


def train(name, device, factor):
    torch.manual_seed(0)
    model, rng = WORKLOADS[name]().to(device), torch.Generator().manual_seed(1)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    seconds = []
    for step in range(STEPS):
        batch = model.batch(rng, step)
        batch = [torch.cat([tensor] * factor) for tensor in batch] if factor > 1 else batch
        torch.get_device_module(device).synchronize()
        start = time.perf_counter()
        batch = [tensor.to(device) for tensor in batch]
        optimizer.zero_grad()
        model(*batch).backward()
        optimizer.step()
        seconds.append(time.perf_counter() - start)
    return 1e3 * statistics.median(seconds[1:])


def measure(name, device, factor):
    if device == "bellows":
        import torch_bellows  # noqa: F401
    train("tiny_mlp", device, 1)
    before = megabytes("VmRSS")
    Path("/proc/self/clear_refs").write_text("5")
    step_ms = train(name, device, factor)
    return {"ms": step_ms, "mb": megabytes("VmHWM") - before}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        print(json.dumps(measure(args.names[0], args.measure[0], int(args.measure[1]))))
        return
    print(f"{'workload':20}{'batch':>6}{'eager MB':>10}{'MB':>8}{'eager ms':>10}{'ms':>8}")
    for name in args.names:
        for factor in (1,) if name in FIXED_BATCH else (1, 10):
            command = [sys.executable, __file__, name, "--measure"]
            eager, own = (
                json.loads(subprocess.check_output([*command, device, str(factor)]))
                for device in ("cpu", "bellows")
            )
            figures = f"{eager['mb']:10.0f}{own['mb']:8.0f}{eager['ms']:10.1f}{own['ms']:8.1f}"
            print(f"{name:20}{factor:5}x{figures}", flush=True)


if __name__ == "__main__":
    main()
