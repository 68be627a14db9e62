"""The progress lines and TensorBoard summaries of training scripts."""

import datetime
import importlib
import importlib.util
import time
from collections.abc import Mapping
from typing import Any

import torch

from torch_xla import runtime
from torch_xla.debug.metrics import metrics_report
from torch_xla.debug.metrics_compare_utils import parse_metrics_report


def now(format: str = "%H:%M:%S") -> str:
    return datetime.datetime.now().strftime(format)


def get_summary_writer(logdir: str | None) -> Any:
    """tensorboardX's writer, or else PyTorch's. Without a folder there is none."""
    if not logdir:
        return None
    has_own_package = importlib.util.find_spec("tensorboardX") is not None
    package = "tensorboardX" if has_own_package else "torch.utils.tensorboard"
    writer = importlib.import_module(package).SummaryWriter(log_dir=logdir)
    write_to_summary(writer, 0, {"TensorboardStartTimestamp": time.time()})
    return writer


def write_to_summary(
    summary_writer: Any,
    global_step: int | None = None,
    dict_to_write: Mapping[str, Any] | None = None,
    write_xla_metrics: bool = False,
) -> None:
    if summary_writer is None:
        return
    scalars = dict(dict_to_write or {})
    if write_xla_metrics:
        metrics = parse_metrics_report(metrics_report())
        fallbacks = sum(count for name, count in metrics.items() if name.startswith("aten::"))
        scalars |= metrics | {"aten_ops_sum": fallbacks}
    for name, value in scalars.items():
        summary_writer.add_scalar(name, value, global_step)


def close_summary_writer(summary_writer: Any) -> None:
    if summary_writer is not None:
        summary_writer.flush()
        summary_writer.close()


def _print_update(phase: str, device: torch.device | str, **fields: object) -> None:
    fields = {"Device": f"{device}/{runtime.global_ordinal()}", **fields, "Time": now()}
    shown = " ".join(f"{name}={value}" for name, value in fields.items() if value is not None)
    print(f"| {phase} {shown}", flush=True)


def print_training_update(
    device: torch.device | str,
    step: int,
    loss: float | torch.Tensor,
    rate: float,
    global_rate: float,
    epoch: int | None = None,
    summary_writer: Any = None,
) -> None:
    rates = {"Rate": f"{rate:.2f}", "GlobalRate": f"{global_rate:.2f}"}
    _print_update("Training", device, Epoch=epoch, Step=step, Loss=f"{loss:.5f}", **rates)
    scalars = {"examples/sec": rate, "average_examples/sec": global_rate}
    write_to_summary(summary_writer, dict_to_write=scalars)


def print_test_update(
    device: torch.device | str,
    accuracy: float | torch.Tensor | None,
    epoch: int | None = None,
    step: int | None = None,
) -> None:
    shown = None if accuracy is None else f"{accuracy:.2f}"
    _print_update("Test", device, Step=step, Epoch=epoch, Accuracy=shown)
