"""One of two ranks on Gloo: `python -m tests.distributed.rank RANK STORE_FILE`.

It prints the name of each check that holds. At the end, both exit with work in flight.
"""

import atexit
import os
import sys
import time
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as distributed_checkpoint
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import torch_bellows
from tests.compare import assert_same
from tests.support import cases_of, seeded_randn


def case_all_reduce_changes_only_its_tensor(rank, device):
    grid = seeded_randn(rank, 3, 4).to(device) * 2
    earlier, twin = grid + 1, grid.clone()
    dist.all_reduce(grid[1], dist.ReduceOp.MAX)
    result = dist.all_reduce(grid, async_op=True).get_future().wait()[0]
    return grid, earlier, twin, result, result.device == grid.device


def case_broadcast_and_reduce(rank, device):
    sent, summed = (torch.arange(4).to(device) + 10 * rank for _ in range(2))
    dist.broadcast(sent, src=1)
    dist.reduce(summed, dst=0)
    dist.barrier()
    return sent, summed if rank == 0 else None


def case_gathering(rank, device):
    own = seeded_randn(rank, 4).to(device).exp()
    parts, rooted = ([torch.empty_like(own) for _ in range(2)] for _ in range(2))
    joined, objects = own.new_empty(8), [None, None]
    dist.all_gather(parts, own)
    dist.all_gather_into_tensor(joined, own)
    dist.gather(own, rooted if rank == 0 else None)
    dist.all_gather_object(objects, own[: rank + 1])
    return parts, joined, rooted if rank == 0 else None, objects


def case_scattering(rank, device):
    own = seeded_randn(rank, 4).to(device).exp()
    part, reduced, exchanged = own.new_empty(2), own.new_empty(2), torch.empty_like(own)
    dist.scatter(part, list(own.chunk(2)) if rank == 1 else None, src=1)
    dist.reduce_scatter_tensor(reduced, own)
    dist.all_to_all_single(exchanged, own)
    return part, reduced, exchanged, own


def case_counts_that_differ(rank, device):
    values = torch.arange(10.0).to(device) + 100 * rank
    kept = values[values % 100 < 3 + 4 * rank]
    received = values.new_empty([4, 6][rank])
    dist.all_to_all_single(received, kept, [[1, 3], [2, 4]][rank], [[1, 2], [3, 4]][rank])
    same_count = values[values % 100 > 6]
    dist.all_reduce(same_count)
    return received, same_count


def case_sparse_tensors_are_summed(rank, device):
    table = torch.zeros(5, 2)
    table[[rank, 3]] = seeded_randn(rank, 2, 2)
    sparse = table.to_sparse(1).to(device)
    dist.all_reduce(sparse)
    torch.manual_seed(0)
    model = DistributedDataParallel(nn.Embedding(6, 3, sparse=True).to(device))
    model(torch.tensor([rank, 4, 4][: 2 + rank]).to(device)).square().sum().backward()
    return sparse.to_dense(), model.module.weight.grad.to_dense()


def case_both_ranks_start_with_receives(rank, device):
    own, inbox = seeded_randn(rank, 2, 3).to(device) + 1, torch.zeros(3, 3).to(device)
    transfers = [dist.irecv(inbox[row], 1 - rank, tag=row) for row in range(2)]
    transfers += [dist.isend(own[row], 1 - rank, tag=row) for row in range(2)]
    inbox[2] = 7
    torch_bellows.sync()
    for transfer in transfers:
        transfer.wait()
    source = dist.send(own, 1) if rank == 0 else dist.recv(own)
    return inbox, own, source


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(6, 16), nn.GELU(), nn.Linear(16, 3))
        self.spare = nn.Linear(2, 2)
        self.register_buffer("scale", torch.tensor(0.1))

    def forward(self, x, mask):
        return self.net(x[mask]).square().sum() * self.scale


def train(rank, device, **options):
    # The weights differ at first, so the wrapper must broadcast them.
    torch.manual_seed(rank)
    model = Masked()
    model.spare.requires_grad_(options.get("find_unused_parameters", False))
    model = DistributedDataParallel(model.to(device), **options)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    for step, counts in enumerate([(3, 9), (12, 2), (5, 6), (7, 4), (0, 8), (11, 1)]):
        if step == 4:
            torch_bellows.reset_counters()
        batch = seeded_randn(2 * step + rank, 12, 6), torch.arange(12) < counts[rank]
        optimizer.zero_grad()
        model(*(tensor.to(device) for tensor in batch)).backward()
        optimizer.step()
    counters = torch_bellows.counters()
    assert counters["compiles"] == counters["forced_sizes"] == counters["fallbacks"] == 0, counters
    return list(model.parameters())


def case_data_parallel(rank, device):
    return train(rank, device)


def case_data_parallel_with_options(rank, device):
    return train(rank, device, gradient_as_bucket_view=True, find_unused_parameters=True)


def case_fully_sharded_model_trains_saves_and_resumes(rank, device):
    def start():
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(6, 15), nn.GELU(), nn.Linear(15, 3)).to(device)
        for module in (model[0], model):
            fully_shard(module, mesh=mesh)
        return model, torch.optim.SGD(model.parameters(), 0.1)

    def step(model, optimizer, seed):
        optimizer.zero_grad()
        loss = model(seeded_randn(2 * seed + rank, 5, 6).to(device)).square().mean()
        loss.backward()
        optimizer.step()
        return loss.item()

    mesh = init_device_mesh(device, (2,))
    job, resumed, folder = start(), start(), Path(sys.argv[2]).with_name(f"sharded on {device}")
    losses = [step(*job, seed) for seed in range(2)]
    distributed_checkpoint.save(job[0].state_dict(), checkpoint_id=folder)
    distributed_checkpoint.load(resumed[0].state_dict(), checkpoint_id=folder)
    losses.append(step(*resumed, 2))
    assert_same(losses[-1], step(*job, 2))
    return losses, [weight.full_tensor() for weight in resumed[0].parameters()]


def case_accelerate_joins_the_processes(rank, device):
    AcceleratorState._reset_state(reset_partial_state=True)
    as_torchrun = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}
    with mock.patch.dict(os.environ, as_torchrun, RANK=str(rank), LOCAL_RANK=str(rank)):
        accelerator = Accelerator(cpu=device == "cpu")
    assert (accelerator.device.type, accelerator.num_processes) == (device, 2)
    torch.manual_seed(rank)
    model, batches = nn.Linear(6, 3), torch.utils.data.DataLoader(seeded_randn(0, 14, 6), 4)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    model, optimizer, batches = accelerator.prepare(model, optimizer, batches)
    outputs = []
    for batch in batches:
        output = model(batch)
        accelerator.backward(output.square().mean())
        optimizer.step()
        outputs.append(accelerator.gather_for_metrics(output.detach()))
    return outputs, list(model.parameters())


def check_no_copy(rank):
    large = torch.arange(1 << 20, device="bellows").float() + rank
    torch_bellows.sync()
    torch.accelerator.reset_peak_memory_stats()
    before = torch.accelerator.memory_allocated()
    dist.all_reduce(large)
    assert before >= large.nbytes and torch.accelerator.max_memory_allocated() == before
    assert large[5].item() == 11


def check_socket_threads_do_not_preempt(rank):
    dist.all_reduce(torch.ones(1).to("bellows"), group=dist.new_group())
    tasks = Path("/proc/self/task").iterdir()
    threads = [task for task in tasks if (task / "comm").read_text() == "gloo_tcp_loop\n"]
    assert len(threads) >= 2, "Gloo has renamed them: see torch/distributed/socket_threads.cpp"
    assert {os.sched_getscheduler(int(thread.name)) for thread in threads} == {os.SCHED_BATCH}


CHECKS = [check_no_copy]
# In PyTorch 2.11 those threads have no name to be found by. Only speed depends on it.
if torch.__version__ >= "2.14":
    CHECKS.append(check_socket_threads_do_not_preempt)


def leave_work_in_flight(rank):
    """Rank 1 takes its part only when rank 0's interpreter is about to end."""
    signal = Path(sys.argv[2]).with_name("exiting")
    atexit.register(signal.touch)
    deadline = time.monotonic() + 120
    while rank == 1 and not signal.exists() and time.monotonic() < deadline:
        time.sleep(0.01)
    summed, share = torch.ones(4).to("bellows"), torch.empty(2, device="bellows")
    future = dist.all_reduce(summed, async_op=True).get_future()
    future.then(lambda done: done.value()[0].sum().item())
    dist.reduce_scatter_tensor(share, torch.ones(4).to("bellows"), async_op=True)


def main(rank, store):
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    for name, case in cases_of(sys.modules[__name__]).items():
        assert_same(case(rank, "bellows"), case(rank, "cpu"))
        print(name, flush=True)
    for check in CHECKS:
        check(rank)
        print(check.__name__, flush=True)
    leave_work_in_flight(rank)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
