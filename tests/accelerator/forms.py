"""Checks of the forms that exist for accelerators. Each compares a device with eager on the CPU."""

import contextlib
import copy

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import torch_bellows
from tests.compare import Room, assert_identical, assert_same
from tests.support import seeded_randn

NARROW_ROOMS = {
    torch.bfloat16: Room("scores are rounded to 8 digits, in eager too", atol=4e-2),
    torch.float16: Room("scores are rounded to 11 digits, in eager too", atol=5e-3),
}


@contextlib.contextmanager
def matmul_precision(level):
    torch.set_float32_matmul_precision(level)
    try:
        yield
    finally:
        torch.set_float32_matmul_precision("highest")


@contextlib.contextmanager
def deterministic_algorithms():
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def with_gradients(function, inputs, device):
    """A function's result, and its inputs' gradients, computed in one execution."""
    inputs = [x.detach().to(device).requires_grad_() for x in inputs]
    result = function(*inputs)
    weights = torch.arange(result.shape[-1]).cos().to(device, result.dtype)
    gradients = torch.autograd.grad((result * weights).sum(), inputs)
    torch_bellows.sync()
    return result, *gradients


def assert_like_eager(function, inputs, device, room=None):
    expected = with_gradients(function, inputs, "cpu")
    assert_same(with_gradients(function, inputs, device), expected, room)


def small_integers(seed, *shape, dtype):
    """Their products add exactly in float32, and not in a narrow dtype."""
    return (seeded_randn(seed, *shape) * 3).round().to(dtype)


def check_narrow_products_add_in_float32(device):
    for dtype in NARROW_ROOMS:
        x, weight, bias = (
            small_integers(seed, *shape, dtype=dtype)
            for seed, shape in enumerate([(40, 512), (24, 512), (24,)])
        )
        exact = F.linear(x.float(), weight.float(), bias.float()).to(dtype)
        assert_identical(F.linear(x.to(device), weight.to(device), bias.to(device)), exact)
        exact = (x.float() @ weight.float().T).to(dtype)
        assert_identical(x.to(device) @ weight.to(device).T, exact)


def check_narrow_convolutions(device):
    for dtype, groups in [(torch.bfloat16, 1), (torch.float16, 2)]:

        def results(device, dtype, groups=groups):
            images = small_integers(0, 2, 16, 9, 9, dtype=dtype).to(device).requires_grad_()
            weight = small_integers(1, 8, 16 // groups, 3, 3, dtype=dtype).to(device)
            result = F.conv2d(images, weight.requires_grad_(), stride=2, padding=1, groups=groups)
            incoming = small_integers(2, *result.shape, dtype=dtype).to(device)
            gradients = torch.autograd.grad(result, (images, weight), incoming)
            torch_bellows.sync()
            return result, *gradients

        exact = [x.to(dtype) for x in results("cpu", torch.float32)]
        assert_identical(results(device, dtype), exact)


def attention_inputs(queries, keys, depth=16, dtype=torch.float32):
    lengths = (queries, keys, keys)
    return [seeded_randn(i, 2, 3, length, depth).to(dtype) for i, length in enumerate(lengths)]


def check_narrow_attention_at_changing_lengths(device):
    """On a GPU these take each of the four masks of cuDNN's call."""
    for dtype, options in [(torch.bfloat16, {"is_causal": True}), (torch.float16, {"scale": 0.3})]:

        def attend(*inputs, options=options):
            return F.scaled_dot_product_attention(*inputs, **options)

        for lengths in [(24, 40), (37, 21), (30, 1)]:
            inputs = attention_inputs(*lengths, dtype=dtype)
            assert_like_eager(attend, inputs, device, NARROW_ROOMS[dtype])


def check_what_the_user_widens_stays_float32(device):
    def work(query, key, value):
        attended = F.scaled_dot_product_attention(query.float(), key.float(), value.float())
        return attended, F.conv2d(query.float(), key[:, :, :2, :2].float())

    inputs = attention_inputs(24, 24, dtype=torch.bfloat16)
    assert_same(work(*(x.to(device) for x in inputs)), work(*inputs))


def check_attention_in_several_tiles(device):
    queries, keys = 2500, 2300
    is_real = torch.arange(keys) < torch.tensor([keys, 700])[:, None, None, None]
    bias = seeded_randn(5, queries, keys)
    room = Room("sums of over 2,000 terms", rtol=1e-5, atol=5e-5)
    for mask in (None, is_real, bias):

        def attend(query, *others, mask=mask):
            moved = None if mask is None else mask.to(query.device)
            return F.scaled_dot_product_attention(query, *others, moved, is_causal=mask is None)

        assert_like_eager(attend, attention_inputs(queries, keys, depth=4), device, room)


def check_attention_drops_the_same_weights_in_each_tile_and_pass(device):
    """With equal scores, and values that are all 1, both sums count the weights that were kept."""
    query = torch.zeros(2, 3, 2500, 2).to(device)
    value = torch.ones(2, 3, 2500, 2).to(device).requires_grad_()
    result = F.scaled_dot_product_attention(query, query, value, dropout_p=0.5)
    weights = seeded_randn(0, 2, 3, 2500, 1).to(device)
    (gradient,) = torch.autograd.grad((result * weights).sum(), value)
    torch_bellows.sync()
    result, gradient, weights = (x.detach().cpu().double() for x in (result, gradient, weights))
    assert abs(result.mean() - 1) < 2e-3 and 0.019 < result.std() < 0.021
    assert abs((result * weights).sum() - gradient.sum()) < 1e-2


def check_jagged_attention_in_several_tiles(device):
    lengths = [5, 3000, 1, 70, 900]
    offsets = F.pad(torch.tensor(lengths).cumsum(0), (1, 0))

    def attend(*inputs):
        if inputs[0].is_cpu:
            sequences = zip(
                *(x.transpose(0, 1)[None].split(lengths, 2) for x in inputs), strict=True
            )
            results = [F.scaled_dot_product_attention(*parts) for parts in sequences]
            return torch.cat(results, 2)[0].transpose(0, 1)
        moved = offsets.to(device)
        parts = (torch.nested.nested_tensor_from_jagged(x, moved).transpose(1, 2) for x in inputs)
        return F.scaled_dot_product_attention(*parts).transpose(1, 2).values()

    inputs = [seeded_randn(seed, sum(lengths), 3, 8) for seed in range(3)]
    assert_like_eager(attend, inputs, device, Room("sums of 3,000 terms", rtol=1e-5, atol=5e-5))
    narrow = [x.bfloat16() for x in inputs]
    assert_like_eager(attend, narrow, device, NARROW_ROOMS[torch.bfloat16])


def check_topk_takes_the_first_of_equals(device):
    x = small_integers(0, 5, 2048, dtype=torch.float32)
    x[0, 7], x[1, 9], x[2, 11], x[3], x[3, 1] = torch.nan, torch.inf, -torch.inf, 0.0, -0.0
    for values in (x, x.nan_to_num(0, 0, 0).int()):
        for count, largest in [(8, True), (100, False)]:
            expected = values.argsort(descending=largest, stable=True)[:, :count]
            assert_identical(values.to(device).topk(count, largest=largest).indices, expected)


def check_deterministic_scatters_repeat_their_bits(device):
    rows, values = (seeded_randn(0, 1 << 16).abs() * 3).long(), seeded_randn(1, 1 << 16, 8)
    with deterministic_algorithms():
        sums = [
            torch.zeros(32, 8, device=device).index_add(0, rows.to(device), values.to(device)).cpu()
            for _ in range(5)
        ]
    assert_identical(sums[1:], sums[:-1])
    exact = torch.zeros(32, 8).double().index_add(0, rows, values.double()).float()
    assert_same(sums[0], exact, Room("sums of up to 17,000 terms that cancel", atol=5e-3))


def check_products_follow_the_matmul_precision(device):
    a, b = seeded_randn(0, 256, 256), seeded_randn(1, 256, 256)
    exact = (a.double() @ b.double()).float()
    with matmul_precision("high"):
        rough = a.to(device) @ b.to(device)
    assert_same(a.to(device) @ b.to(device), exact, Room("sums of 256 terms", atol=1e-4))
    assert_same(rough, exact, Room("TF32 has 11 digits", atol=5e-2))


def check_moments_far_from_zero(device):
    x = seeded_randn(0, 64, 4, 16, 16) + torch.tensor([0, 10, 1e3, -1e4])[:, None, None]
    norm = nn.BatchNorm2d(4, momentum=1.0)
    moved = copy.deepcopy(norm).to(device)
    moved(x.to(device))
    norm.double()(x.double())
    assert_same(moved.state_dict(), norm.float().state_dict())
    rows = torch.stack([x[:, 3].flatten() * scale for scale in (1, 1e-30, 1e30)])
    assert_same(rows.to(device).std(1).cpu() / rows.std(1), torch.ones(3))
    assert_identical(torch.full((3, 1000), 0.1).to(device).var(1), torch.zeros(3))


def check_logarithms_of_powers_are_whole(device):
    for base, logarithm, most in [(2.0, torch.log2, 126), (10.0, torch.log10, 37)]:
        exponents = torch.arange(-most, most + 1)
        powers = (base ** exponents.double()).float()
        assert_identical(logarithm(powers.to(device)), exponents.float())
        others = torch.tensor([0, -1, torch.inf, torch.nan, 3e38, 999999, 1.0001, 0.9999, 7, 0.3])
        assert_same(logarithm(others.to(device)), logarithm(others), Room("near 0", atol=1e-12))


def check_float_ranges(device):
    for bounds in [(-1, 1, 0.1), (1e4, -3, -0.7), (0.5, 5e4, 1)]:
        exact = torch.arange(*bounds, dtype=torch.float64).float()
        assert_same(torch.arange(*bounds, device=device), exact, Room("near 0", atol=1e-6))


def check_draws_with_replacement(device):
    chances = torch.tensor([0, 0.125, 0, 0.5, 0.375, 0])
    draws = torch.multinomial((chances * 1e-30).to(device), 40000, replacement=True)
    shares = draws.cpu().bincount(minlength=6) / 40000
    assert (shares - chances).abs().max() < 0.015 and not shares[chances == 0].any()


def check_checkpointed_layers(device):
    def layer(x, weight):
        return F.layer_norm(x @ weight, (16,)).tanh()

    for is_reentrant in (False, True):

        def gradients(device, is_reentrant=is_reentrant):
            leaves = [seeded_randn(seed, 16, 16).to(device).requires_grad_() for seed in range(4)]
            x = leaves[0]
            for weight in leaves[1:]:
                x = checkpoint(layer, x, weight, use_reentrant=is_reentrant)
            x.square().mean().backward()
            torch_bellows.sync()
            return [leaf.grad for leaf in leaves]

        assert_same(gradients(device), gradients("cpu"))


CHECKS = {
    name.removeprefix("check_"): check
    for name, check in globals().items()
    if name.startswith("check_")
}
