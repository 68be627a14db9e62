"""Optimizers that skip a step with overflowed gradients without a host read."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Closure = Callable[[], Any] | None


class _Fused(torch.optim.Optimizer):
    """PyTorch's fused optimizers take the flag as an attribute, which a `GradScaler` sets too."""

    found_inf: Tensor

    def __init__(self, *args: Any, **options: Any) -> None:
        fused: dict[str, Any] = {"fused": True, "foreach": None}
        is_plain = options.get("fused") is False or options.get("differentiable")
        super().__init__(*args, **(options if is_plain else options | fused))

    def step(self, closure: Closure = None, found_inf: Tensor | None = None) -> Any:
        if found_inf is None:
            return self._update(closure)
        if found_inf.numel() != 1:
            raise ValueError(f"found_inf must be one number, not of shape {tuple(found_inf.shape)}")
        # The fused kernels skip only for a float32 that is exactly 1.
        self.found_inf = (found_inf != 0).float().reshape(())
        try:
            return self._update(closure)
        finally:
            del self.found_inf

    def _update(self, closure: Closure) -> Any:
        return super().step(closure)


class Adam(_Fused, torch.optim.Adam):
    pass


class AdamW(_Fused, torch.optim.AdamW):
    pass


class SGD(_Fused, torch.optim.SGD):
    """The first step starts the momentum, and only the device knows which step was not skipped.

    So once a flag has been given, each parameter's state counts its steps there.
    """

    def _update(self, closure: Closure) -> Any:
        found_inf = getattr(self, "found_inf", None)
        if found_inf is None and not any("step" in state for state in self.state.values()):
            return super()._update(closure)
        with torch.enable_grad():
            loss = closure() if closure else None
        skips = torch.tensor(False) if found_inf is None else found_inf.reshape(()) != 0
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            for weight in weights:
                skips = skips.to(weight.device)
                self._update_one(weight, group, skips)
        return loss

    @torch.no_grad()
    def _update_one(self, weight: Any, group: dict[str, Any], skips: Tensor) -> None:
        if (scale := getattr(self, "grad_scale", None)) is not None:
            weight.grad.div_(scale.reshape(()))
        change = -weight.grad if group["maximize"] else weight.grad
        if group["weight_decay"] != 0:
            change = change + group["weight_decay"] * weight
        if (momentum := group["momentum"]) != 0:
            state = self.state[weight]
            has_started = state.get("momentum_buffer") is not None
            if not has_started:
                state["momentum_buffer"] = torch.zeros_like(weight)
            steps = state.get("step", torch.tensor(float(has_started))).to(weight.device)
            before = state["momentum_buffer"]
            after = momentum * before + (1 - group["dampening"]) * change
            after = torch.where(steps > 0, after, change)
            change = change + momentum * after if group["nesterov"] else after
            before.copy_(torch.where(skips, before, after))
            state["step"] = steps + ~skips
        weight.copy_(torch.where(skips, weight, weight - group["lr"] * change))
