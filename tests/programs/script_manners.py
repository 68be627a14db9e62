"""What a script expects of a device beside its arithmetic: switches, storages, warnings, strides.

Each case takes a device and returns results that do not depend on that device.
"""

import contextlib
import copy
import decimal
import fractions
import itertools
import math
import random
import statistics
import warnings
from multiprocessing.reduction import ForkingPickler

import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import forward_ad
from torch.nn.attention import SDPBackend, sdpa_kernel

from tests.support import seeded_randn, selected_rows


def _raised(action):
    try:
        action()
    except Exception as error:
        return type(error).__name__
    return None


def _warnings_of(action):
    """Without the note of where in PyTorch's C++ each was given."""
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        action()
    return [str(each.message).partition(" (Triggered")[0] for each in seen]


def _operands(device, value_depth=8):
    shapes = [(2, 2, 5, 8), (2, 2, 6, 8), (2, 2, 6, value_depth)]
    return [(0.5 * seeded_randn(seed, *shape)).to(device) for seed, shape in enumerate(shapes)]


def _penalized(operands, **options):
    leaves = [x.detach().requires_grad_() for x in operands]
    score = F.scaled_dot_product_attention(*leaves, **options).square().sum()
    slopes = torch.autograd.grad(score, leaves, create_graph=True)
    return slopes, torch.autograd.grad(sum(slope.square().mean() for slope in slopes), leaves)


def _tangent(operands, **options):
    with forward_ad.dual_level():
        query = forward_ad.make_dual(operands[0], operands[0].cos())
        result = F.scaled_dot_product_attention(query, *operands[1:], **options)
        return tuple(forward_ad.unpack_dual(result))


def case_math_attention_has_all_derivatives(device):
    with sdpa_kernel(SDPBackend.MATH):
        return [
            derivative(_operands(device), is_causal=is_causal)
            for derivative in (_penalized, _tangent)
            for is_causal in (False, True)
        ]


def case_attention_has_all_derivatives_where_eager_is_not_fused(device):
    query, key, value = _operands(device)
    visible = (seeded_randn(3, 2, 5, 6) > -1).to(device)
    visible[0, 0] = False
    calls = [
        (_operands(device, value_depth=3), {"is_causal": True, "scale": 0.3}),
        ((query, key.mT.contiguous().mT, value), {}),
        ((query, key[:, :1].mT.contiguous().mT, value[:, :1]), {"enable_gqa": True}),
        ((query, key, value), {"attn_mask": visible}),
    ]
    return [each(x, **options) for x, options in calls for each in (_penalized, _tangent)]


def case_fused_attention_has_one_derivative(device):
    return [_raised(lambda f=f: f(_operands(device))) for f in (_penalized, _tangent)]


def case_attention_needs_a_kernel_that_is_on(device):
    def attend(kernels, value_depth, batch):
        with sdpa_kernel(kernels):
            operands = (x[:batch] for x in _operands(device, value_depth))
            F.scaled_dot_product_attention(*operands).cpu()

    choices = [[], [SDPBackend.FLASH_ATTENTION, SDPBackend.MATH], SDPBackend.MATH]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        calls = itertools.product(choices, (8, 3), (2, 0))
        return [_raised(lambda call=call: attend(*call)) for call in calls]


def case_a_fused_kernel_that_only_gpus_have_may_be_chosen(device):
    results = []
    for kernel in (SDPBackend.EFFICIENT_ATTENTION, SDPBackend.FLASH_ATTENTION):
        with sdpa_kernel(SDPBackend.MATH if device.type == "cpu" else kernel):
            results += [F.scaled_dot_product_attention(*_operands(device, n)) for n in (8, 3)]
    return results


def case_tensors_are_pickled_for_another_process(device):
    base = seeded_randn(1, 4, 3).to(device) * 2
    sent = {
        "views": [base, base[1:, ::2], base.t()],
        "parameter": nn.Parameter(base + 1),
        "selection": selected_rows(device),
        "others": [base[:0].clone(), base.sum(), base > 0, base.bfloat16(), base.to(torch.cfloat)],
    }
    got = ForkingPickler.loads(ForkingPickler.dumps(sent))
    assert type(got["parameter"]) is nn.Parameter and got["parameter"].requires_grad
    assert got["selection"].device == base.device
    got["views"][1].add_(1)
    return got, [(view.stride(), view.storage_offset()) for view in got["views"]]


def case_a_tensor_is_shared_once_that_was_asked(device):
    tensor = torch.ones(3).to(device)
    before = tensor.is_shared()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert tensor.share_memory_() is tensor
    return before, tensor.is_shared(), tensor[1:].is_shared(), tensor.clone().is_shared(), tensor


@contextlib.contextmanager
def _deterministic():
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(before)


def case_deterministic_mode_fills_new_memory(device):
    results = []
    dtypes = (torch.float32, torch.bfloat16, torch.int64, torch.uint8, torch.bool, torch.cfloat)
    with _deterministic():
        for dtype in dtypes:
            options = {"dtype": dtype, "device": device}
            ones = torch.ones(2, 3, **options)
            results += [
                torch.empty(3, **options),
                torch.empty_like(ones.t()),
                torch.empty_strided((2, 3), (1, 2), **options),
                torch.empty_strided((2, 3), (8, 2), **options),
                torch.empty_permuted((2, 3), (1, 0), **options),
                ones.new_empty(2),
                ones.new_empty_strided((2,), (3,)),
                ones.clone().resize_(9),
                ones.clone().resize_(2).resize_(7),
                ones[0].clone().resize_as_(ones),
            ]
        rows = selected_rows(device)
        return results, torch.empty_like(rows), rows.new_empty(rows.size(0)), rows.resize_(13, 4)


def case_deterministic_mode_refuses_put(device):
    def put(accumulate):
        index = torch.tensor([0, 0]).to(device)
        torch.zeros(3).to(device).put_(index, torch.ones(2).to(device), accumulate)

    with _deterministic():
        return _raised(lambda: put(False)), _raised(lambda: put(True))


def case_slices_of_a_storage_share_its_bytes(device):
    tensor = torch.arange(12, dtype=torch.uint8).to(device)
    part = tensor.untyped_storage()[2:10]
    seen = [part.tolist(), part[1], part[-1], part[1:3].tolist(), part[5:2].tolist(), len(part)]
    twin = copy.deepcopy(part)
    part[0] = 50
    part[2:4].fill_(60)
    part[4:6].copy_(torch.UntypedStorage([70, 71]))
    part[6:] = 80
    tensor[3] = 90
    return seen, tensor, part.cpu().tolist(), twin.tolist()


def case_a_tensor_is_set_to_a_slice_of_a_storage(device):
    whole = torch.arange(6.0).to(device)
    part = whole.untyped_storage()[8:20]
    view = torch.empty(0, device=device).set_(part)
    view.mul_(10)
    return whole, view, _raised(lambda: torch.empty(0, device=device).set_(part, 0, (4,)))


def case_the_storage_of_a_selection_has_bytes(device):
    def storage():
        return selected_rows(device).untyped_storage()

    written = storage()
    written[1] = 7
    return len(storage()), storage()[3], storage()[4:8].tolist(), written.tolist()


def case_a_typed_storage_is_read_and_written(device):
    tensor = torch.arange(4.0).to(device)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        storage = tensor.storage()
        storage[1] = 7.5
        storage[2:] = 3
        return tensor, storage[1], storage.clone().fill_(2).tolist(), storage.long().tolist()


def case_bytes_are_swapped(device):
    tensors = [torch.arange(1, 5).to(device, dtype) for dtype in (torch.int16, torch.int64)]
    tensors.append(selected_rows(device).mul(100).int())
    earlier = [tensor.clone() for tensor in tensors]
    for tensor in tensors:
        tensor.untyped_storage().byteswap(tensor.dtype)
    return tensors, earlier


def case_a_lazy_clone_is_independent(device):
    table = seeded_randn(1, 4, 3).to(device)
    results = []
    for source in (table[1:].t(), selected_rows(device), table.to(torch.cfloat).mul(1j).conj()):
        kept, changed = source._lazy_clone(), source._lazy_clone()
        source.add_(1)
        changed.mul_(2)
        results.append((source, kept, changed, kept.stride(), kept.storage_offset()))
    leaf = table.detach().requires_grad_()
    return results, torch.autograd.grad(leaf._lazy_clone().square().sum(), leaf)


def case_counts_serve_the_standard_library(device):
    counts = [selected_rows(device, seed).size(0) for seed in range(4)]
    n, m = counts[:2]
    ratios = [count / 8 for count in counts]
    summaries = (
        *(statistics.mean, statistics.fmean, statistics.median, statistics.harmonic_mean),
        *(statistics.variance, statistics.pstdev, statistics.mode, math.fsum),
    )
    samples = (counts, ratios, [*counts, 0.5, 3], [count > 5 for count in counts])
    results = [float(summary(sample)) for summary in summaries for sample in samples]
    results += [fractions.Fraction(n), fractions.Fraction(n, m), fractions.Fraction(1, 3) + n]
    results += [decimal.Decimal("1.5") * n, math.comb(n + m, m), math.isqrt(n), pow(n, m, 5)]
    results += [random.Random(0).randrange(n), random.Random(0).sample(range(20), n)]
    results += [n.to_bytes(2, byteorder="big"), n.bit_count(), n.real, n.imag, type(n)(3)]
    results += [ratios[0].as_integer_ratio(), ratios[0].hex(), statistics.mean([n, n])]
    return list(map(repr, results))


def case_counts_are_collated(device):
    counts = [selected_rows(device, seed).size(0) for seed in range(3)]
    return torch.utils.data.default_collate([(n, n / 2, n > 5) for n in counts])


def case_pointwise_results_keep_the_strides_of_unit_dimensions(device):
    def strided(*shape):
        return seeded_randn(1, *shape).to(device)

    pooled = strided(4, 6, 1, 1).to(memory_format=torch.channels_last)
    operands = [
        (pooled, strided(6, 1, 1)),
        (strided(2, 1, 3, 4).to(memory_format=torch.channels_last), strided(1, 1, 1)),
        (strided(2, 1, 3, 4).transpose(1, 2), strided(4)),
        (strided(1, 5).t(), strided(1)),
        (strided(3, 1, 4).permute(2, 1, 0), strided(3)),
    ]
    results = []
    for x, y in operands:
        results += [x + y, y + x, x * 2, x + x, x.exp(), x > 0, x.clamp(0, 1), x.lerp(x, 0.5)]
        results += [torch.where(x > 0, x, y), x**2, x.masked_fill(y > 0, 1), (x * y).add_(1)]
        results.append(F.hardtanh(x))
    return results, [result.stride() for result in results]


def case_variance_without_degrees_of_freedom_warns(device):
    calls = [((3, 1), 1, 1), ((3, 2), 1, 1), ((3, 2), 1, 2.5), ((1,), 0, 0), ((0, 3), 0, 0)]
    calls += [((0, 3), 1, 1), ((), None, 1)]
    results = []
    for function in (torch.var, torch.std, torch.var_mean, torch.std_mean):
        for shape, dim, correction in calls:
            x = seeded_randn(1, shape).to(device)
            with warnings.catch_warnings(record=True) as seen:
                warnings.simplefilter("always")
                results.append(function(x, dim, correction=correction))
            results.append([str(each.message).partition(" (Triggered")[0] for each in seen])
    return results


def case_deprecated_and_beta_operators_warn(device):
    x, index = torch.ones(3).to(device), torch.tensor([0, 1, 1]).to(device)
    actions = [
        lambda: x.scatter(0, index, x, reduce="add"),
        lambda: x.scatter(0, index, 2.0, reduce="add"),
        lambda: x.index_reduce(0, index, x, "prod"),
        lambda: x[index.to(torch.uint8)],
        lambda: torch.add(x, x, out=x.new_zeros(2)),
        lambda: x[:1].clone().expand(3).masked_fill_(index > 0, 2),
    ]
    before = torch.is_warn_always_enabled()
    torch.set_warn_always(True)
    try:
        return [_warnings_of(action) for action in actions]
    finally:
        torch.set_warn_always(before)


def case_pooling_to_nothing_has_no_gradient(device):
    def differentiate(pool, rank):
        images = seeded_randn(1, 1, 2, *[4] * rank).to(device).requires_grad_()
        torch.autograd.grad(pool(images, 0).sum(), images)[0].cpu()

    pools = [
        (getattr(F, f"adaptive_{kind}_pool{rank}d"), rank)
        for kind in ("avg", "max")
        for rank in (1, 2, 3)
    ]
    return [_raised(lambda pool=pool: differentiate(*pool)) for pool in pools]


def case_operators_that_read_memory_on_every_device(device):
    x = torch.arange(6.0).to(device).requires_grad_()
    reshaped = torch._reshape_from_tensor(x, torch.tensor([3, -1]).to(device))
    state = torch.zeros(2, 30, dtype=torch.int64, device=device)
    torch._sobol_engine_initialize_state_(state, 2)
    return (
        reshaped,
        torch.autograd.grad(reshaped.square().sum(), x),
        torch._sobol_engine_draw(state[:, 0] * 0, 3, state, 2, 0, torch.float32),
        torch.choose_qparams_optimized(x.detach(), 6, 10, 0.1, 8),
        torch._rowwise_prune(x.detach().view(3, 2), x[:3] > 0, torch.int32),
    )
