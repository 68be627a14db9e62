"""Scripts that catch an error and go on. Each case returns what eager must agree with."""

import contextlib

import torch
from torch import nn

from tests.support import seeded_randn


def _too_large(device):
    """A scalar that needs 256 TB on the way."""
    column = torch.ones(2**23).to(device)
    return (column[column > 0][:, None] * column).cumsum(0).sum()


def _train_with_scaler(device, clips=False, **options):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(10, 4), nn.BatchNorm1d(4), nn.Linear(4, 3)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, **options)
    scaler, skipped = torch.amp.GradScaler(device.type), []
    for step in range(5):
        words = torch.tensor([1, 2, 3, 10 if step == 1 else 4]).to(device)
        try:
            optimizer.zero_grad()
            scaler.scale(model(words).square().mean()).backward()
            if clips:
                scaler.unscale_(optimizer)
                nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            scaler.step(optimizer)
            scaler.update()
        except IndexError:
            skipped.append(step)
    return skipped, scaler.get_scale(), list(model.parameters())


def case_a_scaler_works_on_after_a_bad_batch(device):
    return _train_with_scaler(device)


def case_a_scaler_that_unscales_first_works_on_after_a_bad_batch(device):
    return _train_with_scaler(device, clips=True)


def case_a_scaler_with_a_fused_optimizer_works_on_after_a_bad_batch(device):
    return _train_with_scaler(device, fused=True)


def case_writes_before_running_out_of_memory_stand(device):
    added, replaced = torch.zeros(3).to(device), torch.zeros(3).to(device)
    added += 1
    replaced += 2
    with contextlib.suppress(RuntimeError):
        huge = _too_large(device)
        added += huge
        replaced.copy_(huge)
        (added + replaced).sum().item()
    return added, replaced


def _search_batch_size(device, too_large_at):
    weight = nn.Parameter(seeded_randn(0, 3).to(device))
    optimizer = torch.optim.Adam([weight], 0.1)
    for step in range(4):
        with contextlib.suppress(RuntimeError):
            optimizer.zero_grad()
            (weight.square().sum() * (_too_large(device) if step == too_large_at else 1)).backward()
            optimizer.step()
    return weight, optimizer.state_dict()["state"]


def case_a_first_step_that_runs_out_of_memory_is_not_counted(device):
    return _search_batch_size(device, too_large_at=0)


def case_a_later_step_that_runs_out_of_memory_is_not_counted(device):
    return _search_batch_size(device, too_large_at=2)
