"""A fallback says what sent the operator there."""

import pytest
import torch

import torch_bellows
from tests.against_eager import cases


@torch.library.custom_op("bellows_reasons::double", mutates_args=(), device_types="cpu")
def doubled(x: torch.Tensor) -> torch.Tensor:
    return 2 * x


def sparse(x):
    return torch.eye(3, dtype=x.dtype).to_sparse().to(x.device)


REASONS = {
    "no lowering": (torch.linalg.qr, "aten::linalg_qr", "Bellows has no lowering for it"),
    "custom": (doubled, "bellows_reasons::double", "it is a custom operator"),
    "sparse": (
        lambda x: sparse(x).sin(),
        "aten::sin",
        "Bellows does not compile it for sparse tensors",
    ),
    "worded": (
        lambda x: sparse(x) @ sparse(x),
        "aten::mm",
        "Bellows compiles it only where one tensor is sparse "
        "(self=sparse float32[3, 3], mat2=sparse float32[3, 3])",
    ),
    "dtype": (
        lambda x: (x * 1j).acos(),
        "aten::acos",
        "Bellows does not compile it for the dtype of an argument (self=complex64[3, 3])",
    ),
    "condition": (
        lambda x: x[x[:, 0] > 0].to(torch.bool).median(),
        "aten::median",
        "its lowering needs `self.dtype() != DType::Bool` (self=bool[?, 3])",
    ),
}


@cases(REASONS)
def test_strict_gives_the_reason_and_forces_nothing(case, device):
    function, operator, reason = case
    with pytest.raises(RuntimeError) as raised, torch_bellows.strict():
        function(torch.ones(3, 3).to(device))
    assert f"the CPU kernel of {operator}: {reason}" in str(raised.value)


@cases({name: REASONS[name] for name in ("no lowering", "dtype")})
def test_explain_gives_the_reason_once(case, device):
    function, operator, reason = case
    with torch_bellows.explain() as report:
        for _ in range(2):
            function(torch.ones(3, 3, device=device))
    text = " ".join(str(report).split())
    assert text.count(f"{operator} ran eagerly") == 1
    assert f"{operator} ran eagerly: {reason}" in text
