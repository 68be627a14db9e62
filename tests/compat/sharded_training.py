"""FSDP and ZeRO in this process alone, and then in two. No `torch.distributed` group is needed.

`python -m tests.compat.sharded_training FOLDER` prints a line for each if all is well.
"""

import contextlib
import functools
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn

import torch_xla.core.xla_model as xm
import torch_xla.distributed.xla_multiprocessing as xmp
import torch_xla.runtime as xr
from tests.compare import assert_identical, assert_same
from tests.distributed.sharded_models import Block, Net, adam, backward, batch_of, seeded, train
from torch_xla.distributed import fsdp
from torch_xla.distributed.fsdp import XlaFullyShardedDataParallel as Sharded
from torch_xla.distributed.fsdp import wrap
from torch_xla.distributed.zero_redundancy_optimizer import ZeroRedundancyOptimizer

EACH_BLOCK = functools.partial(wrap.transformer_auto_wrap_policy, transformer_layer_cls={Block})
STEPS = range(3)


def own():
    return [xr.global_ordinal()]


def everyone():
    return range(xr.world_size())


def check_wrapping():
    def wrapped(model):
        return [type(x.module.module).__name__ for x in model.modules() if isinstance(x, Sharded)]

    by_size = functools.partial(wrap.size_based_auto_wrap_policy, min_num_params=100)
    assert wrapped(Sharded(Net(), auto_wrap_policy=by_size)) == ["Net", *["Block", "Linear"] * 2]
    norms = functools.partial(
        wrap.lambda_auto_wrap_policy, lambda_fn=lambda x: isinstance(x, nn.LayerNorm)
    )
    model = Sharded(Net(), auto_wrap_policy=norms)
    assert wrapped(model) == ["Net", "LayerNorm", "LayerNorm"] and model.head.in_features == 7
    names = [name for name, _ in model.get_original_names_and_sharded_parameters()]
    assert names == list(Net().state_dict())

    for module, options, error, text in (
        (model, {}, RuntimeError, "wrapped already"),
        (nn.Sequential(model), {"auto_wrap_policy": norms}, ValueError, "0 is wrapped already"),
        (nn.ModuleList(), {}, RuntimeError, "has no forward"),
        (Net(), {"compute_dtype": torch.int8}, ValueError, "compute_dtype must be"),
        (Net(), {"sharding_groups": [list(everyone())]}, ValueError, "sharding_rank must be"),
        (Net(), {"_debug_dummy_forward_pass": True}, NotImplementedError, "explain"),
        (Net(), {"unknown": 1}, TypeError, "no argument 'unknown'"),
    ):
        with pytest.raises(error, match=text):
            Sharded(module, **options)


def check_training_and_checkpoints(folder):
    def start():
        recomputing = lambda x, **options: Sharded(fsdp.checkpoint_module(x), **options)  # noqa: E731
        model = Sharded(seeded(), auto_wrap_policy=EACH_BLOCK, auto_wrapper_callable=recomputing)
        return model, adam(model)

    def accumulate_and_clip(model, step, ranks):
        is_sharded = isinstance(model, Sharded)
        with model.no_sync() if is_sharded else contextlib.nullcontext():
            backward(model, step + 6, ranks)
        backward(model, step, ranks)
        with torch.no_grad():
            model(*batch_of(step, 0, next(model.parameters()).device))
        order = (2, "inf")[step % 2]
        if is_sharded:
            return model.clip_grad_norm_(0.5, order)
        return nn.utils.clip_grad_norm_(model.parameters(), 0.5, order)

    run = functools.partial(train, steps=STEPS, backward=accumulate_and_clip)
    (model, optimizer), reference = start(), seeded()
    reference_optimizer = adam(reference)
    assert_same(run(model, own(), optimizer), run(reference, everyone(), reference_optimizer))

    prefix = f"{folder}/{xr.world_size()}"
    path = f"{prefix}-rank{xr.global_ordinal()}.pth"
    saved = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
    xm.save(saved | {"shard_metadata": model.get_shard_metadata()}, path, master_only=False)
    xm.rendezvous("saved")
    if xm.is_master_ordinal():
        for _ in range(2):
            _, joined = fsdp.consolidate_sharded_model_checkpoints(prefix)
        assert_same(torch.load(joined)["model"], reference.state_dict())
    if xr.world_size() > 1:
        with pytest.raises(ValueError, match="one file for each of 2 ranks"):
            fsdp.consolidate_sharded_model_checkpoints(path, "")
        with pytest.raises(RuntimeError, match="Load each rank's own file"):
            model.load_state_dict(torch.load(f"{prefix}-rank{1 - own()[0]}.pth")["model"])

    (model, optimizer), saved = start(), torch.load(path)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    assert_same(run(model, own(), optimizer), run(reference, everyone(), reference_optimizer))

    backward(model, 0, own())
    reduced = [weight.grad.to_local().clone() for weight in model.parameters()]
    xm.reduce_gradients(optimizer)
    assert_identical([weight.grad.to_local() for weight in model.parameters()], reduced)


def check_options():
    def gradients(model, ranks):
        backward(model, 0, ranks)
        return [getattr(x.grad, "full_tensor", x.grad.clone)() for x in model.parameters()]

    model = Sharded(seeded(), auto_wrap_policy=EACH_BLOCK, reshard_after_forward=False)
    model.set_gradient_divide_factors(2, 2, recursive=True)
    expected = [x * xr.world_size() / 4 for x in gradients(seeded(), everyone())]
    assert_same(gradients(model, own()), expected)

    alone = [[rank] for rank in everyone()]
    model = Sharded(seeded(), sharding_groups=alone, sharding_rank=0, sharding_world_size=1)
    assert_same(gradients(model, own()), gradients(seeded(), own()))

    with torch.device("meta"):
        unborn = Net()
    torch.manual_seed(0)
    assert_same(gradients(Sharded(unborn), own()), gradients(seeded(), everyone()))

    plain = seeded(lambda: nn.Sequential(nn.Linear(7, 3), nn.BatchNorm1d(3)))
    narrow = Sharded(plain, compute_dtype=torch.bfloat16, fp32_reduce_scatter=True)
    output = narrow(batch_of(0, 0, "xla")[0])
    output.sum().backward()
    assert output.dtype == narrow[1].running_mean.dtype == torch.bfloat16
    assert {x.grad.dtype for x in narrow.parameters()} == {torch.float32}
    joined = fsdp.consolidate_sharded_state_dicts(
        xm.mesh_reduce("states", narrow.state_dict(), list), narrow.get_shard_metadata()
    )
    assert joined["1.running_mean"].dtype == joined["0.weight"].dtype == torch.float32


def check_zero():
    def start(model, **options):
        model = model.to("xla")
        options |= {"lr": 0.01, "eps": 1e-3, "max_norm": 0.5}
        return model, ZeroRedundancyOptimizer(model.parameters(), torch.optim.AdamW, **options)

    def clipped(model, step, ranks):
        backward(model, step, ranks)
        norms.append(nn.utils.clip_grad_norm_(model.parameters(), 0.5))

    norms, reference = [], seeded()
    expected = train(reference, everyone(), steps=range(4), backward=clipped)[:-4]
    model, optimizer = start(seeded(), use_grad_acc_hook=True, save_master_weights=True)
    train(model, own(), optimizer, range(2))
    assert_same(optimizer.grad_norm, norms[1])
    saved = optimizer.state_dict()
    assert saved["base_state"][2]["exp_avg"].shape == (-(-13 // xr.world_size()), 7)

    model, optimizer = start(Net(), lazy_init=True, higher_cc_precision=True)
    with pytest.raises(RuntimeError, match="call init_zero"):
        optimizer.step()
    optimizer.load_state_dict(saved)
    assert_same(train(model, own(), optimizer, range(2, 4))[:-2], expected)

    optimizer.param_groups[0]["lr"] = 0
    assert_identical(
        [x.clone() for x in model.parameters()], train(model, own(), optimizer, [0])[:-1]
    )


def check_zero_keeps_small_updates_of_narrow_weights():
    weight = nn.Parameter(torch.ones((), dtype=torch.bfloat16, device="xla"))
    optimizer = ZeroRedundancyOptimizer([weight], torch.optim.SGD, lr=2**-10, grad_clipping=False)
    weight.grad = torch.ones_like(weight)
    for _ in range(8):
        optimizer.step()
    assert weight.item() == 1 - 2**-7


def main(_, folder):
    check_wrapping()
    check_training_and_checkpoints(folder)
    check_options()
    check_zero()
    check_zero_keeps_small_updates_of_narrow_weights()
    assert not dist.is_initialized()
    dist.init_process_group("xla", init_method="xla://")
    xm.master_print(f"{xr.world_size()} agree", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(0, Path(sys.argv[1]))
    xmp.spawn(main, (Path(sys.argv[1]),), nprocs=2)
