"""SPMD on four CPU devices. test_spmd.py runs it, with CPU_NUM_DEVICES=4."""

import copy
import functools
import io
import itertools
import math
import pickle

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torch_xla  # The first import names the device.

# isort: split
import torch_bellows
import torch_xla.distributed.parallel_loader as pl
import torch_xla.distributed.spmd as xs
import torch_xla.runtime as xr
from tests.compare import assert_identical, assert_same
from torch_xla.distributed.fsdp.wrap import transformer_auto_wrap_policy
from torch_xla.distributed.spmd.debugging import visualize_tensor_sharding
from torch_xla.experimental.spmd_fully_sharded_data_parallel import SpmdFullyShardedDataParallel

spec_of = torch_xla._XLAC._get_xla_sharding_spec


def randn(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


# Made on the CPU back end, one computed and one pending.
EARLY = randn(8, 6).to("xla")
EARLY_PENDING = EARLY * 2
xr.use_spmd()
MESH = xs.Mesh(range(4), (2, 2), ("data", "model"))


def shards_of(tensor):
    return xs.XLAShardedTensor(tensor).local_shards


def assert_holds_only(tensor, shape):
    """Each device has a buffer of this shape, with its part of the tensor."""
    shards, whole = shards_of(tensor), tensor.detach().cpu()
    assert [shard.shard_device for shard in shards] == [f"CPU:{index}" for index in range(4)]
    for shard in shards:
        assert shard.data.shape == shape
        place = ... if shard.indices is ... else tuple(shard.indices)
        assert_identical(shard.unpadded_data, whole[place])


class Block(nn.Module):
    def __init__(self, width=16, heads=2):
        super().__init__()
        self.heads = heads
        self.norm, self.later_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.key, self.value, self.out = (
            nn.Linear(width, width, bias=False) for _ in range(4)
        )
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        normal = self.norm(x)
        parts = (
            layer(normal).unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        mixed = F.scaled_dot_product_attention(*parts, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.later_norm(x))))


def transformer():
    torch.manual_seed(0)
    return nn.Sequential(nn.Embedding(40, 16), Block(), nn.Linear(16, 40))


def token_batches(count):
    generator = torch.Generator().manual_seed(1)
    return [torch.randint(40, (8, 13), generator=generator) for _ in range(count)]


def train(model, optimizer, batches):
    losses = []
    for tokens in batches:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())
        loss.backward()
        optimizer.step()
        losses.append(loss.detach().cpu())
    return losses


def loader(batches, spec, mesh=MESH):
    return pl.MpDeviceLoader(batches, "xla", input_sharding=xs.ShardingSpec(mesh, spec))


def adam(model):
    """Its margin keeps a gradient near zero from turning rounding into a whole step."""
    return torch.optim.Adam(model.parameters(), 1e-2, eps=1e-3)


def test_the_process_has_four_devices_behind_one():
    assert xr.is_spmd()
    assert (xr.global_runtime_device_count(), xr.world_size()) == (4, 1)
    assert torch_xla.real_devices() == ["CPU:0", "CPU:1", "CPU:2", "CPU:3"]


def test_tensors_from_before_the_switch_go_on():
    xs.mark_sharding(EARLY, MESH, ("data", "model"))
    assert_identical(EARLY + EARLY_PENDING, randn(8, 6) * 3)
    assert_holds_only(EARLY, (4, 3))


def test_a_transformer_on_two_by_two_devices_follows_eager_and_resumes():
    def sharded(model):
        model.to("xla")
        for name, weight in model.named_parameters():
            if weight.dim() == 2:
                reads_heads = name.endswith(("out.weight", "down.weight"))
                xs.mark_sharding(weight, MESH, ("data", "model")[:: 1 if reads_heads else -1])
        return model

    def assert_sharded(model, optimizer):
        for weight in (weight for weight in model.parameters() if weight.dim() == 2):
            state = optimizer.state[weight]
            for tensor in (weight, weight.grad, state["exp_avg"], state["exp_avg_sq"]):
                assert_holds_only(tensor, (weight.shape[0] // 2, weight.shape[1] // 2))

    batches = token_batches(8)
    eager = transformer()
    expected = train(eager, adam(eager), batches)

    model = sharded(transformer())
    optimizer = adam(model)
    torch_bellows.reset_counters()
    losses = train(model, optimizer, loader(batches[:2], ("data", None)))
    assert torch_bellows.counters()["plans"] == 2
    losses += train(model, optimizer, loader(batches[2:5], ("data", None)))
    counters = torch_bellows.counters()
    assert (counters["plans"], counters["executions"], counters["fallbacks"]) == (2, 5, 0)
    assert_sharded(model, optimizer)
    assert {spec_of(weight) for weight in model.parameters() if weight.dim() == 1} == {""}

    file = io.BytesIO()
    torch.save((model.state_dict(), optimizer.state_dict()), file)
    file.seek(0)
    weights, state = torch.load(file, map_location="cpu")
    model = sharded(transformer())
    optimizer = adam(model)
    model.load_state_dict(weights)
    optimizer.load_state_dict(state)
    torch_bellows.reset_counters()
    losses += train(model, optimizer, loader(batches[5:], ("data", None)))
    assert torch_bellows.counters()["plans"] == 0
    assert_sharded(model, optimizer)
    assert_same(losses, expected)
    assert_same(model.state_dict(), eager.state_dict())


def test_fsdp_shards_each_weight_and_follows_eager():
    mesh = xs.Mesh(range(4), (4, 1), ("fsdp", "model"))
    batches = token_batches(3)
    eager = transformer()
    expected = train(eager, torch.optim.SGD(eager.parameters(), 0.1), batches)

    policy = functools.partial(transformer_auto_wrap_policy, transformer_layer_cls={Block})
    model = SpmdFullyShardedDataParallel(transformer(), mesh=mesh, auto_wrap_policy=policy)
    assert isinstance(model[1], SpmdFullyShardedDataParallel)
    assert "_orig_module.1._orig_module.up.weight" in model.state_dict()
    torch_bellows.reset_counters()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    assert_same(train(model, optimizer, loader(batches, ("fsdp", None), mesh)), expected)
    assert torch_bellows.counters()["plans"] == 1
    assert_same(list(model.parameters()), list(eager.parameters()))
    assert_holds_only(model[1].down.weight, (16, 16))
    for weight in model.parameters():
        assert {shard.data.numel() for shard in shards_of(weight)} == {weight.numel() // 4}

    with torch.no_grad():
        logits = copy.deepcopy(model)(batches[0].to("xla"))
    assert_holds_only(logits, (2, 13, 40))
    assert_same(logits, eager(batches[0]))


def test_counts_and_masks_work_over_a_sharded_batch():
    def step(x, weight):
        kept = x[x[:, 0] > 0]
        kept = shard(kept @ weight, ("data", "model"))
        loss = kept.square().sum() / (kept.shape[0] + 1)
        (gradient,) = torch.autograd.grad(loss, weight)
        return loss, gradient, kept, (x[:, 1] > 0).nonzero()

    def shard(tensor, spec):
        return xs.mark_sharding(tensor, MESH, spec) if tensor.device.type == "xla" else tensor

    weight = randn(6, 4).requires_grad_()
    moved = weight.detach().to("xla").requires_grad_()
    shard(moved, (None, "model"))
    batches = [randn(rows, 6, seed=rows) for rows in (21, 26, 19, 30, 17)]
    # The first devices have no row that counts, and then none has.
    batches[3][:20, 0] = batches[4][:, 0] = -1
    for number, x in enumerate(batches):
        if number == 2:
            torch_bellows.reset_counters()
        with torch_bellows.strict():
            results = step(shard(x.to("xla"), (("data", "model"), None)), moved)
            torch_xla.sync()
        assert_same(results, step(x, weight))
    assert torch_bellows.counters()["plans"] == 0


@pytest.mark.parametrize("shape", [(8, 6, 4), (5, 3, 7), (1, 2, 1), (0, 4, 2)])
def test_each_spec_puts_each_element_on_its_devices(shape):
    mesh = xs.Mesh([2, 0, 3, 1], (2, 2))
    whole = torch.arange(math.prod(shape)).reshape(shape)
    for spec in itertools.permutations([0, 1, None]):
        shards = xs.mark_sharding(whole.to("xla"), mesh, spec).local_shards
        for place in itertools.product(range(2), range(2)):
            indices = []
            for length, axis in zip(shape, spec, strict=True):
                extent = length if axis is None else (length + 1) // 2
                first = 0 if axis is None else place[axis] * extent
                indices.append(slice(first, first + extent))
            shard = shards[mesh.get_logical_mesh()[place]]
            assert_identical(shard.unpadded_data, whole[tuple(indices)])


@pytest.mark.parametrize(
    ("spec", "text"),
    [
        (("model", "data"), "{devices=[2,2]0,2,1,3}"),
        ((None, "model"), "{devices=[1,2,2]0,2,1,3 last_tile_dim_replicate}"),
        ((("model", "data"), None), "{devices=[4,1]0,2,1,3}"),
    ],
)
def test_results_get_their_operands_sharding(spec, text):
    # Seven rows leave the tiles uneven.
    for rows, work in [
        (8, lambda x: x.t().contiguous().t()),
        (8, lambda x: x.cumsum(1)),
        (7, torch.exp),
    ]:
        x = xs.mark_sharding(randn(rows, 6).to("xla"), MESH, spec)
        result = work(x)
        assert type(result) is torch.Tensor
        assert_same(result, work(randn(rows, 6)))
        assert x.sharding_spec == spec_of(result) == text


def test_a_mark_follows_the_dimensions_and_not_the_memory():
    whole = randn(4, 6, 2, 8).contiguous(memory_format=torch.channels_last)
    images = whole.to("xla")
    marked = xs.mark_sharding(images, MESH, (None, "model", None, "data"))
    assert marked.sharding_spec == "{devices=[1,2,1,2]0,2,1,3}"
    assert_identical(images + 1, whole + 1)
    assert_holds_only(images, (4, 3, 2, 4))


def test_views_and_other_dtypes_keep_their_values():
    whole = randn(8, 12)
    moved = whole.to("xla")
    part = xs.mark_sharding(moved[2:, 4:8], MESH, ("data", "model"))
    assert [shard.data.shape for shard in part.local_shards] == [(3, 2)] * 4
    xs.mark_sharding(moved[0].expand(4, 12), MESH, ("data", None))
    part.mul_(2)
    whole[2:, 4:8] *= 2
    assert_identical(moved, whole)

    for values in (whole > 0, whole.bfloat16(), torch.complex(whole, -whole)):
        marked = xs.mark_sharding(values.to("xla"), MESH, ("data", "model"))
        assert_holds_only(marked, (4, 6))
        assert_identical(marked, values)
    assert xs.mark_sharding(torch.tensor(3.0).to("xla"), MESH, ()).item() == 3


def test_a_mark_outlasts_writes_until_it_is_changed_or_cleared():
    x = torch.zeros(8, 8, device="xla")
    marked = xs.mark_sharding(x, MESH, ("data", None))
    x.copy_(randn(8, 8))
    assert_holds_only(x, (4, 8))
    x.view(-1)[3:40:5] = 7
    expected = randn(8, 8)
    expected.view(-1)[3:40:5] = 7
    assert_holds_only(x, (4, 8))

    other = x.clone()
    xs.mark_sharding(other, MESH, (None, ("data", "model")))
    assert_identical(other + x, expected * 2)
    assert_holds_only(other, (8, 2))
    assert_holds_only(x, (4, 8))

    shards = marked.local_shards
    for shard in shards:
        shard.data.neg_()
    with pytest.raises(ValueError, match="do not cover"):
        marked.load_local_shards_(shards[:1])
    marked.load_local_shards_(shards)
    assert xs.clear_sharding(marked) is x
    assert spec_of(x) == ""
    assert_holds_only(x, (8, 8))
    assert_identical(x, -expected)


def test_a_large_tensor_changes_its_sharding_on_the_devices():
    x = randn(64, 64).to("xla")
    for spec, shape in [(("data", None), (32, 64)), (("model", "data"), (32, 32))]:
        xs.mark_sharding(x, MESH, spec)
        assert_same(x.sum(1), randn(64, 64).sum(1))
        assert_holds_only(x, shape)


def test_a_gradient_can_be_sharded_with_its_value():
    x = randn(8, 4).to("xla").requires_grad_()
    y = xs.mark_sharding_with_gradients(x * 2, MESH, ("data", "model"))
    y.square().sum().backward()
    assert "Sharding" in torch_bellows.stablehlo(x.grad)
    assert_identical(x.grad, randn(8, 4) * 8)
    assert_holds_only(x.grad, (4, 2))


@pytest.mark.parametrize(
    ("groups", "images_spec", "weight_spec"),
    [
        (1, (None, None, "data", "model"), (None, None, None, None)),
        (1, (None, None, None, None), ("data", None, "model", None)),
        (4, ("data", None, None, None), (None, None, None, None)),
        (2, (("data", "model"), None, None, None), ("model", None, None, None)),
    ],
)
def test_convolutions_that_xla_would_divide_wrongly(groups, images_spec, weight_spec):
    def both_passes(images, weight):
        leaves = images.requires_grad_(), weight.requires_grad_()
        result = F.conv2d(*leaves, stride=(2, 1), padding=1, dilation=(1, 2), groups=groups)
        results = result, *torch.autograd.grad(result.square().sum(), leaves)
        torch_xla.sync()
        return results

    # Whole numbers, so that any order of the sums is exact.
    images, weight = randn(8, 4, 12, 7).round(), randn(4, 4 // groups, 3, 3, seed=1).round()
    moved = images.to("xla"), weight.to("xla")
    for tensor, spec in zip(moved, (images_spec, weight_spec), strict=True):
        xs.mark_sharding(tensor, MESH, spec)
    assert_identical(both_passes(*moved), both_passes(images, weight))


@pytest.mark.parametrize("reduction", ["sum", "prod", "amax"])
def test_the_padding_of_uneven_tiles_is_not_scattered(reduction):
    base, source, index = -randn(3).abs(), -randn(5, seed=1).abs(), torch.tensor([2, 0, 1, 0, 2])
    moved = [xs.mark_sharding(x.to("xla"), MESH, (("data", "model"),)) for x in (index, source)]
    assert_same(
        base.to("xla").scatter_reduce(0, *moved, reduction),
        base.scatter_reduce(0, index, source, reduction),
    )


def test_a_late_error_leaves_sharded_weights_whole():
    table = randn(64, 32).to("xla")
    xs.mark_sharding(table, MESH, ("data", "model"))
    table.add_(1)
    torch_xla.sync()
    rows = (torch.tensor([1.0, 64.0]).to("xla") * 1).long()
    table.mul_(table[rows].sum())
    with pytest.raises(IndexError, match="out of bounds"):
        torch_xla.sync()
    assert_identical(table, randn(64, 32) + 1)
    assert_holds_only(table, (32, 16))


def test_a_captured_step_keeps_its_marks():
    def run(device, wrap):
        torch.manual_seed(0)
        model = nn.Linear(8, 4).to(device)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)

        def step(x):
            if device == "xla":
                xs.mark_sharding(x, MESH, ("data", None))
            optimizer.zero_grad()
            loss = model(x).square().mean()
            loss.backward()
            optimizer.step()
            return loss.detach()

        if device == "xla":
            xs.mark_sharding(model.weight, MESH, ("model", "data"))
        step = wrap(step)
        return [step(randn(6, 8, seed=seed).to(device)) for seed in range(7)], model.weight

    results = run("xla", torch_bellows.capture)
    assert_same(results, run("cpu", lambda step: step))
    assert_holds_only(results[1], (2, 4))


def test_the_loader_shards_the_tensors_that_fit_its_spec():
    (batch,) = loader([(randn(8, 3), torch.arange(8))], ("data", None))
    assert [spec_of(tensor) != "" for tensor in batch] == [True, False]
    specs = {name: xs.ShardingSpec(MESH, (name,)) for name in ("data", "model")}
    batches = [{name: randn(8) for name in specs}]
    (batch,) = pl.MpDeviceLoader(batches, "xla", input_sharding=specs)
    assert visualize_tensor_sharding(batch["data"]) == "tile [0]: CPU [0, 1]\ntile [1]: CPU [2, 3]"
    assert visualize_tensor_sharding(batch["model"]) == "tile [0]: CPU [0, 2]\ntile [1]: CPU [1, 3]"


def test_distribute_tensor_takes_a_device_mesh():
    from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor

    mesh = DeviceMesh("xla", [[0, 1], [2, 3]])
    assert_holds_only(distribute_tensor(randn(4, 6), mesh, [Replicate(), Shard(1)]), (4, 3))

    model = nn.Linear(6, 4, bias=False, device="xla")
    model.weight = nn.Parameter(distribute_tensor(randn(4, 6), mesh, [Shard(0), Shard(1)]))
    for each in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)), model):
        each(torch.ones(6).to("xla")).sum().backward()
        torch.optim.SGD(each.parameters(), 1).step()
        assert_identical(each.state_dict()["weight"], randn(4, 6) - 1)
    assert_holds_only(model.weight, (2, 3))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: xs.Mesh(range(8), (2, 4)), "It was given 8, and there are 4"),
        (lambda x: xs.Mesh(range(4), (2, 3)), r"shape \(2, 3\) does not fit 4 devices"),
        (lambda x: xs.Mesh(range(4), (-2, -2)), "does not fit 4 devices"),
        (lambda x: xs.Mesh([0, 1, 1, 3], (4,)), "each device from 0 to 3 once"),
        (lambda x: xs.Mesh(range(4), (2, 2), ("a", "a")), "no two alike"),
        (lambda x: xs.mark_sharding(x, MESH, ("data",)), "each of the tensor's 2 dimensions"),
        (lambda x: xs.mark_sharding(x, MESH, ("batch", None)), "no axis 'batch'"),
        (lambda x: xs.mark_sharding(x, MESH, (2, None)), "no axis 2"),
        (lambda x: xs.mark_sharding(x, MESH, ("data", 0)), "twice"),
        (lambda x: xs.mark_sharding(x.cpu(), MESH, (0, 1)), "this one is on cpu"),
        (lambda x: SpmdFullyShardedDataParallel(nn.Linear(2, 2), mesh=MESH), "named 'fsdp'"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake(randn(4, 4).to("xla"))
