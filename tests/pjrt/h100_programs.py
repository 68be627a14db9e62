"""Has the recording plugin write the modules that test_h100.py compiles, and prints their numbers.

The plugin runs on the CPU. So a program is only recorded, unless its sizes depend on its results.
"""

import contextlib
import functools
import json
import os
import runpy

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import torch_bellows
from tests.accelerator.forms import deterministic_algorithms, matmul_precision
from tests.accelerator.workloads import Gpt2
from tests.pjrt.plugins import recorded_calls
from tests.support import ROOT

DEVICE = torch_bellows.device()
BENCH_WORKLOADS = runpy.run_path(str(ROOT / "bench" / "workloads.py"))["WORKLOADS"]


def modules_since(start, kind):
    numbers = (call[1] for call in recorded_calls()[start:] if call[0] == kind)
    return list(dict.fromkeys(numbers))


def steady_training_step(workload):
    torch.manual_seed(0)
    rng = torch.Generator().manual_seed(0)
    model = workload().to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    # The optimizer gets its state, which costs less than a whole step.
    for parameter in model.parameters():
        parameter.grad = torch.zeros_like(parameter)
    optimizer.step()
    # An input's size is padded once it has changed.
    for step in range(2 if workload.kind in ("input", "jagged") else 1):
        start = len(recorded_calls())
        optimizer.zero_grad()
        model(*(x.to(DEVICE) for x in model.batch(rng, step))).backward()
        optimizer.step()
    return modules_since(start, "execute")


def offered(work):
    """The modules that Bellows tries for some work: with cuDNN's attention, if any, and without."""
    start = len(recorded_calls())
    os.environ["REFUSE"] = "1"
    with contextlib.suppress(RuntimeError):
        results = work()  # noqa: F841, as only what is still referred to is computed.
        torch_bellows.sync()
    del os.environ["REFUSE"]
    return modules_since(start, "refuse")


def leaf(*shape, dtype=torch.float32):
    return torch.zeros(shape, dtype=dtype).to(DEVICE).requires_grad_()


def gradients(result, inputs):
    return result, torch.autograd.grad(result, inputs, result)


def attention(length, dtype, **options):
    inputs = [leaf(1, length, 8, 64, dtype=dtype) for _ in range(3)]
    heads_first = (x.transpose(1, 2) for x in inputs)
    return gradients(F.scaled_dot_product_attention(*heads_first, **options), inputs)


def padded_attention():
    offered(lambda: attention(300, torch.float16))
    return offered(lambda: attention(333, torch.float16))[:1]


def long_jagged_attention():
    start = len(recorded_calls())
    values = leaf(8192, 8, 8, dtype=torch.bfloat16)
    offsets = torch.tensor([0, 4096, 8192]).to(DEVICE)
    x = torch.nested.nested_tensor_from_jagged(values, offsets).transpose(1, 2)
    result = F.scaled_dot_product_attention(x, x, x).transpose(1, 2).values()
    results = gradients(result, values)  # noqa: F841
    torch_bellows.sync()
    return modules_since(start, "execute")[-1:]


def transformer():
    model = Gpt2(is_small=True).to(DEVICE)
    with torch.autocast(DEVICE.type, torch.bfloat16):
        loss = model(*(x.to(DEVICE) for x in model.batch(None)))
    return gradients(loss, list(model.parameters()))


def convolutions():
    model = nn.Sequential(nn.Conv2d(16, 32, 3), nn.BatchNorm2d(32), nn.Conv2d(32, 32, 3, stride=2))
    model.to(DEVICE)
    with torch.autocast(DEVICE.type, torch.bfloat16):
        return gradients(model(leaf(8, 16, 32, 32)), list(model.parameters()))


def float32_product(level):
    with matmul_precision(level):
        return leaf(512, 512) @ leaf(512, 512)


def embedding_gradient(context):
    with context():
        table = leaf(1000, 64)
        rows = torch.zeros(4096, dtype=torch.long).to(DEVICE)
        return gradients(F.embedding(rows, table) @ leaf(64, 64), table)


def layers(call):
    weights = [leaf(64, 64) for _ in range(6)]
    x = leaf(256, 64)
    for weight in weights:
        x = call(lambda x, weight: ((x @ weight).tanh() @ weight).tanh(), x, weight)
    return gradients(x, weights)


OFFERS = {
    "transformer": transformer,
    "convolutions": convolutions,
    "bfloat16 attention": lambda: attention(8192, torch.bfloat16, is_causal=True),
    "float32 attention": lambda: attention(8192, torch.float32, dropout_p=0.1),
    "highest": lambda: float32_product("highest"),
    "high": lambda: float32_product("high"),
    "topk": lambda: leaf(64, 4096).topk(4),
    "deterministic": lambda: embedding_gradient(deterministic_algorithms),
    "in any order": lambda: embedding_gradient(contextlib.nullcontext),
    "checkpointed": lambda: layers(functools.partial(checkpoint, use_reentrant=False)),
}

if __name__ == "__main__":
    modules = {name: steady_training_step(workload) for name, workload in BENCH_WORKLOADS.items()}
    modules |= {name: offered(work) for name, work in OFFERS.items()}
    modules["padded attention"] = padded_attention()
    modules["jagged attention"] = long_jagged_attention()
    print(json.dumps(modules))
