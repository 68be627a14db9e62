"""A script that starts two processes. It prints one line if all is well."""

import torch
import torch.distributed as dist

import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.distributed.xla_backend
import torch_xla.runtime as xr
from tests.compare import assert_same
from tests.support import seeded_randn


def check_collectives(rank):
    x = torch.tensor([1.0, 2.0]).to("xla") * (rank + 1)
    assert xm.all_reduce(xm.REDUCE_SUM, x, scale=0.5).tolist() == [1.5, 3]
    assert xm.all_reduce(xm.REDUCE_SUM, x, groups=[[0], [1]]).tolist() == x.tolist()
    assert xm.all_gather(x[None], dim=1).tolist() == [[1, 2, 2, 4]]
    assert xm.reduce_scatter(xm.REDUCE_MUL, x, 1.0, 0, 2).tolist() == [[2], [8]][rank]
    several = [x.clone(), x.long()[None]]
    xm.all_reduce(xm.REDUCE_MAX, several)
    assert [part.tolist() for part in several] == [[2, 4], [[2, 4]]]
    xm.collective_broadcast([x], root_ordinal=1)
    assert x.tolist() == [2, 4]
    xm.all_reduce(xm.REDUCE_SUM, x.requires_grad_()).sum().backward()
    assert x.grad.tolist() == [2, 2]
    assert xm.rendezvous("tag", b"ab" * rank) == [b"", b"ab"]
    assert xm.mesh_reduce("tag", torch.arange(rank + 1).to("xla"), torch.cat).tolist() == [0, 0, 1]


def trained(device, ranks, step):
    torch.manual_seed(0)
    model = torch.nn.Linear(3, 2).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for turn in range(3):
        optimizer.zero_grad()
        batch = torch.cat([seeded_randn(2 * turn + rank, 4, 3) for rank in ranks])
        model(batch.to(device)).square().mean().backward()
        step(optimizer)
    return list(model.parameters())


def main(rank):
    assert (xr.global_ordinal(), xr.world_size()) == (rank, 2)
    check_collectives(rank)
    expected = trained("cpu", [0, 1], torch.optim.SGD.step)
    assert_same(trained(xm.xla_device(), [rank], xm.optimizer_step), expected)

    dist.init_process_group("xla", init_method="xla://")
    count = torch.ones((), dtype=torch.int64).to("xla")
    dist.all_reduce(count)
    xm.master_print(count.item(), "processes agree")
    dist.destroy_process_group()


if __name__ == "__main__":
    torch_xla.launch(main)
