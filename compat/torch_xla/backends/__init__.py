"""The precision of float32 products, which is PyTorch's setting under other names."""

import torch

__all__ = ["get_mat_mul_precision", "set_mat_mul_precision"]

_PYTORCH_NAMES = {"default": "medium", "high": "high", "highest": "highest"}


def set_mat_mul_precision(precision: str) -> None:
    if precision not in _PYTORCH_NAMES:
        valid = ", ".join(_PYTORCH_NAMES)
        raise ValueError(f"Invalid precision: {precision}. The valid values are: {valid}")
    torch.set_float32_matmul_precision(_PYTORCH_NAMES[precision])


def get_mat_mul_precision() -> str:
    """It starts as "highest", since the device gives eager's results unless it is asked not to."""
    precision = torch.get_float32_matmul_precision()
    return "default" if precision == "medium" else precision
