"""Reading the numbers back from the text of `metrics_report()`."""

import re
from collections.abc import Sequence
from typing import Any

_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 1e-3, "us": 1e-6}
_MEGABYTES = {"B": 1e-6, "KB": 1e-3, "MB": 1, "GB": 1e3, "TB": 1e6, "PB": 1e9}


def _number_and_suffix(text: str) -> tuple[float, str]:
    parts = re.findall(r"([\d.]+)([A-Za-z]+)", text)
    for suffix, units in (("_sec", _SECONDS), ("_mb", _MEGABYTES)):
        if parts and all(unit in units for _, unit in parts):
            return sum(float(number) * units[unit] for number, unit in parts), suffix
    return float(text), ""


def parse_metrics_report(report: str, dehumanize: bool = True) -> dict[str, Any]:
    """Has keys such as `CompileTime__Accumulator_sec` and `MarkStep__Value`.

    Without `dehumanize`, each number of a metric comes in a pair with its text.
    """
    points: dict[str, Any] = {}
    for kind, name, rows in re.findall(r"(Metric|Counter): (\S+)((?:\n +.*)+)", report):
        if kind == "Counter":
            points[f"{name}__Value"] = int(rows.split()[-1])
            continue
        fields = re.findall(r"(TotalSamples|Accumulator): (\S+)", rows)
        fields += [(f"Percentile_{p}", text) for p, text in re.findall(r"(\d+)%=([^;\s]+)", rows)]
        for field, text in fields:
            number, suffix = _number_and_suffix(text)
            points[f"{name}__{field}{suffix}"] = number if dehumanize else (number, text)
    return points


def get_data_points_from_metrics_reports(metrics_reports: Sequence[str]) -> dict[str, list[Any]]:
    """Each key's value in each report, or None where a report lacks it."""
    parsed = [parse_metrics_report(report) for report in metrics_reports]
    keys = dict.fromkeys(key for points in parsed for key in points)
    return {key: [points.get(key) for points in parsed] for key in keys}
