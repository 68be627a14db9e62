"""Which indices need a check, and where an error that is found early is raised."""

from textwrap import dedent

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torch_bellows
from tests.compare import assert_same
from tests.support import run_python, seeded_randn

CLASSES = 7
TABLE = seeded_randn(0, CLASSES, 3)
SCORES = seeded_randn(1, 4, CLASSES)


def has_check(*tensors):
    return "check(" in torch_bellows.graph_text(*tensors)


def computed(x):
    torch_bellows.sync()
    return x


# Each takes four indices from 0 to 6, and keeps them good.
INDEX_ROUTES = {
    "as uploaded": lambda ids: ids,
    "a view": lambda ids: ids.view(2, 2).t()[:, 1:].flatten(),
    "narrowed and widened": lambda ids: ids.int().long(),
    "a selection": lambda ids: ids[ids != 3],
    "joined and padded": lambda ids: F.pad(torch.cat([ids, ids]), (1, 0), value=6),
    "filled": lambda ids: ids.masked_fill(ids == 3, 0),
    "shifted": lambda ids: 6 - ids,
    "clamped": lambda ids: (ids.float() * 9).long().clamp(0, 6),
    "computed earlier": lambda ids: computed(ids.flip(0)),
}


@pytest.mark.parametrize("route", INDEX_ROUTES.values(), ids=INDEX_ROUTES.keys())
def test_an_index_from_the_host_needs_no_check(route, device):
    ids = torch.tensor([0, 6, 3, 2])
    rows = F.embedding(route(ids.to(device)), TABLE.to(device))
    assert not has_check(rows)
    assert_same(rows, F.embedding(route(ids), TABLE))


BAD_ROUTES = {
    "shifted up": lambda ids: ids + 1,
    "shifted down": lambda ids: ids - 1,
    "padded": lambda ids: F.pad(ids, (0, 1), value=7),
    "filled": lambda ids: ids.masked_fill(ids == 3, -1),
    "written": lambda ids: ids.index_put_((ids[:1].clone(),), torch.tensor(7, device=ids.device)),
    "added to": lambda ids: ids.index_add_(0, ids.new_ones(1), ids.new_ones(1)),
    "written by a fallback": lambda ids: ids.gcd_(ids * 0).lcm_(ids * 0 + 7),
    "wrapped by a cast": lambda ids: (ids + 250).to(torch.int8).long(),
    "wrapped by a product": lambda ids: (ids * 2**62).clamp(max=6),
    "read as other bytes": lambda ids: (ids * 2**33).clamp(max=2**40).view(torch.int32),
    "computed earlier": lambda ids: computed(ids + 1),
}


@pytest.mark.parametrize("route", BAD_ROUTES.values(), ids=BAD_ROUTES.keys())
def test_an_index_that_went_bad_on_the_device_raises_at_the_read(route, device):
    ids = torch.tensor([0, 6, 3, 2])
    with pytest.raises(IndexError):
        F.embedding(route(ids.clone()), TABLE)
    rows = F.embedding(route(ids.to(device)), TABLE.to(device))
    with pytest.raises(IndexError):
        rows.cpu()


@pytest.mark.parametrize(
    "labels, ignored, is_good",
    [
        ([0, -100, 6, -100], -100, True),
        ([-100] * 4, -100, True),
        ([255, 0, 6, 255], 255, True),
        ([-100, -1, 6, 0], -100, False),
        ([-100, -101, 6, 0], -100, False),
        ([255, 7, 6, 0], 255, False),
        ([-100, 0, 7, 0], -100, False),
    ],
)
def test_only_the_ignored_label_is_left_out_of_the_range(labels, ignored, is_good, device):
    labels = torch.tensor(labels)
    loss = F.cross_entropy(SCORES.to(device), labels.to(device), ignore_index=ignored)
    assert has_check(loss) != is_good
    if is_good:
        assert_same(loss, F.cross_entropy(SCORES, labels, ignore_index=ignored))
    else:
        pytest.raises(IndexError, loss.item)


@pytest.mark.parametrize("index, is_good", [([-7, 6], True), ([-8, 0], False), ([7, -1], False)])
def test_a_subscript_may_count_from_the_end(index, is_good, device):
    rows = TABLE.to(device)[index]
    assert has_check(rows) != is_good
    assert_same(rows, TABLE[index]) if is_good else pytest.raises(IndexError, rows.cpu)


def test_a_step_with_an_embedding_and_a_cross_entropy_is_one_execution(device):
    model = nn.Sequential(nn.Embedding(CLASSES, 3), nn.Linear(3, CLASSES)).to(device)
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(3):
        words = torch.randint(CLASSES, (4, 9))
        labels = words.masked_fill(words < 2, -100).to(device)[:, 1:]
        is_counted = labels != -100
        optimizer.zero_grad()
        F.cross_entropy(model(words.to(device)[:, :-1])[is_counted], labels[is_counted]).backward()
        optimizer.step()
    assert torch_bellows.counters()["executions"] == 3


def test_work_that_runs_early_to_free_memory_raises_where_it_would_have(device):
    total = torch.zeros(3).to(device)
    total += (TABLE.to(device) * 2)[torch.tensor([CLASSES]).to(device)][0]
    for _ in range(8):
        assert (torch.ones(2**20).to(device) * 2).sum().item() == 2**21
        torch.ones(2**20).to(device).sum()
    with pytest.raises(IndexError):
        total.cpu()
    torch_bellows.sync()
    assert total.tolist() == [0, 0, 0]


def test_a_step_whose_tensors_fit_only_one_by_one_is_not_counted():
    source = """
        import pathlib, resource
        import torch, torch_bellows

        layers = torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(12))).to("bellows")
        optimizer, seen = torch.optim.Adam(layers.parameters()), torch.zeros(4).to("bellows")

        def step(rows):
            optimizer.zero_grad()
            seen.add_(1)
            x = torch.arange(rows * 64.0, device="bellows").sin().view(rows, 64)
            for layer in layers:
                x = layer(x - x.mean(0))
            loss = x.square().mean()
            seen.add_(loss.detach() * 0)
            loss.backward()
            optimizer.step()

        step(4096), step(4096)
        torch.accelerator.empty_cache()
        pages = int(pathlib.Path("/proc/self/statm").read_text().split()[0])
        mapped = pages * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + 2**28, resource.RLIM_INFINITY))
        before = layers[0].weight.detach().cpu()
        try:
            step(2**18)
        except torch.OutOfMemoryError:
            print("refused", torch.equal(layers[0].weight.detach().cpu(), before), seen[0].item())
        step(4096)
        print({state["step"].item() for state in optimizer.state.values()})
    """
    assert run_python("-c", dedent(source)).stdout == "refused True 3.0\n{3.0}\n"


def test_an_error_that_printing_raised_leaves_function_transforms_on(device):
    ones = torch.ones(2, 2, 2).to(device)
    excluded = str(torch._C._dispatch_tls_local_exclude_set())
    with pytest.raises(IndexError) as kept:
        repr(ones[(ones.exp() * 9).long()])
    assert str(torch._C._dispatch_tls_local_exclude_set()) == excluded, kept
    assert_same(torch.vmap(torch.vmap(torch.sin))(ones), torch.ones(2, 2, 2).sin())
