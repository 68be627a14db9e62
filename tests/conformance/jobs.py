"""One job checks one entry, in one dtype and one mode."""

import contextlib
import dataclasses
import functools
import time
import warnings

import torch
from torch.utils import _pytree as pytree

import torch_bellows

from . import exceptions, jagged
from .comparison import compare
from .entries import all_entries
from .outcomes import SEED, observe
from .placement import Arrangement, map_leaves, masked_length

DTYPES = (
    *("float32", "float64", "bfloat16", "float16"),
    *("int64", "int32", "int16", "int8", "uint8", "bool"),
)
# Checked only when they are asked for.
COMPLEX_DTYPES = ("complex64", "complex128")
MODES = ("static", "masked", "jagged")
TORCH_VERSION = torch.__version__.split("+")[0]


@dataclasses.dataclass(frozen=True)
class Job:
    name: str
    dtype: str
    mode: str


@dataclasses.dataclass
class Record:
    name: str
    dtype: str
    mode: str
    samples: int = 0
    samples_available: int = 0
    checks: int = 0
    # Each has a "check", a "kind" and a "detail". All are kept, the excused ones too, so that saved
    # results can be judged again when the exceptions change.
    faults: list = dataclasses.field(default_factory=list)
    # Of the calls that eager accepts: errors are raised by falling back.
    fallbacks: list = dataclasses.field(default_factory=list)
    forces_sizes: bool = False
    seconds: float = 0
    torch_version: str = TORCH_VERSION

    @property
    def job(self):
        return Job(self.name, self.dtype, self.mode)

    @property
    def is_complete(self):
        crashed = any(fault["kind"] == "crash" for fault in self.faults)
        return self.samples == self.samples_available and not crashed

    @property
    def unexpected_faults(self):
        return [fault for fault in self.faults if not exceptions.excuse(self.job, fault)]

    @property
    def idle_exceptions(self):
        """The known differences that should have shown in this job, and did not."""
        return exceptions.idle(self.job, self.faults) if self.is_complete else []

    @property
    def has_failed(self):
        return bool(self.unexpected_faults or self.idle_exceptions)


def _spread_evenly(items, limit):
    if limit is None or len(items) <= limit:
        return items
    return [items[round(i * (len(items) - 1) / max(limit - 1, 1))] for i in range(limit)]


def _samples(entry, job):
    """Pairs of position and call. A mask needs a sample that has rows."""
    dtype = getattr(torch, job.dtype)
    calls = jagged.calls(job.name, dtype) if job.mode == "jagged" else entry.calls(dtype)
    return [
        (position, call)
        for position, call in enumerate(calls)
        if job.mode != "masked" or masked_length(call) is not None
    ]


def _with_out(call, resized):
    """The call with `out=`, or None if its result is not made of tensors."""
    try:
        with torch.no_grad():
            args, kwargs = map_leaves(
                lambda x: x.clone() if isinstance(x, torch.Tensor) else x, (call.args, call.kwargs)
            )
            result = call.function(*args, **kwargs)
    except Exception:
        return None
    tensors = pytree.tree_leaves(result)
    if not all(isinstance(t, torch.Tensor) and t.layout == torch.strided for t in tensors):
        return None
    outs = [
        t.new_zeros(0) if resized and t.numel() else t.new_zeros(*t.shape, 2)[..., 0]
        for t in tensors
    ]
    out = outs[0] if isinstance(result, torch.Tensor) else tuple(outs)
    return dataclasses.replace(call, kwargs={**call.kwargs, "out": out})


def _checks(entry, call, position, mode):
    """Triples of a label, a call and an arrangement."""
    rows = "some" if mode == "masked" else None
    yield "plain", call, Arrangement(rows=rows)
    if not rows:
        yield "gaps", call, Arrangement(layout="gaps")
        yield "permuted", call, Arrangement(layout="permuted")
    else:
        resizable = entry.name not in exceptions.KEEPS_ITS_ROWS
        for kept in ("all", "one", "none") if resizable else ("all",):
            yield f"{kept} of the rows", call, Arrangement(rows=kept)

    without_gradients = Arrangement(rows=rows, differentiable=False)
    if entry.in_place:
        yield "in place", dataclasses.replace(call, function=entry.in_place), without_gradients
    resized = position % 2 == 0
    if entry.takes_out and (with_out := _with_out(call, resized)):
        yield "empty out=" if resized else "out= with gaps", with_out, without_gradients


def _fallback_names(report):
    causes = (cause for kind, cause, *_ in report._events if kind == "fallbacks")
    return {cause.partition(": ")[0].removeprefix("aten::") for cause in causes}


def _check(entry, label, run, record, announce):
    """`run(device, finish=..., widen=...)` makes the call and observes it."""
    announce(f"{label}, in eager")
    expected = run("cpu")
    announce(label)
    forced = []

    def finish():
        torch_bellows.sync(wait=True)
        forced.append(torch_bellows.counters()["forced_sizes"])

    torch_bellows.reset_counters()
    with torch_bellows.explain() as report:
        actual = run(torch_bellows.device(), finish=finish)
    # Nothing of this call may be left to raise during the next.
    with contextlib.suppress(Exception):
        torch_bellows.sync(wait=True)

    @functools.cache
    def exact_values():
        return run("cpu", widen=True).values

    record.checks += 1
    # Bad arguments go to the fallback by design, also those that eager merely warns about.
    is_bad_call = label.startswith("error ")
    if faults := compare(actual, expected, exact_values, entry.defines_values):
        record.faults += [{"check": label, **dataclasses.asdict(fault)} for fault in faults]
    elif expected.error is None and expected.backward_error is None and not is_bad_call:
        record.fallbacks = sorted({*record.fallbacks, *_fallback_names(report)})
        record.forces_sizes |= any(forced)


def _observers(entry, job, chosen):
    """Pairs of a label and a function for `_check`."""
    if job.mode == "jagged":
        for position, call in chosen:
            if run := jagged.observer(job.name, call):
                yield f"sample {position}", run
        return
    checks = [
        (f"sample {position}, {label}", variant, arrangement)
        for position, call in chosen
        for label, variant, arrangement in _checks(entry, call, position, job.mode)
    ]
    if job.dtype == "float32" and job.mode == "static":
        checks += [(f"error {i}", call, Arrangement()) for i, call in enumerate(entry.bad_calls())]
    for label, call, arrangement in checks:
        yield label, functools.partial(observe, call, arrangement, weights=[])


def run_job(job, sample_limit=None, announce=lambda label: None):
    """`announce` is told of each check before it runs, in case it never returns."""
    started = time.monotonic()
    entry = all_entries()[job.name]
    record = Record(job.name, job.dtype, job.mode)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.manual_seed(SEED)
        samples = _samples(entry, job)
        chosen = _spread_evenly(samples, sample_limit)
        record.samples, record.samples_available = len(chosen), len(samples)
        for label, run in _observers(entry, job, chosen):
            _check(entry, label, run, record, announce)
    record.seconds = round(time.monotonic() - started, 2)
    return record
