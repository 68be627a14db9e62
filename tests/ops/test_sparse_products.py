"""Products of sparse and dense matrices are compiled, with their gradients."""

import pytest
import torch
from torch import nn

import torch_bellows
from tests.against_eager import check, check_error, check_over_counts, randn
from tests.device.support import assert_as_eager
from tests.memory.peaks import MIB, PeakMemory

pytestmark = pytest.mark.filterwarnings(
    "ignore:Sparse .* beta state", "ignore:Sparse invariant checks"
)

LAYOUTS = {"coo": torch.sparse_coo, "csr": torch.sparse_csr, "csc": torch.sparse_csc}


def matrix(layout, rows=5, columns=7, least=0.5):
    dense = randn(rows, columns)
    return (dense * (dense > least)).to_sparse(layout=LAYOUTS[layout])


def in_every_form(a, x, y):
    return (
        torch.sparse.mm(a, x),
        a.t() @ y,
        y.t() @ a,
        torch.spmm(a, x.t().contiguous().t()),
        a.mv(x[:, 0]),
        torch.addmm(x[0], a, x, beta=0.5, alpha=2),
        torch.sparse.addmm(y * torch.nan, a, x, beta=0),
        y.clone().addmm_(a, x),
    )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_products_and_the_dense_gradients(layout):
    a = matrix(layout)
    check(lambda x, y: in_every_form(a.to(x.device), x, y), randn(7, 3), randn(5, 3))


@pytest.mark.parametrize("layout", ["coo", "csr"])
def test_a_matrix_with_no_entries(layout):
    a = matrix(layout, least=9).double()
    check(lambda x: a.to(x.device) @ x, randn(7, 3, dtype=torch.float64))


def test_repeated_entries_add_up_in_an_out_argument():
    def product(indices, values, x):
        a = torch.sparse_coo_tensor(indices, values, (2, 3))
        return torch.mm(a, x, out=x.new_empty(0)), a.to_dense()

    indices = torch.tensor([[1, 0, 1, 1], [2, 0, 2, 1]])
    check(product, indices, randn(4), randn(3, 2), gradients=False)


@pytest.mark.parametrize("layout", ["coo", "csr"])
def test_the_gradient_of_values_that_two_layers_use(layout):
    a = matrix(layout, 6, 6)

    def layers(values, x):
        if a.is_sparse:
            indices = a.indices().to(x.device)
            weighted = torch.sparse_coo_tensor(indices, values, a.shape, is_coalesced=True)
        else:
            indices = a.crow_indices().to(x.device), a.col_indices().to(x.device)
            weighted = torch.sparse_csr_tensor(*indices, values, a.shape, device=x.device)
        return torch.sparse.mm(weighted, torch.sparse.mm(weighted, x).tanh())

    check(layers, a.values(), randn(6, 3))


def test_a_sampled_product_and_its_gradients():
    a = matrix("csr")

    def sampled(x, y):
        return torch.sparse.sampled_addmm(a.to(x.device), x, y, beta=0.5, alpha=2).values()

    check(sampled, randn(5, 3), randn(3, 7))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_dense_factor_over_a_count(layout):
    a = matrix(layout)
    check_over_counts(lambda x: x @ a.to(x.device), randn(6, 5), strides=False)


def test_coalescing_forces_only_the_number_of_entries():
    def program(device):
        values = torch.randn(20).to(device).requires_grad_()
        a = torch.sparse_coo_tensor(torch.randint(4, (2, 20)).to(device), values, (4, 4))
        x = torch.randn(4, 3).to(device)
        torch.sparse.mm(a, torch.sparse.mm(a, x).tanh()).sum().backward()
        coalesced = a.detach().coalesce()
        return values.grad, coalesced.indices(), coalesced.values()

    assert_as_eager(program)
    assert torch_bellows.counters()["fallbacks"] == 0


@pytest.mark.parametrize("layout", ["coo", "csr"])
def test_a_graph_network_compiles_once_for_graphs_of_any_size(layout):
    def train(device):
        layers = nn.ModuleList([nn.Linear(4, 16), nn.Linear(16, 3)]).to(device)
        optimizer = torch.optim.SGD(layers.parameters(), 0.1)
        for step, (nodes, least) in enumerate([(40, 1.0), (44, 0.9), (50, 1.2), (42, 1.1)]):
            torch_bellows.reset_counters()
            a = matrix(layout, nodes, nodes, least).to(device)
            hidden = torch.sparse.mm(a, layers[0](torch.randn(nodes, 4).to(device))).relu()
            labels = torch.randint(3, (nodes,)).to(device)
            optimizer.zero_grad()
            nn.functional.cross_entropy(a @ layers[1](hidden) / 50, labels).backward()
            optimizer.step()
            counters = torch_bellows.counters()
            assert counters["fallbacks"] == counters["forced_sizes"] == 0
            assert counters["executions"] <= 1
            assert step < 2 or counters["compiles"] == 0
        return list(layers.parameters())

    assert_as_eager(train)


def test_a_product_stores_no_row_for_each_entry(device):
    nodes, entries, width = 1000, 100_000, 128
    indices = torch.randint(nodes, (2, entries))
    a = torch.sparse_coo_tensor(indices, torch.rand(entries), (nodes, nodes)).to(device)
    x = randn(nodes, width).to(device).requires_grad_()
    with PeakMemory() as peak:
        torch.sparse.mm(a, x).square().sum().backward()
        torch_bellows.sync(wait=True)
    assert torch_bellows.counters()["fallbacks"] == 0
    assert peak.bytes < 8 * MIB < entries * width * 4


def test_mistakes_raise_as_in_eager():
    def product(indices, x):
        return torch.sparse_coo_tensor(indices, x.new_ones(1), (2, 3), check_invariants=False) @ x

    check_error(product, torch.tensor([[0], [3]]), randn(3, 2))
    check_error(product, torch.tensor([[2], [0]]), randn(3, 2))
    check_error(product, torch.tensor([[0], [0]]), randn(4, 2))
    check_error(lambda x: matrix("coo").to(x.device) @ x.double(), randn(7, 2))
