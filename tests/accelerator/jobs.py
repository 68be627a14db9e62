"""The work that the command gives to processes of their own. Each job returns what becomes JSON."""

import importlib.util
import json
import sys
import time
import traceback
import types
import unittest
from pathlib import Path

import torch

from tests.accelerator.workloads import WORKLOADS

WARM_UP_STEPS = 15
TIMED_STEPS = 30
# One entry for each kind of primitive, and for the formulas that differ on this back end.
CONFORMANCE_SLICE = """
    add div.floor_rounding pow exp log2 log10 erf tanh sum var_mean cumsum argmax softmax sort topk
    nonzero masked_select index_add index_put gather scatter_reduce.amax cat flip arange addmm bmm
    nn.functional.conv2d nn.functional.conv_transpose2d nn.functional.batch_norm
    nn.functional.layer_norm nn.functional.max_pool2d nn.functional.embedding
    nn.functional.cross_entropy nn.functional.gelu
""".split()  # noqa: SIM905


def describe():
    import torch_bellows
    from torch_bellows import _startup

    if torch.ones(2).to(torch_bellows.device()).sum().item() != 2:
        raise AssertionError("1 + 1 is not 2 on this device")
    return {
        "device": torch.bellows.get_device_name(),
        "plugin": _startup.plugin(),
        "torch": torch.__version__,
        "bellows": torch_bellows.__version__,
    }


def cases(share, shares):
    """Runs every `shares`-th case."""
    import torch_bellows
    from tests.accelerator.forms import CHECKS
    from tests.compare import assert_same
    from tests.programs.cases import CASES

    def against_eager(case):
        return lambda device: assert_same(case(device), case(torch.device("cpu")))

    checks = CHECKS | {name: against_eager(case) for name, case in CASES.items()}
    chosen = list(checks.items())[share::shares]
    failures, skipped = {}, []
    for name, check in chosen:
        torch.manual_seed(0)
        try:
            check(torch_bellows.device())
            torch_bellows.sync(wait=True)
        except unittest.SkipTest:
            skipped.append(name)
        except Exception:
            failures[name] = traceback.format_exc()
    return {"checked": len(chosen) - len(skipped), "skipped": skipped, "failures": failures}


def conformance(workers):
    # PyTorch's samples import this package only for the base of their test classes.
    if importlib.util.find_spec("expecttest") is None:
        sys.modules["expecttest"] = types.SimpleNamespace(TestCase=unittest.TestCase)
    from tests.conformance.entries import all_entries
    from tests.conformance.jobs import Job
    from tests.conformance.workers import run_jobs

    jobs = [
        Job(name, dtype, mode)
        for name in CONFORMANCE_SLICE
        for dtype, mode in [("float32", "masked"), ("bfloat16", "static")]
        if getattr(torch, dtype) in all_entries()[name].dtypes
    ]
    records = list(run_jobs(jobs, workers, sample_limit=1))
    failed = (record for record in records if record.unexpected_faults)
    return {
        "checked": sum(record.checks for record in records),
        "failures": {
            f"{record.name} {record.dtype}": record.unexpected_faults for record in failed
        },
    }


def train(workload, engine, is_rehearsal):
    """Trains with one engine, and reads no loss until the end, as a user who wants speed would."""
    if engine == "bellows":
        import torch_bellows

        device, wait = torch_bellows.device(), lambda: torch_bellows.sync(wait=True)
    else:
        device = torch.device("cpu" if is_rehearsal else "cuda")
        wait = torch.get_device_module(device).synchronize
    torch.manual_seed(0)
    model = WORKLOADS[workload](is_small=is_rehearsal).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    loss_of = model
    if engine == "inductor":
        torch._dynamo.config.capture_dynamic_output_shape_ops = True
        loss_of = torch.compile(model)
    rng = torch.Generator().manual_seed(0)
    batches = [model.batch(rng) for _ in range(WARM_UP_STEPS + TIMED_STEPS)]
    losses = []

    def seconds_for(batches):
        start = time.perf_counter()
        for batch in batches:
            optimizer.zero_grad()
            with torch.autocast(device.type, torch.bfloat16, enabled=model.is_bfloat16):
                loss = loss_of(*(x.to(device, non_blocking=True) for x in batch))
            loss.backward()
            losses.append(loss.detach())
            optimizer.step()
        wait()
        return time.perf_counter() - start

    result = {"warm_up_seconds": seconds_for(batches[:WARM_UP_STEPS])}
    if engine == "bellows":
        torch_bellows.reset_counters()
    result["step_ms"] = 1000 * seconds_for(batches[WARM_UP_STEPS:]) / TIMED_STEPS
    if engine == "bellows":
        result["counters"] = torch_bellows.counters()
    if device.type != "cpu":
        result["peak_bytes"] = torch.get_device_module(device).max_memory_allocated()
    return result | {"losses": [loss.item() for loss in losses]}


if __name__ == "__main__":
    output, job, arguments = sys.argv[1:]
    Path(output).write_text(json.dumps(globals()[job](*json.loads(arguments))))
