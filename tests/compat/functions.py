"""A script that checks `core.functions` and managed checkpoints in two processes."""

import sys

import torch
import torch.distributed as dist

import torch_xla
import torch_xla.core.functions as xf
import torch_xla.core.xla_model as xm
from tests.compare import assert_same
from tests.support import seeded_randn
from torch_xla.experimental.distributed_checkpoint import CheckpointManager


def check_shared_losses(rank):
    """Each process computes the same loss, and gets the gradient of its own part."""
    whole = seeded_randn(0, 2, 3).requires_grad_()
    cases = [
        (lambda x: xf.all_reduce("sum", x, 0.5), whole.sum(0) / 2),
        (lambda x: xf.all_reduce("mul", x, 0.5), whole.prod(0) / 2),
        (lambda x: xf.all_reduce("max", x, 0.5), whole.amax(0) / 2),
        (xf.all_gather, whole.flatten()),
    ]
    for collective, expected in cases:
        own = whole[rank].detach().to("xla").requires_grad_()
        result = collective(own)
        result.sin().sum().backward()
        (gradient,) = torch.autograd.grad(expected.sin().sum(), whole)
        assert_same([result, own.grad], [expected, gradient[rank]])

    weight, x = seeded_randn(1, 3, 4), seeded_randn(2 + rank, 4, 6)
    columns = weight.chunk(2, 1)[rank]
    assert_same(xf.distributed_mm(columns.to("xla"), x.to("xla"), split=2), weight @ x)


def check_batch_norm(rank):
    whole = seeded_randn(0, 8, 3, 5).requires_grad_()
    own = whole.chunk(2)[rank].detach().to("xla").requires_grad_()
    layer = xf.SyncBatchNorm(3, momentum=1).to("xla")
    result, expected = layer(own), torch.nn.BatchNorm1d(3)(whole)
    result.sin().sum().backward()
    expected.sin().sum().backward()
    assert_same([result, own.grad], [expected.chunk(2)[rank], whole.grad.chunk(2)[rank]])
    assert_same(layer.eval()(own), result)


def check_checkpoints(folder):
    manager, state = CheckpointManager(folder, 1, max_to_keep=2), {"x": torch.ones(2).to("xla")}
    for step in (0, 1, 2, 2):
        manager.save_async(step, state)
        dist.all_reduce(state["x"])
    manager.restore(1, state)
    assert state["x"].tolist() == [2, 2] and CheckpointManager(folder, 1).all_steps() == [1, 2]
    manager.restore(2, state)
    assert state["x"].tolist() == [8, 8]


def main(rank, folder):
    dist.init_process_group("xla", init_method="xla://")
    check_shared_losses(rank)
    check_batch_norm(rank)
    check_checkpoints(folder)
    xm.master_print("functions agree")
    dist.destroy_process_group()


if __name__ == "__main__":
    torch_xla.launch(main, sys.argv[1:])
