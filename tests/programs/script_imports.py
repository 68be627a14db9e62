"""What a script does around the device: PyTorch's transforms, tracing, recomputation and saving.

Each case takes a device and returns results that do not depend on it.
"""

import contextlib
import io
import tempfile
import warnings
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

import torch_bellows
from tests.support import seeded_randn, selected_rows


def _seeded(make, device):
    torch.manual_seed(0)
    return make().to(device)


@contextlib.contextmanager
def _staying_lazy(device):
    """Nothing falls back, and no count is computed unless the settings ask for plain sizes."""
    is_lazy = isinstance(selected_rows(device).size(0), torch.SymInt)
    before = torch_bellows.counters()
    yield
    after = torch_bellows.counters()
    assert after["fallbacks"] == before["fallbacks"]
    assert not is_lazy or after["forced_sizes"] == before["forced_sizes"]


def case_control_flow_operators_work_beside_a_selection(device):
    rows = selected_rows(device)
    results = []
    for x in (rows.sum(0), seeded_randn(2, 4)):
        results.append(torch.cond(x.sum() > 0, torch.cos, torch.sin, (x,)))
        start = torch.zeros((), dtype=torch.long, device=x.device)
        results += torch.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, y * 2), (start, x))
    return results


class _Cube(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x):
        return x**3

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx, gradient):
        return 3 * ctx.saved_tensors[0] ** 2 * gradient


def case_function_transforms_work_beside_a_selection(device):
    def energy(x):
        return x.view(2, -1).t().sin().sum()

    rows, func = selected_rows(device), torch.func
    return [
        (
            func.vmap(func.grad(energy))(x),
            func.vmap(func.grad(lambda row: _Cube.apply(row).sum()))(x),
            func.jacrev(torch.tanh)(x),
            func.hessian(energy)(x[0]),
            func.jvp(energy, (x,), (x,)),
            func.functionalize(lambda y: y.clone().view(-1).add_(1))(x),
        )
        for x in (rows.t() @ rows, seeded_randn(2, 3, 4))
    ]


def case_tracers_take_a_selection(device):
    def energy(x):
        rows = x[x[:, 0] > 0]
        return (rows.sin() @ rows.t()).view(-1).sum() / rows.size(0)

    compiled, results = torch.compile(energy, backend="aot_eager"), []
    for seed in range(3):
        x = seeded_randn(seed, 20, 3).to(device).requires_grad_()
        rows = x[x[:, 0] > 0][:, 1:]
        branch = torch.cond(rows.sum() > 0, lambda y: y.cos(), lambda y: y.sin(), (rows,))
        results += torch.autograd.grad(compiled(x) + branch.sum(), x)
    return (
        results,
        make_fx(energy)(x.detach())(x.detach()),
        torch.export.export(nn.Tanh(), (selected_rows(device),)).module()(selected_rows(device)),
        torch.func.functionalize(lambda y: y.clone()[:, 1].add_(1))(selected_rows(device)),
    )


def case_a_count_sizes_a_host_tensor_after_inference_mode(device):
    with torch.inference_mode():
        count = selected_rows(device).size(0)
    return torch.zeros(count, 2), torch.arange(3.0).expand(count, 3)


_VIEWS = (
    lambda table, n: table[:n],
    lambda table, n: table[n:],
    lambda table, n: table.select(0, n),
    lambda table, n: table[:n].t()[1:].unsqueeze(0),
    lambda table, n: table[:n].view(-1).unfold(0, 2, 2),
    lambda table, n: table[:n].diagonal(),
    lambda table, n: table[:n].detach(),
    lambda table, n: table[:n].unbind(1),
    lambda table, n: table[:n].chunk(2, 1),
    lambda table, n: table.narrow(0, 1, n),
    lambda table, n: table[0].expand(n, 4),
    lambda table, n: table.as_strided((n, 2), (4, 1)),
    lambda table, n: table.split([n, 13 - n]),
)


def case_views_by_a_count_work_in_every_grad_mode(device):
    """A view is an inference tensor if its base is, whatever the mode in which it is taken."""
    modes = (torch.inference_mode, torch.no_grad, torch.enable_grad)
    weight, results = nn.Parameter(seeded_randn(5, 13, 4).to(device)), []
    with torch.inference_mode():
        constant = weight * 2
    with _staying_lazy(device):
        for table in (weight, weight.detach(), constant):
            for mode in modes:
                with mode():
                    count = selected_rows(device).size(0)
                    for take in _VIEWS:
                        views = take(table, count)
                        view = views[-1] if isinstance(views, tuple) else views
                        results.append((view.sum(), view.is_inference(), view.requires_grad))
    return results


def case_a_selection_is_viewed_and_written_in_inference_mode(device):
    rows, cache = selected_rows(device), torch.zeros(12, 4, device=device)
    with torch.inference_mode(), _staying_lazy(device):
        rows[:, 1].mul_(2)
        cache[: rows.size(0)] = rows
    return rows, cache, cache._version


def case_written_views_of_a_selection_have_lazy_gradients(device):
    table = seeded_randn(1, 12, 4).to(device).requires_grad_()
    with _staying_lazy(device):
        rows = table[table[:, 0] > 0] * 2
        rows.t()[1:].mul_(3)
        rows[0].view(2, 2).mul_(5)
        padded = table * 1
        padded[: rows.size(0)].mul_(rows)
        padded.square().sum().backward()
    return table.grad


class _Calling(nn.Module):
    def __init__(self, function, layer=None):
        super().__init__()
        self.function, self.layer = function, layer

    def forward(self, x):
        return self.function(self.layer, x) if self.layer else self.function(x)


def _first(layer, x):
    return layer(x)[0]


def _scaled_together(x):
    parts = [x + 1, x + 2]
    torch._foreach_mul_(parts, 3.0)
    return parts[0] * parts[1]


def _mean_of_selection(x):
    rows = x[x > 0]
    return rows.view(rows.shape[0], 1).sum() / rows.size(0) + rows.numel()


def _packed(layer, x):
    packed = nn.utils.rnn.pack_padded_sequence(x, torch.tensor([4, 2, 2]))
    return nn.utils.rnn.pad_packed_sequence(layer(packed)[0])[0]


_TRACED = (
    (lambda: nn.Conv1d(2, 3, 3), (1, 2, 8)),
    (lambda: nn.Conv2d(2, 4, 3, padding="same", groups=2), (1, 2, 8, 8)),
    (lambda: nn.Conv3d(2, 3, 2), (2, 4, 4, 4)),
    (lambda: nn.ConvTranspose2d(2, 3, 3, stride=2), (1, 2, 4, 4)),
    (lambda: nn.Sequential(nn.Conv2d(2, 3, 1), nn.BatchNorm2d(3), nn.Upsample(6)), (2, 2, 4, 4)),
    (lambda: nn.TransformerEncoderLayer(8, 2, 16), (5, 2, 8)),
    (lambda: nn.GRUCell(4, 3), (2, 4)),
    (lambda: nn.RNNCell(4, 3), (2, 4)),
    (lambda: _Calling(_first, nn.LSTMCell(4, 3)), (2, 4)),
    (lambda: _Calling(_first, nn.LSTM(4, 3)), (5, 2, 4)),
    (lambda: _Calling(_packed, nn.GRU(4, 3)), (4, 3, 4)),
    (lambda: _Calling(lambda x: F.scaled_dot_product_attention(x, x, x)), (1, 2, 5, 8)),
    (lambda: _Calling(lambda x: F.cross_entropy(x.cumsum(1), x.argmax(1))), (5, 4)),
    (lambda: _Calling(_scaled_together), (3,)),
    (lambda: _Calling(_mean_of_selection), (20,)),
)


def case_a_trace_follows_its_input(device):
    results = []
    for make, shape in _TRACED:
        model = _seeded(make, device).eval()
        first, second = (seeded_randn(seed, *shape).to(device) for seed in (1, 2))
        for mode in (torch.no_grad, torch.enable_grad):
            with mode(), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                results.append(torch.jit.trace(model, first)(second).detach())
    return results


def case_a_trace_keeps_the_value_of_an_outer_count(device):
    count = selected_rows(device).size(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        traced = torch.jit.trace(
            lambda x: (x * count)[:count] + x.new_ones(count), seeded_randn(1, 12).to(device)
        )
    return traced(seeded_randn(2, 12).to(device))


def _routed(x, router, experts):
    choice, result = (x @ router).argmax(-1), torch.zeros_like(x)
    for number, expert in enumerate(experts):
        (rows,) = torch.where(choice == number)
        result = result.index_add(0, rows, torch.tanh(x[rows] @ expert))
    return result


def _filtered(x, router, experts):
    """Its result has a count, and so has the gradient that comes back."""
    rows = x[(x @ router)[:, 0] > 0]
    return F.layer_norm(rows @ experts[0], (6,)).softmax(1) * rows / (rows.size(0) + 1)


def _nested(x, router, experts):
    rows = checkpoint(_filtered, x, router, experts, use_reentrant=False)
    return _routed(rows, router, experts)


def _train_checkpointed(device, block, is_reentrant):
    router = seeded_randn(1, 6, 3).to(device)
    experts = seeded_randn(2, 3, 6, 6).to(device).requires_grad_()
    optimizer, plans = torch.optim.SGD([experts], 0.1), []
    for step in range(7):
        x = seeded_randn(10 + step, 30, 6).to(device)
        with _staying_lazy(device):
            optimizer.zero_grad()
            y = checkpoint(block, x, router, experts, use_reentrant=is_reentrant)
            y.square().sum().backward()
            optimizer.step()
        plans.append(torch_bellows.counters()["plans"])
    assert plans[3] == plans[-1]
    return experts


def case_checkpointing_around_selections_computes_no_count(device):
    blocks = (_routed, _filtered, _nested)
    return [_train_checkpointed(device, block, way) for block in blocks for way in (False, True)]


def case_a_recomputation_that_selects_other_rows_raises(device):
    x, thresholds = seeded_randn(1, 12).to(device).requires_grad_(), [0.5, -0.5]
    try:
        y = checkpoint(lambda x: x[x > thresholds.pop()].sin().sum(), x, use_reentrant=False)
        y.backward()
        x.grad.cpu()
    except RuntimeError:
        return True
    return False


def case_deep_objects_are_saved(device):
    results = []
    for leaf in (torch.ones(1).to(device), selected_rows(device), selected_rows(device).size(0)):
        for is_zip in (True, False):
            nest, file = leaf, io.BytesIO()
            for _ in range(350):
                nest = [nest]
            torch.save(nest, file, _use_new_zipfile_serialization=is_zip)
            nest = torch.load(io.BytesIO(file.getvalue()))
            while isinstance(nest, list):
                (nest,) = nest
            results.append(nest)
    return results


def case_a_bad_batch_leaves_the_last_checkpoint(device):
    model = _seeded(lambda: nn.Sequential(nn.Embedding(10, 4), nn.BatchNorm1d(4)), device)
    results = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "last.pt")
        for is_zip in (True, False):
            torch.save(model.state_dict(), path, _use_new_zipfile_serialization=is_zip)
            before = path.read_bytes()
            try:
                model(torch.tensor([1, 2, 10]).to(device))
                torch.save(model.state_dict(), path, _use_new_zipfile_serialization=is_zip)
            except IndexError:
                results.append((path.read_bytes() == before, torch.load(path)["1.running_mean"]))
    return results
