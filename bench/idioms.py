"""Times everyday idioms one by one against eager PyTorch, to find any that is much slower.

    python bench/idioms.py           all of them
    python bench/idioms.py -k conv   those whose name has "conv"

Backward is timed too where an argument is `learned`. The two engines take turns.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_bellows

WARMUP_TURNS = 2
SLOW = 0.8


@dataclass(frozen=True)
class Argument:
    shape: tuple[int, ...]
    dtype: torch.dtype = torch.float32
    has_gradient: bool = False
    below: int | None = None

    def draw(self) -> Tensor:
        if self.below is not None:
            return torch.randint(self.below, self.shape)
        return torch.randn(self.shape, dtype=self.dtype, requires_grad=self.has_gradient)


def given(*shape: int, dtype: torch.dtype = torch.float32) -> Argument:
    return Argument(shape, dtype)


def learned(*shape: int, dtype: torch.dtype = torch.float32) -> Argument:
    return Argument(shape, dtype, has_gradient=True)


def integers(*shape: int, below: int) -> Argument:
    return Argument(shape, below=below)


Function = Callable[..., Any]
IDIOMS: dict[str, tuple[Function, tuple[Argument, ...]]] = {}


def add(name: str, function: Function, *arguments: Argument) -> None:
    IDIOMS[name] = function, arguments


def idiom(*arguments: Argument) -> Callable[[Function], None]:
    return lambda function: add(function.__name__, function, *arguments)


# Python loops of small operators.


@idiom(learned(32, 16), learned(16, 16))
def euler_loop(state: Tensor, weight: Tensor) -> Tensor:
    for _ in range(200):
        state = state + 0.01 * (state @ weight).tanh()
    return state


@idiom(given(256, 8))
def discounted_returns(rewards: Tensor) -> Tensor:
    returns = [torch.zeros_like(rewards[0])]
    for reward in rewards.unbind()[::-1]:
        returns.append(reward + 0.99 * returns[-1])
    return torch.stack(returns[1:])


@idiom(given(8, 1024, 256), given(8, 256))
def write_rows(cache: Tensor, row: Tensor) -> Tensor:
    for position in range(32):
        cache[:, position] = row * position
    return cache[:, :32].sum()


@idiom(given(200))
def read_each(x: Tensor) -> Tensor:
    return torch.tensor([x[i].item() for i in range(len(x))])


@idiom(given(1000))
def branch_on_value(x: Tensor) -> Tensor:
    for _ in range(50):
        x = x * (0.5 if x.abs().max() > 1 else 1.5)
    return x


@idiom(given(512, 512))
def jacobi(grid: Tensor) -> Tensor:
    inner, before, after = slice(1, -1), slice(-2), slice(2, None)
    for _ in range(20):
        grid = grid.clone()
        grid[inner, inner] = 0.25 * (
            grid[after, inner] + grid[before, inner] + grid[inner, after] + grid[inner, before]
        )
    return grid


# Products and attention.

f64, bf16, attend = torch.float64, torch.bfloat16, F.scaled_dot_product_attention
add("matmul_square", torch.matmul, *[learned(1024, 1024)] * 2)
add("matmul_f64", torch.matmul, *[learned(512, 512, dtype=f64)] * 2)
add("linear_one_row", F.linear, given(1, 2048), given(8192, 2048))
add("linear_eight_rows", F.linear, given(8, 2048), given(8192, 2048))
add("linear_one_row_bf16", F.linear, given(1, 2048, dtype=bf16), given(8192, 2048, dtype=bf16))
add("bmm_3x3", torch.bmm, *[learned(50000, 3, 3)] * 2)
add("bmm_16x16", torch.bmm, *[learned(4096, 16, 16)] * 2)
bilinear_form = partial(torch.einsum, "bi,bj,ijk->bk")
add("einsum_three", bilinear_form, *[learned(2048, 16)] * 2, learned(16, 16, 32))
add("cdist", torch.cdist, *[learned(2000, 64)] * 2)
add("attention_long", lambda x: attend(x, x, x, is_causal=True), learned(1, 4, 2048, 64))
add("attention_one_query", attend, given(4, 16, 1, 64), *[given(4, 16, 2048, 64)] * 2)
add("attention_by_hand", lambda x: (x @ x.mT / 8).softmax(-1) @ x, learned(8, 8, 256, 64))


@idiom(learned(64, 64, 64))
def cholesky(x: Tensor) -> Tensor:
    return torch.linalg.cholesky(x @ x.mT + 64 * torch.eye(64, device=x.device))


# Images and sound.

depthwise = partial(F.conv1d, padding=15, groups=256)
grouped = partial(F.conv2d, padding=1, groups=32)
transposed = partial(F.conv_transpose2d, stride=2, padding=1)
add("conv1d_wide", partial(F.conv1d, stride=5), learned(4, 1, 32000), learned(256, 1, 10))
add("conv1d_depthwise", depthwise, learned(8, 256, 400), learned(256, 1, 31))
add("conv2d_lone", partial(F.conv2d, padding=1), learned(8, 64, 56, 56), learned(64, 64, 3, 3))
add("conv2d_groups", grouped, learned(8, 128, 28, 28), learned(128, 4, 3, 3))
add("conv2d_transposed", transposed, learned(8, 64, 32, 32), learned(64, 32, 4, 4))
add("conv3d", partial(F.conv3d, padding=1), learned(1, 16, 32, 32, 32), learned(16, 16, 3, 3, 3))
add("max_pool", lambda x: F.max_pool2d(x, 3, stride=2, padding=1), learned(8, 64, 112, 112))
add("avg_pool_wide", lambda x: F.avg_pool2d(x, 11, stride=1, padding=5), learned(8, 3, 128, 128))
add("adaptive_pool", lambda x: F.adaptive_avg_pool2d(x, 7), learned(8, 128, 30, 30))
add("bilinear", partial(F.interpolate, scale_factor=2, mode="bilinear"), learned(8, 32, 64, 64))
add("bicubic", partial(F.interpolate, size=224, mode="bicubic"), learned(8, 3, 100, 100))
add("unfold", lambda x: F.unfold(x, 3, padding=1), learned(8, 32, 56, 56))
add("reflect_pad", lambda x: F.pad(x, [3] * 4, mode="reflect"), learned(8, 32, 128, 128))
add("group_norm", lambda x: F.group_norm(x, 8), learned(8, 64, 64, 64))


@idiom(learned(8, 32, 64, 64), learned(8, 64, 64, 2))
def grid_sample(images: Tensor, flow: Tensor) -> Tensor:
    return F.grid_sample(images, flow.tanh(), align_corners=False)


@idiom(learned(16, 48000))
def spectrogram(sound: Tensor) -> Tensor:
    return torch.fft.rfft(sound.unfold(1, 400, 160)).abs().log1p()


# Moving and indexing.

add("transpose_copy", lambda x: x.T.contiguous(), given(2048, 2048))
add("cat_many", lambda x: torch.cat([part * 2 for part in x.unbind()]), learned(300, 64, 64))
add("roll", lambda x: x.roll((3, 3), dims=(1, 2)), learned(16, 56, 56, 96))
add("embedding_big_table", F.embedding, integers(4096, below=200_000), learned(200_000, 64))
add("embedding_bag", F.embedding_bag, integers(2048, 30, below=50_000), learned(50_000, 64))
add("one_hot", lambda labels: F.one_hot(labels, 1000).float(), integers(4096, below=1000))


@idiom(learned(200_000, 64), integers(200_000, below=10_000))
def index_add(messages: Tensor, receivers: Tensor) -> Tensor:
    return messages.new_zeros(10_000, 64).index_add(0, receivers, messages)


@idiom(learned(100_000, 32), integers(100_000, below=5000))
def scatter_max(messages: Tensor, receivers: Tensor) -> Tensor:
    places = receivers[:, None].expand_as(messages)
    return messages.new_zeros(5000, 32).scatter_reduce(0, places, messages, "amax")


# Reducing, sorting and searching.

add("sum_columns", partial(torch.sum, dim=0), given(4096, 2048))
add("argmax_rows", partial(torch.argmax, dim=1), given(256, 32000))
add("cumsum_long", partial(torch.cumsum, dim=0), given(4_000_000))
add("cumsum_columns", partial(torch.cumsum, dim=0), given(2048, 2048))
add("cross_entropy", F.cross_entropy, learned(256, 32000), integers(256, below=32000))
add("sort_long", torch.sort, given(1_000_000))
add("topk_rows", partial(torch.topk, k=20), given(1024, 4096))
add("median", partial(torch.median, dim=1), given(1024, 1024))
add("unique", torch.unique, integers(1_000_000, below=100_000))
add("isin", torch.isin, integers(200_000, below=100_000), integers(2000, below=100_000))
add("histogram", partial(torch.histc, bins=256, min=-3, max=3), given(4_000_000))


@idiom(integers(100_000, below=9), integers(500_000, below=400_000))
def searchsorted(lengths: Tensor, positions: Tensor) -> Tensor:
    return torch.searchsorted(lengths.cumsum(0), positions)


@idiom(given(4, 50000))
def nucleus(logits: Tensor) -> Tensor:
    ranked, tokens = logits.sort(descending=True)
    is_tail = ranked.softmax(-1).cumsum(-1) > 0.9
    return logits.masked_fill(is_tail.scatter(1, tokens, is_tail), -torch.inf).softmax(-1)


# Random numbers and arithmetic.

add("dropout", partial(F.dropout, p=0.1), learned(2048, 2048))
add("randn", torch.randn_like, given(2048, 2048))
add("multinomial", lambda logits: logits.softmax(-1).multinomial(1), given(16, 50000))
add("randperm", lambda x: x[torch.randperm(len(x), device=x.device)], given(500_000))
add("exp_sin_f64", lambda x: (x.exp() + x.sin()).tanh(), learned(1_000_000, dtype=f64))
add("pow_f32", lambda x, y: x.abs() ** y, *[learned(1_000_000)] * 2)
add("lgamma", lambda x: (x.abs() + 1).lgamma(), learned(500_000))
add("integer_division", lambda n: n // 7 + n % 13, integers(2_000_000, below=10**9))


@idiom(learned(8, 256, 8, 32, 2), given(256, 1, 32))
def complex_rotation(pairs: Tensor, angles: Tensor) -> Tensor:
    turns = torch.polar(torch.ones_like(angles), angles)
    return torch.view_as_real(torch.view_as_complex(pairs) * turns)


def seconds_of(function: Function, arguments: list[Tensor]) -> float:
    start = time.perf_counter()
    # A lazy device computes only what is still held.
    held = [function(*arguments)]
    if leaves := [argument for argument in arguments if argument.requires_grad]:
        held += torch.autograd.grad(held[0], leaves, held[0].detach())
    if not arguments[0].is_cpu:
        torch_bellows.sync(wait=True)
    return time.perf_counter() - start


def race(function: Function, arguments: tuple[Argument, ...], turns: int) -> dict[str, float]:
    torch.manual_seed(0)
    on_host = [argument.draw() for argument in arguments]
    on_device = [x.detach().to("bellows").requires_grad_(x.requires_grad) for x in on_host]
    pairs = [
        (seconds_of(function, on_host), seconds_of(function, on_device))
        for _ in range(WARMUP_TURNS + turns)
    ][WARMUP_TURNS:]
    return {
        "eager_ms": 1e3 * statistics.median(theirs for theirs, _ in pairs),
        "vs_eager": statistics.median(theirs / own for theirs, own in pairs),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("-k", default="", help="a part of the names to run (default: all)")
    parser.add_argument("--turns", type=int, default=7, help="timed turns, after the warm-up")
    parser.add_argument("--json", type=Path, help="also write the results here")
    args = parser.parse_args()
    names = [name for name in IDIOMS if args.k in name]
    if not names:
        parser.error(f"no idiom's name has {args.k!r}; there are: {', '.join(IDIOMS)}")
    if args.turns < 1:
        parser.error("--turns must be at least 1")

    results = {}
    for name in names:
        row = results[name] = race(*IDIOMS[name], args.turns)
        print(f"{name:22}eager {row['eager_ms']:8.2f} ms  {row['vs_eager']:6.2f}x", flush=True)
    mean = statistics.geometric_mean(row["vs_eager"] for row in results.values())
    slow = [name for name, row in results.items() if row["vs_eager"] < SLOW]
    print(f"geometric mean {mean:.2f}x; under {SLOW}x: {', '.join(slow) or 'none'}")
    if args.json:
        args.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
