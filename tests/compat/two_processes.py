"""A script that starts two processes. It prints one line if all is well."""

import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.debug.metrics as met
import torch_xla.distributed.xla_multiprocessing as xmp
import torch_xla.runtime as xr
from tests.compare import assert_same
from tests.support import seeded_randn

SERIAL = xmp.MpSerialExecutor()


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


def check_exchanges(rank):
    """Each against the same function of both processes' tensors, with its gradient."""
    cases = [
        (lambda x: xm.all_gather(x, -1), lambda a, b: [torch.cat([a, b], -1)] * 2),
        (lambda x: xm.all_gather(x, groups=[[1, 0]]), lambda a, b: [torch.cat([b, a])] * 2),
        (lambda x: xm.reduce_scatter("sum", x, 0.5, 1, 2), lambda a, b: ((a + b) / 2).chunk(2, 1)),
        (
            lambda x: xm.all_to_all(x, 1, 0, 2),
            lambda a, b: torch.cat([a, b]).chunk(2, 1),
        ),
        (
            lambda x: xm.all_to_all(x, 1, 0, 2, groups=[[1, 0]]),
            lambda a, b: torch.cat([b, a]).chunk(2, 1)[::-1],
        ),
        (lambda x: xm.all_to_all(x, 1, 0, 1, groups=[[0], [1]]), lambda a, b: [a, b]),
        (lambda x: xm.collective_permute(x, [[0, 1], [1, 0]]), lambda a, b: [b, a]),
        (lambda x: xm.collective_permute(x, [[0, 1]]), lambda a, b: [0 * b, a]),
        (lambda x: xm.collective_permute(x, [[1, 1]]), lambda a, b: [0 * a, b]),
    ]
    for collective, whole in cases:
        both = [seeded_randn(seed, 3, 4).requires_grad_() for seed in range(2)]
        expected = whole(*both)
        weights = [seeded_randn(2 + seed, *x.shape) for seed, x in enumerate(expected)]
        torch.autograd.backward(expected, weights)
        own = both[rank].detach().to("xla").requires_grad_()
        result = collective(own)
        result.backward(weights[rank].to("xla"))
        assert_same([result, own.grad], [expected[rank], both[rank].grad])
    for dtype in (torch.bool, torch.int64, torch.bfloat16):
        own = torch.tensor(rank).to("xla", dtype)
        assert xm.collective_permute(own, [[0, 1], [1, 0]]).item() == 1 - rank
    assert met.executed_fallback_ops() == []


def check_helpers(rank):
    x = torch.tensor([1.0, 2.0]).to("xla") * (rank + 1)
    outputs = [torch.empty(4, device="xla")]
    assert xm.all_gather_bucketized([x], output=outputs) is outputs
    assert outputs[0].tolist() == [1, 2, 2, 4]
    assert xm.reduce_scatter_bucketized("sum", [x], 1, 0, 2)[0].item() == 3 * (rank + 1)
    assert xm.do_on_ordinals(lambda y: y.is_cpu, [x], ordinals=[1]) == [None, True][rank]
    xm.all_reduce_bucketized_gradients([x], 2, None, True)
    xm.collective_broadcast([x], groups=[[0], [1]])
    assert x.tolist() == [[6, 12], [0, 0]][rank]


def check_turns_are_taken(log):
    def write():
        for mark in "()":
            with log.open("a") as file:
                file.write(mark)
            time.sleep(0.05)

    xm.xla_rendezvous()
    SERIAL.run(write)
    xm.xla_rendezvous()
    assert log.read_text() == "()()"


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


def main(rank, folder):
    assert (xr.global_ordinal(), xr.world_size()) == (rank, 2)
    check_collectives(rank)
    check_exchanges(rank)
    check_helpers(rank)
    check_turns_are_taken(folder / "turns")
    expected = trained("cpu", [0, 1], torch.optim.SGD.step)
    assert_same(trained(xm.xla_device(), [rank], xm.optimizer_step), expected)

    for _ in range(2):
        dist.init_process_group("xla", init_method="xla://")
        count = torch.ones((), dtype=torch.int64).to("xla")
        dist.all_reduce(count)
        assert count.item() == 2
        dist.destroy_process_group()
    xm.master_print(count.item(), "processes agree")


if __name__ == "__main__":
    torch_xla.launch(main, [Path(sys.argv[1])])
