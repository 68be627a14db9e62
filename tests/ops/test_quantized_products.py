"""Products with weights of 8 and 4 bits."""

import pytest
import torch
import torch.nn.functional as F

from tests.against_eager import cases, check, check_error, check_over_counts, randint, randn
from tests.support import run_python

FLOATS = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)

int8_mm = torch._weight_int8pack_mm
int4_mm = torch._weight_int4pack_mm_for_cpu


def int8s(*shape, seed=0):
    return (randint(256, *shape, seed=seed) - 128).to(torch.int8)


def fractions(*shape, of, dtype=torch.float32):
    """So few bits that sums are exact in any order."""
    return ((randint(15, *shape) - 7) / of).to(dtype)


def pack(codes):
    return torch._convert_weight_to_int4pack_for_cpu(codes, 1)


def int4_operands(rows, outputs, group=32, dtype=torch.float32):
    x = fractions(rows, 2 * group, of=4, dtype=dtype)
    scales_and_zeros = fractions(2, outputs, 2, of=64, dtype=dtype)
    return x, pack(randint(16, outputs, 2 * group).int()), scales_and_zeros


def int4_by_32(x, packed, scales_and_zeros):
    return int4_mm(x, packed, 32, scales_and_zeros)


@FLOATS
@pytest.mark.parametrize("rows", [0, 1, 37])
def test_int8_weights(rows, dtype):
    x, scales = fractions(rows, 48, of=4, dtype=dtype), fractions(21, of=512, dtype=dtype)
    check(int8_mm, x, int8s(21, 48), scales, gradients=False)


@FLOATS
@pytest.mark.parametrize("group", [32, 64, 128, 256])
def test_int4_weights(group, dtype):
    operands = int4_operands(3, 128, group, dtype)
    check(lambda x, w, s: int4_mm(x, w, group, s), *operands, gradients=False)


@pytest.mark.parametrize("outputs", [16, 32, 48, 64, 112, 192])
def test_int4_weights_have_eagers_layout(outputs):
    check(pack, randint(16, outputs, 6).int())
    check(pack, (randint(600, 6, outputs) - 300).int().T)
    check(int4_by_32, *int4_operands(1, outputs), gradients=False)


@pytest.mark.parametrize("capability", ["avx2", "default"])
def test_the_layout_follows_the_instruction_set(capability):
    program = f"import {__name__} as tests; tests.test_int4_weights_have_eagers_layout(112)"
    run_python("-c", program, ATEN_CPU_CAPABILITY=capability)


def test_quantized_weights_over_a_count():
    x, *int4 = int4_operands(7, 80)
    check_over_counts(int4_by_32, x, *int4, gradients=False)
    check_over_counts(int8_mm, x, int8s(5, 64), fractions(5, of=512), gradients=False)


@pytest.mark.parametrize("depth", [0, 40, 1024, 2500, 70_000])
def test_products_of_bytes_are_exact(depth):
    # Most terms are of one sign and odd, so float32 could not hold the sums.
    a, b = int8s(3, depth) | 113, int8s(5, depth, seed=1) | 113
    a[0], b[0], a[1], b[1] = -128, -128, 127, 127
    check(lambda a, b: torch._int_mm(a, b.T), a, b)
    check(lambda a, b: a.int() @ b.int().T, a, b)
    check(lambda a, b: a.int()[None] @ b.int().T[None], a.view(torch.uint8), b.view(torch.uint8))


def test_integers_that_are_no_longer_bytes_are_multiplied_as_integers():
    check(lambda a, b: (a.int() * 4099) @ b.int(), int8s(3, 40), int8s(40, 5))


@FLOATS
@pytest.mark.parametrize("rows", [1, 100])
def test_weights_that_are_dequantized_in_the_graph(rows, dtype):
    """The two forms that torchao records: a scale for each output, and one for each group."""

    def by_outputs(x, codes, scales):
        return x.mm(codes.T.to(x.dtype)) * scales[:, 0, 0]

    def by_groups(x, codes, scales):
        weight = (codes.view(*scales.shape[:2], -1).to(x.dtype, copy=True) - 1) * scales
        return F.linear(x, weight.view(codes.shape))

    x, scales = fractions(rows, 256, of=4, dtype=dtype), fractions(600, 8, 1, of=64, dtype=dtype)
    for function in (by_outputs, by_groups):
        check(function, x, int8s(600, 256) >> 4, scales, gradients=False)


X, PACKED, SCALES_AND_ZEROS = int4_operands(2, 16)


@cases(
    {
        "int8 depth": (int8_mm, randn(2, 16), int8s(3, 32), randn(3)),
        "int8 dtype": (int8_mm, randn(2, 16), randn(3, 16), randn(3)),
        "int8 scales": (int8_mm, randn(2, 16), int8s(3, 16), randn(4)),
        "int8 strides": (int8_mm, randn(2, 16), int8s(16, 3).T, randn(3)),
        "int8 of doubles": (int8_mm, randn(2, 16).double(), int8s(3, 16), randn(3).double()),
        "int4 group": (lambda x, w, s: int4_mm(x, w, 16, s), X, PACKED, SCALES_AND_ZEROS),
        "int4 dtype": (int4_by_32, X, PACKED.to(torch.int8), SCALES_AND_ZEROS),
        "int4 scales": (int4_by_32, X, PACKED, randn(2, 32, 2)),
        "int4 dtype of scales": (int4_by_32, X, PACKED, SCALES_AND_ZEROS.half()),
        "packing outputs": (pack, randint(16, 8, 4).int()),
        "packing depth": (pack, randint(16, 16, 3).int()),
        "packing dtype": (pack, randint(16, 16, 4)),
        "bytes depth": (torch._int_mm, int8s(2, 3), int8s(4, 2)),
        "bytes dtype": (torch._int_mm, int8s(2, 3), int8s(3, 2).int()),
    }
)
def test_errors(case):
    check_error(*case)
