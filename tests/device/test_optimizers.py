import inspect

import pytest
import torch
from torch import nn

import torch_bellows
from tests.compare import assert_same
from tests.device.support import assert_as_eager, batch, classifier, gradients, loss_of

SPECIAL = (torch.optim.Optimizer, torch.optim.SparseAdam)


def every_optimizer():
    for kind in vars(torch.optim).values():
        if (
            inspect.isclass(kind)
            and issubclass(kind, torch.optim.Optimizer)
            and kind not in SPECIAL
        ):
            yield pytest.param(kind, {}, id=kind.__name__)
            for form in ("foreach", "fused"):
                if form in inspect.signature(kind).parameters:
                    yield pytest.param(kind, {form: True}, id=f"{kind.__name__}-{form}")


@pytest.mark.parametrize(("kind", "options"), list(every_optimizer()))
def test_optimizer_follows_eager(kind, options):
    def program(device):
        weight = nn.Parameter(torch.randn(5, 3).to(device))
        target = torch.randn(5, 3).to(device)
        extra = {torch.optim.SGD: {"momentum": 0.9}, torch.optim.LBFGS: {"max_iter": 3}}
        optimizer = kind([weight], lr=0.05, **options, **extra.get(kind, {}))

        def closure():
            optimizer.zero_grad()
            loss = (weight - target).square().sum()
            loss.backward()
            return loss

        for _ in range(3):
            optimizer.step(closure)
        return weight

    assert_as_eager(program)


@pytest.mark.parametrize("foreach", [None, False, True])
def test_gradient_clipping(foreach):
    def program(device):
        model = classifier(device)
        loss_of(model, *batch(device)).backward()
        norms = [
            nn.utils.clip_grad_norm_(model.parameters(), limit, order, foreach=foreach)
            for limit, order in [(0.2, 2), (0.05, "inf"), (100, 1)]
        ]
        nn.utils.clip_grad_value_(model.parameters(), 0.01, foreach=foreach)
        return norms, gradients(model)

    assert_as_eager(program)


@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.Adagrad, torch.optim.SparseAdam])
@pytest.mark.parametrize("table", [nn.Embedding, nn.EmbeddingBag])
def test_sparse_embedding_gradients(table, kind):
    def program(device):
        model = table(20, 4, sparse=True).to(device)
        options = {"momentum": 0.9} if kind is torch.optim.SGD else {}
        optimizer = kind(model.parameters(), lr=0.1, **options)
        for _ in range(2):
            optimizer.zero_grad()
            for words in torch.randint(20, (2, 6, 3)).to(device):
                model(words[words[:, 0] > 4]).square().sum().backward()
            optimizer.step()
        assert model.weight.grad.is_sparse and model.weight.grad.device.type == device
        return model.weight, model.weight.grad.to_dense()

    assert_as_eager(program)


def test_sparse_tensors_run_through_the_fallback():
    def program(device):
        dense = torch.randn(4, 5).relu().to(device)
        places, values = torch.tensor([[0, 3, 0], [1, 2, 1]]), torch.randn(3)
        made = torch.sparse_coo_tensor(places, values, (4, 5), device=device, check_invariants=True)
        moved = torch.eye(4, 5).to_sparse().to(device)
        total = (made + dense.to_sparse()).coalesce()
        total.values().mul_(2)
        total.add_(moved).mul_(dense[dense > 0].size(0))
        return made.coalesce(), total.to_dense(), total.t() @ dense, dense + moved

    assert_as_eager(program)
    assert torch_bellows.counters()["fallbacks"] > 0


@pytest.mark.filterwarnings("error:Dynamo does not know")
def test_a_compiled_optimizer_step_on_the_cpu_is_still_one_graph():
    model, graphs = classifier("cpu"), []
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    loss_of(model, *batch("cpu")).backward()
    expected = [(p - 0.1 * p.grad).detach() for p in model.parameters()]

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    torch.compile(lambda: optimizer.step(), backend=backend)()
    assert_same(list(model.parameters()), expected)
    assert len(graphs) == 1
