"""PyTorch's own GRU is one primitive on the device, for any length."""

from torch.nn import GRU

__all__ = ["GRU"]
