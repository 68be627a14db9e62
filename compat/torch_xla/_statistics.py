"""Bellows' events under PyTorch/XLA's names, and the debugging output that is made from them."""

import atexit
import collections
import os
import sys
import threading
import time

from torch.optim.optimizer import register_optimizer_step_post_hook

from torch_bellows import _C
from torch_bellows._report.events import Event, Log

_KEPT_SAMPLES = 1024
_PERCENTILES = (1, 5, 10, 20, 50, 80, 90, 95, 99)
_UNITS = (("d", 86400e9, 1), ("h", 3600e9, 2), ("m", 60e9, 2), ("s", 1e9, 2), ("ms", 1e6, 3))


def _time_text(nanoseconds: float) -> str:
    text = ""
    for unit, length, digits in _UNITS:
        whole, nanoseconds = divmod(nanoseconds, length)
        text += f"{whole:0{digits}.0f}{unit}" if whole else ""
    return f"{text}{nanoseconds / 1e3:07.3f}us"


class Metric:
    """Times in nanoseconds. The latest are kept, each with the moment at which it was seen."""

    def __init__(self) -> None:
        self.count, self.total = 0, 0.0
        self.samples: collections.deque[tuple[float, float]] = collections.deque([], _KEPT_SAMPLES)

    def add(self, seconds: float) -> None:
        self.count += 1
        self.total += seconds * 1e9
        self.samples.append((time.time(), seconds * 1e9))

    def rows(self) -> list[str]:
        rows = [f"TotalSamples: {self.count}", f"Accumulator: {_time_text(self.total)}"]
        values = sorted(value for _, value in self.samples)
        if (span := self.samples[-1][0] - self.samples[0][0]) > 0:
            rows.append(f"ValueRate: {_time_text(sum(values) / span)} / second")
            rows.append(f"Rate: {len(values) / span:g} / second")
        points = (f"{p}%={_time_text(values[len(values) * p // 100])}" for p in _PERCENTILES)
        return [*rows, f"Percentiles: {'; '.join(points)}"]


def _debug_level() -> int:
    default = "2" if os.environ.get("PT_XLA_DEBUG") == "1" else "0"
    given = os.environ.get("PT_XLA_DEBUG_LEVEL") or default
    if not given.isdecimal():
        raise ValueError(f"PT_XLA_DEBUG_LEVEL={given} is not valid. The valid values are: 0, 1, 2")
    return int(given)


class Statistics:
    def __init__(self) -> None:
        self._level = _debug_level()
        self._log = Log(detailed=self._level > 0)
        self._lock = threading.RLock()
        self._metrics: dict[str, Metric] = collections.defaultdict(Metric)
        self._counts: collections.Counter[str] = collections.Counter()
        self._operators_when_cleared: collections.Counter[str] = collections.Counter()
        self._steps = 0

    def update(self, *_: object) -> None:
        with self._lock:
            for event in self._log.take_events():
                self._count(event)
                self._show(event)

    def metrics(self) -> dict[str, Metric]:
        self.update()
        return dict(sorted(self._metrics.items()))

    def counters(self) -> dict[str, int]:
        self.update()
        recorded = collections.Counter(_C.operator_counts()) - self._operators_when_cleared
        renamed = {name.replace("aten::", "xla::"): count for name, count in recorded.items()}
        return dict(sorted({**+self._counts, **renamed}.items()))

    def increment(self, counter: str) -> None:
        with self._lock:
            self._counts[counter] += 1

    def clear_metrics(self) -> None:
        self.update()
        self._metrics.clear()

    def clear_counters(self) -> None:
        self.update()
        self._counts.clear()
        self._operators_when_cleared = collections.Counter(_C.operator_counts())

    def report(self, counter_names: list[str] | None, metric_names: list[str] | None) -> str:
        rows = []
        for name, metric in self.metrics().items():
            if metric_names is None or name in metric_names:
                rows += [f"Metric: {name}", *(f"  {row}" for row in metric.rows())]
        for name, count in self.counters().items():
            if counter_names is None or name in counter_names:
                rows += [f"Counter: {name}", f"  Value: {count}"]
        return "".join(f"{row}\n" for row in rows)

    def end_step(self) -> None:
        self.update()
        self._counts["MarkStep"] += 1
        self._steps += 1
        path = os.environ.get("XLA_METRICS_FILE")
        if not path:
            return
        text = f"[MetricsData; step={self._steps}]\n{self.report(None, None)}"
        if path in ("STDOUT", "STDERR"):
            print(text, file=getattr(sys, path.lower()))
            return
        suffix = f".{os.environ['RANK']}" if int(os.environ.get("WORLD_SIZE", 1)) > 1 else ""
        with open(path + suffix, "a") as file:
            print(text, file=file)

    def _count(self, event: Event) -> None:
        if event.kind == "executions":
            self._metrics["ExecuteTime"].add(event.seconds)
            self._counts["CachedCompile"] += 1
        elif event.kind in ("plans", "compiles"):
            # It follows its execution, which was not cached after all.
            self._metrics["CompileTime"].add(event.seconds)
            self._counts.update(CachedCompile=-1, UncachedCompile=1)
        elif event.kind == "fallbacks":
            self._counts[event.cause.partition(": ")[0].partition(".")[0]] += 1
        else:
            self._counts["ForcedSize" if event.kind == "forced_sizes" else "HostRead"] += 1

    def _show(self, event: Event) -> None:
        if event.kind in ("plans", "compiles") and self._level >= 1:
            heading = "Compilation Analysis"
        elif event.kind == "executions" and self._level >= 2:
            heading = "Execution Analysis"
        elif event.kind == "fallbacks" and self._level >= 1:
            heading = "Op(s) not lowered"
        else:
            return
        place = event.location or "no Python line"
        print(f"{heading}: {place}: {event.cause} ({event.seconds * 1e3:.1f} ms)", file=sys.stderr)


statistics = Statistics()
# A script need never call sync(), and the log must not grow for ever.
register_optimizer_step_post_hook(statistics.update)
atexit.register(statistics.update)
