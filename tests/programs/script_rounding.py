"""Separate operators round separately, and a write does not disturb what it was made from.

Each case takes a device, and returns results in which a merged rounding is far beyond any
tolerance.
"""

import torch
import torch.nn.functional as F

from tests.support import seeded_randn


def _bins(device, count, high):
    return torch.randint(high, (count,), generator=torch.Generator().manual_seed(1)).to(device)


def _bits(x):
    return x.view(torch.int32)


def case_running_counts_grow_past_two_to_the_24(device):
    totals = torch.full((2,), 2.0**24).to(device)
    for _ in range(4):
        labels, ones = torch.arange(20000).to(device) % 2, torch.ones(20000, device=device)
        totals += torch.zeros(2, device=device).index_add_(0, labels, ones)
    return totals - 2.0**24


def case_tally_added_to_a_large_total_is_kept(device):
    total = torch.full((4,), 2.0**25).to(device)
    bins, ones = _bins(device, 4000, 4), torch.ones(4000).to(device)
    tallies = (
        lambda: torch.zeros(4, device=device).index_add_(0, bins, ones),
        lambda: torch.zeros_like(total).scatter_add_(0, bins, ones),
        lambda: torch.zeros_like(total).index_put_((bins,), ones, accumulate=True),
        lambda: torch.bincount(bins, ones, 4),
        lambda: F.one_hot(bins, 4).float().t() @ ones,
    )
    return [(total + tally()) - 2.0**25 for tally in tallies]


def case_gradient_of_a_lookup_is_summed_before_it_joins_a_large_one(device):
    table = torch.zeros(4, 2).to(device).requires_grad_()
    table.grad = torch.full((4, 2), 2.0**25).to(device)
    F.embedding(_bins(device, 4000, 4), table).sum().backward()
    table[_bins(device, 400, 4)].sum().backward()
    return table.grad - 2.0**25


def case_adding_a_scatter_turns_negative_zero_positive(device):
    total = torch.tensor([-0.0, -0.0, -0.0, 1.0]).to(device)
    (rows,) = torch.where(torch.tensor([True, False, False, True]).to(device))
    return (total + torch.zeros_like(total).index_add(0, rows, total[rows])).signbit()


def case_softmax_of_scores_masked_and_then_scaled(device):
    hidden = torch.zeros(6, 40, dtype=torch.bool)
    hidden[:2], hidden[:, 30:] = True, True
    scores = seeded_randn(1, 6, 40).to(device).masked_fill(hidden.to(device), -1e20)
    functions = (torch.softmax, torch.log_softmax, torch.logsumexp)
    return [function(scores * 48**-0.5, 1) for function in functions]


def case_attention_with_huge_scores_picks_one_key(device):
    query, key, value = (seeded_randn(seed, 1, 2, 40, 12).to(device) for seed in range(3))
    return F.scaled_dot_product_attention(query * 1e9, key * 1e9, value)


def case_product_is_rounded_before_it_is_added(device):
    x, y, z = (seeded_randn(seed, 5, 37).to(device) for seed in range(3))
    return _bits(x * y + z), _bits(z - (x * 0.3).flip(0)), (x * y - y * x) * 1e12


def case_quotients_are_not_regrouped(device):
    large = torch.tensor([1e30, 3e25]).to(device)
    return large / large / large * large, large / (large / 1e30) / 1e30


def case_mean_of_equal_numbers_is_that_number(device):
    return [_bits(torch.ones(2, length).to(device).mean(1)) for length in (41, 47, 55, 61)]


def case_inverse_functions_do_not_cancel(device):
    x = torch.tensor([-200.0, 1.0, 200.0]).to(device)
    huge = torch.tensor([1e30, 2.0]).to(device)
    return x.exp().log(), x.exp() * (-x).exp(), x.exp() / x.exp(), (huge * huge).sqrt()


def case_masking_by_a_product_keeps_nan(device):
    x = torch.tensor([float("nan"), float("inf"), -1.0, 2.0]).to(device)
    return x * (x < 0), x * torch.zeros_like(x)


def case_sums_of_rows_cancel_before_they_are_summed(device):
    x = torch.tensor([[1.0, 2.0], [1e9, -1e9], [3.0, 4.0]]).to(device)
    return x.sum(1).sum()


def case_labels_of_one_sequence_are_shifted_right(device):
    labels = torch.arange(1, 9)[None].to(device).squeeze(0).clone()
    labels[1:] = labels[:-1].clone()
    labels[0] = 0
    return labels


def case_history_under_another_shape_is_shifted_at_each_step(device):
    flat, grid = torch.arange(24.0).to(device), torch.arange(24.0).view(1, 4, 6).to(device)
    sums = []
    for _ in range(4):
        flat.view(4, 6)[1:] = flat.view(4, 6)[:-1] + 1
        grid.view(24)[2:] += grid.view(24)[:-2].clone()
        sums.append((flat.sum() + grid.sum()).item())
    return flat, grid, sums


def case_scatter_of_a_tensors_own_elements_reads_the_old_ones(device):
    results = []
    for shape in ((1, 8), (2, 4), (8,)):
        x, y = (torch.arange(8.0).view(shape).to(device).view(8).clone() for _ in range(2))
        later = torch.arange(1, 8).to(device)
        x[later] = x[:-1].clone()
        results += [x, y.index_add_(0, later, y[:-1].clone())]
    return results


def case_rows_that_go_to_an_expert_repeat_only_if_its_choices_do(device):
    """Choices from `topk` are distinct within a row, and those that are halved are not."""
    choices = seeded_randn(1, 64, 4).to(device).topk(3).indices
    totals = []
    for experts in (choices, choices // 2):
        rows, _ = torch.where(experts == 0)
        ones = torch.ones(64, device=device)[rows]
        total = torch.full((64,), 2.0**24).to(device)
        totals.append(total + torch.zeros(64, device=device).index_add(0, rows, ones) - 2.0**24)
    return totals
