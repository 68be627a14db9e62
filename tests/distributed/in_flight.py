"""One of two ranks with collectives in flight: `python -m tests.distributed.in_flight RANK STORE`.

Rank 1 often holds back until rank 0 says that it has got somewhere, so a call that waited would
never end. It prints the name of each check that holds. At the end, rank 1 dies.
"""

import contextlib
import itertools
import os
import random
import sys
import threading
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook
from torch.nn.parallel import DistributedDataParallel

import torch_bellows
from tests.compare import assert_same
from tests.support import cases_of, seeded_randn

_signals = itertools.count()


def new_signal(rank):
    """Returns the function that lets rank 1 go on. On rank 1, waits until it has been called."""
    store, key = dist.distributed_c10d._get_default_store(), f"signal {next(_signals)}"
    if rank == 1:
        store.wait([key])
    return lambda: store.set(key, "")


@contextlib.contextmanager
def ahead(rank):
    """Rank 1 enters only after rank 0 has left."""
    release = new_signal(rank)
    yield
    release()


def in_flight(device, *works):
    """Only the CPU needs a wait before a result is used."""
    for work in works if device == "cpu" else ():
        work.wait()


def own(rank, device, *shape):
    return seeded_randn(rank, *shape).to(device) * 2


def case_each_collective_returns_at_once(rank, device):
    def blank(count):
        return torch.zeros(count, device=device)

    x, summed, sent, reduced = (own(rank, device, 4) for _ in range(4))
    joined, part, share, swapped = blank(8), blank(2), blank(2), blank(4)
    gathered, rooted = [blank(4), blank(4)], [blank(4), blank(4)]
    with ahead(rank):
        works = [
            dist.all_reduce(summed, async_op=True),
            dist.broadcast(sent, 1, async_op=True),
            dist.reduce(reduced, 0, async_op=True),
            dist.all_gather(gathered, x, async_op=True),
            dist.all_gather_into_tensor(joined, x, async_op=True),
            dist.gather(x, None if rank else rooted, async_op=True),
            dist.scatter(part, list(x.chunk(2)) if rank else None, 1, async_op=True),
            dist.reduce_scatter_tensor(share, x, async_op=True),
            dist.all_to_all_single(swapped, x, async_op=True),
            dist.barrier(async_op=True),
        ]
        assert rank == 1 or not any(work.is_completed() for work in works)
    assert all(work.wait() for work in works)
    assert device == "cpu" or all(work.is_completed() for work in works)
    assert works[0].result()[0].device == summed.device
    return summed, sent, gathered, joined, part, share, swapped, rank or (reduced, rooted)


def case_only_what_needs_the_result_waits(rank, device):
    x, other = own(rank, device, 5), own(rank, device, 3)
    torch_bellows.sync()
    earlier = x + 1
    with ahead(rank):
        work = dist.all_reduce(x, async_op=True)
        later = x * 3 if device != "cpu" else None
        # This read leaves the old `x` pinned, and so takes other pending work along.
        unrelated = other.exp().sum().item()
    in_flight(device, work)
    return earlier, unrelated, x * 3 if later is None else later, x


def case_inputs_are_overwritten_and_freed(rank, device):
    kept, freed, dropped = (own(rank, device, 1 << 16) for _ in range(3))
    outputs = [torch.empty(1 << 17, device=device) for _ in range(2)]
    with ahead(rank):
        works = [
            dist.all_gather_into_tensor(output, x.clone() if device == "cpu" else x, async_op=True)
            for output, x in zip(outputs, (kept, freed), strict=True)
        ]
        dist.all_reduce(dropped, async_op=True)
        kept.mul_(5)
        freed.untyped_storage().resize_(0)
        del dropped
        reused = [torch.ones(1 << 16, device=device).cumsum(0) for _ in range(3)]
        torch_bellows.sync(wait=True)
    in_flight(device, *works)
    dist.barrier()
    return outputs, kept, reused


def case_an_output_is_overwritten(rank, device):
    whole, partly = own(rank, device, 6), own(rank, device, 6)
    with ahead(rank):
        works = [dist.all_reduce(x, async_op=True) for x in (whole, partly)]
        if device != "cpu":
            assert whole.fill_(1).sum().item() == 6
    in_flight(device, *works)
    partly[1] = 7
    return whole.fill_(1) if device == "cpu" else whole, partly


def case_views_of_one_storage(rank, device):
    flat = own(rank, device, 6, 4)
    twin = flat.clone()
    with ahead(rank):
        works = [dist.all_reduce(flat[row], async_op=True) for row in (0, 1, 2)]
        works.append(dist.all_gather_into_tensor(flat[4:].view(-1), flat[3], async_op=True))
    in_flight(device, *works)
    between = flat[0] + flat[5]
    in_flight(device, dist.all_reduce(flat[5], async_op=True))
    in_flight(device, dist.all_reduce(flat[4:], async_op=True))
    return between, flat, twin


def case_random_calls_on_overlapping_views(rank, device):
    choose = random.Random(0).choice
    grids = [(torch.arange(32).view(4, 8) * (rank + i)).to(device) for i in range(2)]
    seen, calls = (
        [],
        [
            lambda x: dist.all_reduce(x, async_op=True),
            lambda x: dist.broadcast(x, choose([0, 1]), async_op=True),
            lambda x: dist.all_gather_into_tensor(
                choose(grids)[2:].view(-1), grids[0][0], async_op=True
            ),
            lambda x: seen.append(x.add_(rank + 1).remainder_(1009).clone()),
            lambda x: seen.append(x.sum().item()),
        ],
    )
    for _ in range(40):
        grid = choose(grids)
        if work := choose(calls)(choose([grid, grid[0], grid[1], grid[2:], grid[1:3]])):
            in_flight(device, work)
    return seen, grids


def case_counts_that_differ(rank, device):
    values = torch.arange(10.0).to(device) + 100 * rank
    kept, same_count = values[values % 100 < 3 + 4 * rank], values[values % 100 > 6]
    received = values.new_empty([4, 6][rank])
    splits = [[1, 3], [2, 4]][rank], [[1, 2], [3, 4]][rank]
    with ahead(rank):
        works = [
            dist.all_to_all_single(received, kept, *splits, async_op=True),
            dist.all_reduce(same_count, async_op=True),
        ]
    in_flight(device, *works)
    large = received[received > 100]
    return large.size(0) + 0, large, same_count.mean()


def case_futures_run_callbacks_that_read(rank, device):
    flat = own(rank, device, 6, 4)
    with ahead(rank):
        futures = [dist.all_reduce(row, async_op=True).get_future() for row in flat]
        sums = [future.then(lambda done: done.value()[0].sum().item()) for future in futures]
        assert rank == 1 or not any(future.done() for future in futures)
    return [total.wait() for total in sums], futures[2].wait()


def case_a_wait_can_time_out(rank, device):
    x = own(rank, device, 3)
    with ahead(rank):
        work = dist.all_reduce(x, async_op=True)
        if rank == 0:
            with pytest.raises(RuntimeError, match="timed out"):
                work.wait(timedelta(milliseconds=1))
    work.wait()
    return x


def case_other_threads_compute_during_a_wait(rank, device):
    def compute_and_release():
        reading.wait()
        results.extend(own(seed, device, 4).sum().item() for seed in range(20))
        release()

    x, results, reading = own(rank, device, 3), [], threading.Event()
    release = new_signal(rank)
    work = dist.all_reduce(x, async_op=True)
    thread = threading.Thread(target=compute_and_release)
    thread.start()
    reading.set()
    in_flight(device, work)
    total = x.sum().item()
    thread.join()
    return total, results


def case_functional_collectives(rank, device):
    x, group = own(rank, device, 4, 2), dist.group.WORLD
    with ahead(rank):
        results = [
            functional.all_reduce(x, "sum", group),
            functional.all_gather_tensor(x, 0, group),
            functional.reduce_scatter_tensor(x, "sum", 0, group),
            functional.all_to_all_single(x, None, None, group),
            functional.broadcast(x, 1, group),
            *functional.all_reduce_coalesced([x, x[0]], "max", group),
        ]
    results = [result + 1 for result in results]
    assert torch._C._distributed_c10d._get_work_registry_size() == 0
    return results


def case_a_captured_function_takes_a_result(rank, device):
    def plain(x):
        return x.sin() + 1

    function = plain if device == "cpu" else torch_bellows.capture(plain)
    results = []
    for step in range(5):
        x = own(rank, device, 4) + step
        with ahead(rank):
            work = dist.all_reduce(x, async_op=True)
        in_flight(device, work)
        results.append(function(x))
    return results


def case_a_refused_call_leaves_its_tensor(rank, device):
    x = own(rank, device, 3)
    with pytest.raises(RuntimeError, match="BAND"):
        dist.all_reduce(x, dist.ReduceOp.BAND, async_op=True).wait()
    with pytest.raises((RuntimeError, ValueError), match="root"):
        dist.group.WORLD.broadcast(x, 5)
    dist.all_reduce(x)
    return x


def layers(device):
    torch.manual_seed(0)
    model = nn.Sequential(*(nn.Sequential(nn.Linear(16, 16), nn.Tanh()) for _ in range(3)))
    return DistributedDataParallel(model.to(device), bucket_cap_mb=0.001)


def train(rank, device, model, before_backward=lambda step: None):
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    for step in range(6):
        if step == 5:
            torch_bellows.reset_counters()
        optimizer.zero_grad()
        x = seeded_randn(2 * step + rank, 8, 16).to(device)
        loss = model(x).square().mean()
        before_backward(step)
        loss.backward()
        optimizer.step()
    counters = torch_bellows.counters()
    assert counters["compiles"] == counters["plans"] == counters["fallbacks"] == 0, counters
    return list(model.parameters())


def train_with_rank_0_ahead(rank, device, hook=None):
    """Rank 1 starts its backward only once rank 0 has computed and sent all but its last bucket."""

    def hold_back(step):
        # In the first steps, DDP has a single bucket.
        if step < 2:
            return
        release = new_signal(rank)

        def at_last_bucket(_):
            assert rank == 1 or torch_bellows.counters()["executions"] >= executions
            handle.remove()
            release()

        executions = torch_bellows.counters()["executions"] + (2 if device != "cpu" else 0)
        handle = model.module[0][0].weight.register_hook(at_last_bucket)

    model = layers(device)
    if hook:
        model.register_comm_hook(None, hook)
    return train(rank, device, model, hold_back)


def case_buckets_overlap_with_backward(rank, device):
    return train_with_rank_0_ahead(rank, device)


def case_buckets_of_a_hook_overlap_with_backward(rank, device):
    def sum_then_halve(_, bucket):
        future = dist.all_reduce(bucket.buffer(), async_op=True).get_future()
        return future.then(lambda done: done.value()[0].div_(2))

    return train_with_rank_0_ahead(rank, device, sum_then_halve)


def case_a_hook_that_starts_collectives_in_callbacks(rank, device):
    """The CPU can start these in another order on each rank, so its callbacks wait here."""

    def one_at_a_time(state, bucket):
        future = powerSGD_hook.powerSGD_hook(state, bucket)
        future.wait()
        return future

    model = layers(device)
    state = powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2)
    model.register_comm_hook(
        state, one_at_a_time if device == "cpu" else powerSGD_hook.powerSGD_hook
    )
    return train(rank, device, model)


def check_dead_rank(rank):
    folder, device = Path(sys.argv[2]).parent, "bellows"
    path = folder / f"checkpoint of rank {rank}"
    model = layers(device)
    weights = [weight.detach().cpu() for weight in train(rank, device, model)]
    torch.save(model.state_dict(), path)
    saved = path.read_bytes()
    waited, read, used, promised, total = (own(rank, device, 4) for _ in range(5))
    share = torch.zeros(2, device=device)
    dist.barrier()
    release = new_signal(rank)
    if rank == 1:
        os._exit(3)
    work = dist.all_reduce(waited, async_op=True)
    dist.all_reduce(read, async_op=True)
    dist.all_reduce(used, async_op=True)
    dist.reduce_scatter_tensor(share, total, async_op=True)
    future = dist.all_reduce(promised, async_op=True).get_future()
    torch_bellows.sync()
    total += used
    release()

    failed = "collective c10d::.* failed"
    for wait in (work.wait, future.wait):
        with pytest.raises(RuntimeError, match="[Cc]onnection|closed"):
            wait()
    with pytest.raises(RuntimeError, match=failed):
        torch_bellows.sync()
    assert_same(total, own(rank, "cpu", 4))
    blocking = own(rank, device, 4)
    with pytest.raises(RuntimeError, match="[Cc]onnection|closed"):
        dist.all_reduce(blocking)
    for lost in (waited, read, used, promised, share, blocking):
        for zipped in (True, False):
            with pytest.raises(RuntimeError, match=failed):
                torch.save([total, lost], path, _use_new_zipfile_serialization=zipped)
        with pytest.raises(RuntimeError, match=failed):
            (lost + 1).sum().item()
    assert path.read_bytes() == saved
    assert read.fill_(2).sum().item() == 8

    with pytest.raises(RuntimeError, match="[Cc]onnection|closed"):
        model(own(rank, device, 8, 16)).sum().backward()
    torch.save(model.state_dict(), path)
    assert_same(list(torch.load(path).values()), weights)


def main(rank, store):
    timeout = timedelta(seconds=120)
    dist.init_process_group("gloo", f"file://{store}", timeout, rank=rank, world_size=2)
    for name, case in cases_of(sys.modules[__name__]).items():
        assert_same(case(rank, "bellows"), case(rank, "cpu"))
        print(name, flush=True)
    check_dead_rank(rank)
    print(check_dead_rank.__name__, flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
