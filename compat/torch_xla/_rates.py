"""Throughput, for a script's progress lines."""

import os
import time


class RateTracker:
    """Counts samples. `smooth_factor` is the weight that `rate()` gives to its last answer."""

    def __init__(self, smooth_factor: float | None = None) -> None:
        if smooth_factor is None:
            smooth_factor = float(os.environ.get("RATE_TRACKER_SMOOTHING", 0.4))
        self._smooth_factor = smooth_factor
        self._started = self._reported_at = time.time()
        self._total = self._reported_total = 0.0
        self._reported_rate: float | None = None

    def add(self, count: float) -> None:
        self._total += count

    def rate(self) -> float:
        """Samples a second since the last call."""
        now = time.time()
        if now <= self._reported_at:
            return 0.0
        rate = (self._total - self._reported_total) / (now - self._reported_at)
        if self._reported_rate is not None:
            rate += self._smooth_factor * (self._reported_rate - rate)
        self._reported_at, self._reported_total, self._reported_rate = now, self._total, rate
        return rate

    def global_rate(self) -> float:
        """Samples a second since the tracker was made."""
        seconds = time.time() - self._started
        return self._total / seconds if seconds > 0 else 0.0
