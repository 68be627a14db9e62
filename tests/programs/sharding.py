"""Sharded training, on a group of one rank. tests/distributed has two."""

import contextlib
import os
import tempfile
from unittest import mock

import torch
import torch.distributed as dist
from torch import nn

from tests.support import seeded_randn


@contextlib.contextmanager
def group_of_one():
    loopback = mock.patch.dict(os.environ, GLOO_SOCKET_IFNAME="lo")
    with tempfile.TemporaryDirectory() as folder, loopback:
        dist.init_process_group("gloo", f"file://{folder}/store", rank=0, world_size=1)
        try:
            yield
        finally:
            dist.destroy_process_group()


def case_fully_shard_trains(device):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 16), nn.LayerNorm(16), nn.GELU(), nn.Linear(16, 4))
    with group_of_one():
        fully_shard(model.to(device), mesh=init_device_mesh(device.type, (1,)))
        optimizer, losses = torch.optim.SGD(model.parameters(), 0.1), []
        for step in range(3):
            optimizer.zero_grad()
            loss = model(seeded_randn(step, 12 + step, 8).to(device)).square().mean()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return losses


def case_sync_batch_norm_has_its_statistics(device):
    """With two ranks, `nn.SyncBatchNorm` starts with this operator. The CPU has no kernel."""
    x = seeded_randn(0, 6, 4).to(device)
    if device.type == "cpu":
        return x.mean(0), (x.var(0, unbiased=False) + 1e-5).rsqrt()
    return torch.batch_norm_stats(x, 1e-5)
