"""Behaviour every device shares with eager PyTorch on the CPU.

Each case takes a device and returns results whose values, shapes and dtypes
do not depend on that device.
"""

import io

import torch
from torch import nn

from tests.support import seeded_randn


def _filled(module, seed):
    with torch.no_grad():
        for i, parameter in enumerate(module.parameters()):
            parameter.copy_(seeded_randn(100 * seed + i, *parameter.shape))
    return module


def case_view_still_aliases_after_being_read(device):
    """A view and its base keep sharing memory, in both directions, after both were read back."""
    base = torch.arange(8.0).to(device) + 1
    grid = base.view(4, 2)
    before = (grid.cpu().clone(), base.cpu().clone())
    grid[2][1] = -5.0
    middle = base.cpu().clone()
    base[0] = 70.0
    return (*before, middle, base, grid)


def case_out_argument_that_is_a_view_fills_its_base(device):
    """An operation whose out= is a reshaped view writes into the tensor behind that view."""
    table = seeded_randn(1, 4, 2, 3).to(device)
    rows = torch.tensor([3, 3, 0]).to(device)
    flat = torch.full((18,), -1.0).to(device)
    result = torch.index_select(table, 0, rows, out=flat.view(3, 2, 3))
    return flat, result


def case_host_copy_into_stepped_view_converts_and_lands(device):
    """Copying host floats into a stepped view of an integer tensor updates that tensor."""
    counts = torch.full((9,), 100, dtype=torch.int64).to(device)
    host = torch.arange(12.0) * 1.75
    counts[1::3].copy_(host[::4])
    return counts


def case_same_operations_wired_differently(device):
    """Two computations that differ only in which input feeds which operation get their own
    results."""
    results = []
    for swap in (False, True):
        p, q, r = (seeded_randn(seed, 5, 5).to(device) for seed in (4, 5, 6))
        mixed = (p - r) * q if swap else (p - q) * r
        results.append(torch.stack([p.t(), q.t(), r.t(), mixed]).cpu())
    return results


def case_saving_a_mutated_input_keeps_earlier_results(device):
    """Saving a tensor after an in-place change does not disturb a result computed from its old
    value."""
    weight = torch.tensor([1.5, -2.0, 4.0]).to(device)
    scale = torch.tensor([2.0, 3.0, 5.0]).to(device)
    earlier = weight * scale
    weight.sub_(10)
    stream = io.BytesIO()
    torch.save(weight, stream)
    stream.seek(0)
    return earlier, weight, torch.load(stream, map_location="cpu")


def case_indexed_write_then_update_from_own_mirror(device):
    """An in-place update that reads the tensor reversed sees only values from before that
    update."""
    grid = seeded_randn(7, 6, 19).to(device)
    grid[torch.arange(6).to(device)] = grid + 0.5
    grid.sub_(grid.flip(0))
    return grid


def case_expand_by_number_of_nonzeros(device):
    """A tensor expanded by a data-dependent count repeats its values exactly that many times."""
    flags = torch.zeros(4, 3).to(device)
    flags[0][2] = 1
    flags[2][0] = 1
    flags[2][1] = 1
    count = flags.nonzero().shape[0]
    tiled = seeded_randn(10, 2, 3).to(device).expand(count, 2, 3)
    return tiled, tiled.sum(0), int(count)


def case_batch_norm_over_masked_rows(device):
    """Batch norm on mask-selected rows uses only those rows for outputs, running statistics and
    gradients."""
    norm = _filled(nn.BatchNorm1d(3), 13).to(device)
    tokens = seeded_randn(14, 11, 3).to(device).requires_grad_()
    real = (torch.arange(11) % 3 != 1).to(device)
    result = tokens.clone()
    result[real] = norm(tokens[real])
    (result * seeded_randn(15, 11, 3).to(device)).sum().backward()
    return result.detach(), norm.running_mean, norm.running_var, tokens.grad, norm.weight.grad


def case_concatenating_data_dependent_groups(device):
    """Groups sliced at data-dependent bounds, one of them empty, concatenate and differentiate
    correctly."""
    items = seeded_randn(16, 9, 4).to(device).requires_grad_()
    mixers = seeded_randn(17, 4, 4, 2).to(device).requires_grad_()
    group = torch.tensor([3, 0, 3, 1, 0, 3, 3, 0, 3]).to(device)
    ordered = items[group.argsort(stable=True)]
    ends = torch.bincount(group, minlength=4).cumsum(0)
    pieces, start = [], 0
    for g in range(4):
        stop = ends[g].item()
        pieces.append(ordered[start:stop] @ mixers[g])
        start = stop
    joined = torch.cat(pieces)
    joined.tanh().sum().backward()
    return joined.detach(), items.grad, mixers.grad


def case_unique_inverse_of_floats_drives_a_scatter(device):
    """The inverse and counts from unique on floats are int64 and usable as scatter indices."""
    keys = torch.tensor([2.5, -1.0, 2.5, 7.0, -1.0, 2.5]).to(device)
    amounts = seeded_randn(18, 6).to(device).requires_grad_()
    distinct, inverse, counts = torch.unique(keys, return_inverse=True, return_counts=True)
    means = torch.zeros_like(distinct).scatter_add(0, inverse, amounts) / counts
    (means * distinct).sum().backward()
    return distinct, inverse, counts, means.detach(), amounts.grad


def case_repeat_interleave_of_a_column_with_stated_size(device):
    """repeat_interleave without dim flattens a column and honours uneven counts, with or
    without output_size."""
    column = seeded_randn(19, 5, 1).to(device).requires_grad_()
    times = torch.tensor([2, 0, 5, 1, 3]).to(device)
    stated = torch.repeat_interleave(column, times, output_size=11)
    inferred = torch.repeat_interleave(column, times)
    (stated * inferred * torch.arange(11.0).to(device)).sum().backward()
    return stated.detach(), inferred.detach(), column.grad


def case_bfloat16_scaled_in_place_by_python_float(device):
    """Scaling a bfloat16 activation in place by a Python float keeps values and gradients in
    bfloat16."""
    weight = (torch.arange(12).view(3, 4) % 5 - 2).to(device, torch.bfloat16).requires_grad_()
    inputs = (torch.arange(8).view(2, 4) - 3).to(device, torch.bfloat16).requires_grad_()
    hidden = nn.functional.linear(inputs, weight)
    hidden *= 0.125
    hidden.sum().backward()
    return hidden.detach(), inputs.grad, weight.grad


def case_module_cast_after_moving(device):
    """A module cast after it was moved produces outputs and gradients in the new dtype."""
    table = _filled(nn.Embedding(6, 4), 27).to(device)
    table.to(torch.bfloat16)
    looked_up = table(torch.tensor([[5, 0], [2, 5]]).to(device))
    looked_up.sum().backward()
    return looked_up.detach(), table.weight.detach(), table.weight.grad


def case_uint8_wraps_before_widening(device):
    """uint8 arithmetic wraps around before a following cast to a wider type."""
    pixels = (torch.arange(37) * 7).to(torch.uint8).to(device)
    single = torch.tensor(201, dtype=torch.uint8).to(device)
    return (
        (pixels + pixels).to(torch.int32),
        (single + single).to(torch.int16),
        (pixels * 3).float(),
    )


def case_manual_seed_controls_device_draws(device):
    """torch.manual_seed makes draws repeat, while later draws and other seeds differ."""

    def draw():
        return torch.ones(48).to(device).uniform_(-1, 1)

    torch.manual_seed(31)
    first, following = draw(), draw()
    torch.manual_seed(31)
    repeated = draw()
    torch.manual_seed(32)
    other = draw()
    other, repeated, following, first = (t.cpu() for t in (other, repeated, following, first))
    return (
        torch.equal(first, repeated),
        not torch.equal(first, following),
        not torch.equal(first, other),
    )


def case_tied_weights_stay_tied_after_moving(device):
    """Weights tied before a module is moved remain one parameter and collect both gradients."""
    model = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5, bias=False))
    model[1].weight = model[0].weight
    model = _filled(model, 34).to(device)
    model(torch.tensor([4, 1, 1]).to(device)).sin().sum().backward()
    return (
        len(list(model.named_parameters())),
        model[0].weight is model[1].weight,
        model[0].weight.grad,
        model[1].weight.grad,
    )


def case_empty_index_after_a_full_slice(device):
    """An empty two-dimensional index after a full slice puts its dimensions in place of the
    indexed one."""
    block = seeded_randn(37, 3, 4, 2).to(device)
    nothing = torch.zeros(0, 5, dtype=torch.int64).to(device)
    picked = block[:, nothing]
    return picked, picked.sum(1), block[:, :, nothing]


def case_maximum_of_no_elements_raises(device):
    """max raises for a tensor without elements, whether it was made empty or filtered to empty."""
    hollow = torch.zeros(3, 0, 2).to(device)
    values = torch.arange(5.0).to(device)
    raised = []
    for make in (lambda: hollow, lambda: values[values > 9]):
        try:
            make().max().cpu()
            raised.append(False)
        except (RuntimeError, IndexError):
            raised.append(True)
    return (*raised, values.max())
