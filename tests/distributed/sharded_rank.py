"""One of two ranks that share a model: `python -m tests.distributed.sharded_rank RANK STORE_FILE`.

It prints the name of each case that holds. The oracle is one CPU process that has both ranks'
batches. At the end, rank 1 dies during a save.
"""

import copy
import functools
import importlib
import os
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_model_state_dict,
    get_state_dict,
    set_model_state_dict,
)
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import CPUOffloadPolicy, MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor, rand
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

import torch_bellows
from tests.compare import Room, assert_identical, assert_same
from tests.distributed.sharded_models import (
    BOTH_RANKS,
    COUNTS,
    WARM_STEPS,
    Net,
    adam,
    backward,
    batch_of,
    seeded,
    train,
    whole,
)
from tests.memory.peaks import PeakMemory
from tests.support import ROOT, cases_of, seeded_randn

SAVED_STEPS = 3


@functools.cache
def mesh(device="bellows"):
    return init_device_mesh(device, (2,))


def sharded(model, **options):
    if "mesh" not in options:
        options["mesh"] = mesh()
    for module in (*model.blocks, model):
        fully_shard(module, **options)
    return model


def assert_trains_as_one_process(model, rank, **options):
    assert_same(train(model, [rank], **options), train(seeded(), BOTH_RANKS, **options))


def case_layers_that_are_gathered_twice(rank):
    model = sharded(seeded(), reshard_after_forward=True)
    assert model.head.weight.to_local().shape == (1 - rank, 7)
    assert_trains_as_one_process(model, rank)


def case_layers_that_stay_whole_until_backward(rank):
    assert_trains_as_one_process(sharded(seeded(), reshard_after_forward=False, mesh=None), rank)


def case_accumulated_and_clipped_gradients(rank):
    def accumulate(model, step, ranks):
        # The first is reduced at once, and the second with the third.
        for part, is_reduced in enumerate((True, False, True)):
            if len(ranks) == 1:
                model.set_requires_gradient_sync(is_reduced)
            backward(model, step + 6 * part, ranks)
        return nn.utils.clip_grad_norm_(model.parameters(), 0.5)

    assert_trains_as_one_process(sharded(seeded()), rank, backward=accumulate)


def case_recomputed_activations(rank):
    model = seeded()
    model.blocks = nn.Sequential(*map(checkpoint_wrapper, model.blocks))
    assert_trains_as_one_process(sharded(model), rank)


def case_mixed_precision(rank):
    def gradients(device):
        policy = MixedPrecisionPolicy(torch.bfloat16, reduce_dtype=torch.float32)
        model = sharded(seeded(), mesh=mesh(device), mp_policy=policy)
        backward(model, 0, [rank])
        return model, whole(parameter.grad for parameter in model.parameters())

    model, actual = gradients("bellows")
    room = Room("They are computed in bfloat16, and only held in float32.", 1.6e-2, 4e-3)
    assert_same(actual, gradients("cpu")[1], room)
    train(model, [rank])


def case_weights_that_wait_on_the_host(rank):
    model = sharded(seeded(), offload_policy=CPUOffloadPolicy())
    assert model.head.weight.device.type == "cpu"
    assert_trains_as_one_process(model, rank)


def case_a_model_from_the_meta_device(rank):
    with torch.device("meta"):
        model = sharded(Net())
    model.to_empty(device="bellows")
    for layer in model.modules():
        if hasattr(layer, "reset_parameters"):
            layer.reset_parameters()
    drawn = model.blocks[0].up.weight.full_tensor().cpu()
    assert drawn.unique().numel() == drawn.numel() and drawn.abs().max() < 7**-0.5

    options = StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
    set_model_state_dict(model, seeded().state_dict() if rank == 0 else {}, options=options)
    reference = seeded()
    assert_same(train(model, [rank]), train(reference, BOTH_RANKS))
    with torch.no_grad():
        loss = model.eval()(*batch_of(0, rank, "bellows"))
    assert_same(loss, reference(*batch_of(0, rank, "cpu")))
    saved = get_model_state_dict(model, options=StateDictOptions(full_state_dict=True))
    assert_same(saved, dict(reference.state_dict()))


def split_by_columns(model):
    plan = {"blocks.*.up": ColwiseParallel(), "blocks.*.down": RowwiseParallel()}
    return parallelize_module(model.to("bellows"), mesh(), plan)


def case_tensor_parallelism(rank):
    def trained(model):
        # An optimizer's lists cannot mix plain tensors with distributed ones.
        kinds = ([], [])
        for parameter in model.parameters():
            kinds[isinstance(parameter, DTensor)].append(parameter)
        optimizer = torch.optim.SGD([{"params": kind} for kind in kinds if kind], 0.1, 0.9)
        # DTensor takes a count's value, so 0 has a plan of its own. Other new counts need none.
        train(model, [0], optimizer, range(len(COUNTS)))
        torch_bellows.reset_counters()
        return train(model, [1], optimizer, range(WARM_STEPS))

    model = split_by_columns(seeded(Net, 14))
    assert model.blocks[0].up.weight.to_local().shape == (7, 7)
    actual = trained(model)
    counters = torch_bellows.counters()
    assert counters["compiles"] == counters["fallbacks"] == 0, counters
    assert_same(actual, trained(seeded(Net, 14)))


def case_counts_beside_distributed_tensors(rank):
    def results(device, distribute):
        rows = seeded_randn(0, 12, 8).to(device)
        kept = rows[rows[:, 0] > 0]
        count, table = kept.shape[0], distribute(kept)
        scaled = [table / divisor for divisor in (count, 2, count / 3)]
        return whole([*scaled, table.view(count, 4, 2), table[: count - 1].sum(1)])

    actual = results(
        "bellows", lambda x: DTensor.from_local(x.chunk(2, 1)[rank], mesh(), [Shard(1)])
    )
    assert_same(actual, results("cpu", lambda x: x))

    own = torch.arange(5.0).to("bellows")
    own = own[own < 3] if rank == 0 else own[own >= 3]
    uneven = DTensor.from_local(own, mesh(), [Shard(0)], shape=torch.Size([5]), stride=(1,))
    assert_same(uneven.full_tensor(), torch.arange(5.0))


def case_attention_of_distributed_tensors(rank):
    def results(distribute, mask):
        operands = [distribute(seeded_randn(i, 3, 4, 6, 8)).requires_grad_() for i in range(3)]
        output = nn.functional.scaled_dot_product_attention(*operands, mask, is_causal=mask is None)
        output.square().sum().backward()
        return whole([output, *(operand.grad for operand in operands)])

    torch_bellows.reset_counters()
    for dim, mask in enumerate((seeded_randn(3, 4, 6, 6), seeded_randn(4, 3, 1, 6, 6), None)):
        split = functools.partial(distribute_tensor, device_mesh=mesh(), placements=[Shard(dim)])
        shared = None if mask is None else distribute_tensor(mask, mesh())
        assert_same(results(split, shared), results(torch.clone, mask))
    assert torch_bellows.counters()["fallbacks"] == 0


def case_random_distributed_tensors(rank):
    def draws():
        torch.manual_seed(5)
        ones = distribute_tensor(torch.ones(64, 32), mesh(), [Shard(1)])
        split = [rand(64, 32, device_mesh=mesh(), placements=[Shard(0)]) for _ in range(2)]
        shared = rand(64, 32, device_mesh=mesh(), placements=[Replicate()])
        return *whole([*split, nn.functional.dropout(ones)]), shared.to_local()

    first, second, dropped, shared = results = [each.cpu() for each in draws()]
    assert_identical(draws(), results)
    assert torch.cat([first, second, shared]).unique().numel() > 3 * 64 * 32 - 8
    assert abs(first.mean() - 0.5) < 0.03 and abs(dropped.mean() - 1) < 0.1
    assert not torch.equal(*dropped.chunk(2, 1))
    replicas = [torch.empty_like(shared) for _ in BOTH_RANKS]
    dist.all_gather(replicas, shared)
    assert_identical(*replicas)


def case_sync_batch_norm_over_counts_that_differ(rank):
    def on_kept_rows(model, step, ranks):
        device = next(model.parameters()).device
        rows = [x[mask] for x, mask in (batch_of(step, rank, device) for rank in ranks)]
        (model(torch.cat(rows)).square().sum() / (12 * len(ranks))).backward()

    def trained(model, ranks):
        return train(model, ranks, backward=on_kept_rows), list(model.buffers())

    layers = nn.Linear(7, 5, bias=False), nn.BatchNorm1d(5), nn.Tanh(), nn.Linear(5, 2)
    reference = nn.Sequential(*layers)
    synchronized = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(reference)).to("bellows")
    expected = trained(reference, BOTH_RANKS)
    assert_same(trained(DistributedDataParallel(copy.deepcopy(synchronized)), [rank]), expected)
    assert_same(trained(fully_shard(synchronized, mesh=mesh()), [rank]), expected)


def case_sync_batch_norm_of_images(rank):
    def results(layer, images, own):
        images = images.to(memory_format=torch.channels_last).requires_grad_()
        output = layer(images)
        assert output.is_contiguous(memory_format=torch.channels_last) or not len(images)
        output.backward(images.detach().cos())
        return output[own], images.grad[own], list(layer.buffers())

    torch_bellows.reset_counters()
    for dtype, split, options in (
        (torch.float32, 2, {"affine": False}),
        (torch.float64, 5, {"track_running_stats": False, "dtype": torch.float64}),
        (torch.bfloat16, 0, {"momentum": None}),
    ):
        images = (seeded_randn(0, 5, 3, 4, 2) * 2 + 10).to(dtype)
        own = (slice(split), slice(split, None))[rank]
        layer = nn.SyncBatchNorm(3, device="bellows", **options)
        actual = results(layer, images[own].to("bellows"), slice(None))
        assert_same(actual, results(nn.BatchNorm2d(3, **options), images, own))
    before = copy.deepcopy([layer.running_mean, layer.running_var])
    layer(torch.ones(0, 3).to("bellows"))
    assert_identical([layer.running_mean, layer.running_var], before)
    assert torch_bellows.counters()["fallbacks"] == 0
    with pytest.raises(RuntimeError, match="has 3 features, but its input has 4"):
        layer(torch.ones(2, 4).to("bellows"))


def case_each_rank_needs_less_memory(rank):
    sys.path.insert(0, str(ROOT / "bench"))
    bench = importlib.import_module("sharding")
    size = bench.Size(layers=16, width=128, vocabulary=256, tokens=16)
    alone, together = (bench.measure(size, "AdamW", is_sharded, 2) for is_sharded in (False, True))
    assert together.peak_bytes <= 0.65 * alone.peak_bytes, (together, alone)
    assert_same(together.loss, alone.loss)


def case_evaluation_keeps_few_layers_whole(rank):
    layers = [nn.Linear(256, 256) for _ in range(16)]
    model = nn.Sequential(*layers)
    for module in (*layers, model):
        fully_shard(module, mesh=mesh())
    with PeakMemory() as peak, torch.no_grad():
        model(torch.ones(2, 256)).sum().item()
    # As in eager: two buffers that were gathered, and the weight that is copied out of one.
    assert peak.bytes <= 3.5 * layers[0].weight.nbytes, peak.bytes


def state_of(model, optimizer):
    return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))


class DyingWriter(dcp.FileSystemWriter):
    """Rank 1 dies when both ranks have written their files."""

    def write_data(self, plan, planner):
        written = super().write_data(plan, planner)
        dist.barrier()
        if dist.get_rank() == 1:
            os._exit(3)
        return written


def save_and_die(rank, folder):
    """Leaves the checkpoint of `SAVED_STEPS` steps, which has replaced one and outlived another."""
    model = sharded(seeded())
    optimizer = adam(model)
    for steps in (range(1), range(1, SAVED_STEPS)):
        train(model, [rank], optimizer, steps)
        dcp.save(state_of(model, optimizer), checkpoint_id=folder)
    assert len(list(folder.glob("*.distcp"))) == 2
    train(model, [rank], optimizer, range(SAVED_STEPS, WARM_STEPS))
    with pytest.raises(RuntimeError, match="[Cc]onnection"):
        dcp.save(state_of(model, optimizer), storage_writer=DyingWriter(folder))


def main(rank, store):
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    for name, case in cases_of(sys.modules[__name__]).items():
        torch.manual_seed(0)
        case(rank)
        print(name, flush=True)
    save_and_die(rank, Path(store).with_name("checkpoint"))
    print("save_and_die", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
