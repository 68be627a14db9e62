"""Indexing, masks, sorting, counting and joining."""

import pytest
import torch
import torch.nn.functional as F

import torch_bellows
from tests.against_eager import (
    LARGE_RESULTS,
    cases,
    check,
    check_error,
    check_over_counts,
    randint,
    randn,
)

X = randn(5, 4, 3)
ROWS = randn(7, 4)
MASK = randn(5, 4, seed=1) > 0
INDEX = torch.tensor([3, 0, 3, 1])
DISTINCT = torch.tensor([2, 0, 3])
IMAGE = randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
WITH_NANS = torch.tensor([[1, torch.nan, -2, torch.nan], [4, 0.5, 3, -1], [torch.nan] * 4])
TABLE = randn(6, 3)
BAGS = (torch.tensor([1, 5, 2, 2, 0, 4, 2]), torch.tensor([0, 3, 3, 6]))


def written(x, subscript, values):
    x = x.clone()
    x[subscript] = values
    return x


def bags(mode, **options):
    return (lambda w, i, o: F.embedding_bag(i, w, o, mode=mode, **options), TABLE, *BAGS)


@cases(
    {
        "nonzero": (torch.nonzero, randint(2, 4, 3, 2)),
        "nonzero of a scalar": (torch.nonzero, torch.tensor(2)),
        "nonzero_static": (lambda m: torch.nonzero_static(m, size=15, fill_value=-3), MASK),
        "masked_select": (torch.masked_select, X, X > 0),
        "masked_select of rows": (torch.masked_select, X, MASK[..., None]),
        "masked_select of columns": (torch.masked_select, X, MASK[0, :3]),
        "masked_select of a scalar": (torch.masked_select, randn(), torch.tensor(True)),
        "masked_scatter": (torch.masked_scatter, X, X > 0, randn(8, 9)),
        "masked_scatter of rows": (torch.masked_scatter, X, MASK[..., None], randn(60)),
        "mask": (lambda x, m: x[m], X, MASK),
        "mask after a slice": (lambda x, m: x[:, m], X, MASK[:4, :3]),
        "number through a mask": (lambda x, m: written(x, m, 2.5), X, MASK),
        "rows through a mask": (lambda x, m: written(x, m, x[m].exp()), X, MASK),
        "one row through a mask": (written, X, MASK, randn(1, 3)),
        "columns through a mask": (
            lambda x, m, v: written(x, (..., m), v),
            X,
            X[0] > 0,
            randn(5, 1),
        ),
        "sum through a mask": (lambda x, m, v: x.index_put((m,), v, True), X, MASK, randn(3)),
    }
)
def test_masks(case):
    check(*case)


@cases(
    {
        "negative": (lambda x, i: x[i - 4], X, INDEX),
        "adjacent": (lambda x, i: x[:, i[:, None], i % 3], X, INDEX),
        "separated": (lambda x, i: x[i, :, i % 3], X, INDEX),
        "on the host": (lambda x: x[:, [2, 0]], X),
        "channels last": (lambda x, i: x[i % 2], IMAGE, INDEX),
        "transposed index": (lambda x, i: x[i.t()], X, randint(5, 2, 3)),
        "empty": (lambda x, i: x[:, i], X, randint(4, 0, 5)),
        "put": (written, X, DISTINCT, randn(4, 1)),
        "accumulate": (lambda x, i, v: x.index_put((i, i), v, True), X, INDEX, randn(4, 3)),
        "accumulate bool": (lambda x, i, v: x.index_put((i,), v, True), MASK, INDEX, MASK[1:]),
        "index_select": (lambda x, i: x.index_select(1, i.int()), X, INDEX),
        "index_add": (lambda x, i, v: x.index_add(1, i, v, alpha=0.5), X, INDEX, X * 2),
        "index_copy": (lambda x, i, v: x.index_copy(0, i, v), X, DISTINCT, randn(3, 4, 3)),
        "index_fill": (lambda x, i: x.index_fill(1, i - 4, 7), X, INDEX),
        "gather": (lambda x, i: x.gather(1, i), X, randint(4, 3, 6, 2)),
        "gather one": (lambda x, i: x.gather(1, i), ROWS, randint(4, 7, 1)),
        "scatter": (lambda x, i, v: x.scatter(1, i, v), ROWS, ROWS.argsort(1), ROWS * 2),
        "scatter a number": (lambda x, i: x.scatter(0, i, 3.0), ROWS, randint(7, 2, 3)),
        "scatter_add": (
            lambda x, i, v: x.scatter_add(0, i, v),
            ROWS,
            randint(7, 9, 4),
            randn(9, 4),
        ),
        "take": (torch.take, X, randint(60, 2, 3) - 30),
        "put flat": (lambda x, i, v: x.put(i, v, True), X, INDEX, randn(2, 2)),
        "embedding": (lambda w, i: F.embedding(i, w, 3, scale_grad_by_freq=True), TABLE, INDEX),
        "renorm": (lambda w, i: F.embedding(i, w.clone(), max_norm=1.0), TABLE, INDEX),
        "bag sum": bags("sum"),
        "bag mean": bags("mean", padding_idx=2),
        "bag max": bags("max", padding_idx=5),
        "bag weights": (
            lambda w, i, o, s: F.embedding_bag(i, w, o, mode="sum", per_sample_weights=s),
            *(TABLE, *BAGS, randn(7)),
        ),
    }
)
def test_indices(case):
    check(*case)


@pytest.mark.parametrize("include_self", [False, True])
@pytest.mark.parametrize("name", ["sum", "prod", "mean", "amax", "amin"])
def test_scatter_reduce(name, include_self):
    def reduce(x, index, source):
        return x.scatter_reduce(0, index, source, name, include_self=include_self)

    # The gradient of a product asks on the host whether there are zeros.
    check(reduce, ROWS, randint(7, 9, 4), randn(9, 4), gradients=name != "prod")
    check(reduce, randint(9, 7, 4) - 4, randint(7, 9, 4), randint(9, 9, 4) - 4)


@cases(
    {
        "sort": (lambda x: x.sort(dim=1, descending=True), IMAGE),
        "stable sort": (lambda x: x.sort(stable=True), randint(3, 4, 9)),
        "topk": (lambda x: x.topk(2, dim=0, largest=False), X),
        "kthvalue": (lambda x: x.kthvalue(3, dim=1), X),
        "median": (lambda x: (x.detach().median(), x.median(1, keepdim=True)), X),
        "searchsorted": (torch.searchsorted, X.sort().values, randn(5, 4, 6)),
        "bucketize": (
            lambda x, b: torch.bucketize(x, b, right=True, out_int32=True),
            *(randint(700, 40), torch.arange(300) * 2),
        ),
        "unique": (lambda x: x.unique(return_inverse=True, return_counts=True), randint(9, 4, 5)),
        "unique rows": (lambda x: x.unique(True, True, True, dim=1), randint(2, 3, 12)),
        "unique_consecutive": (lambda x: x.unique_consecutive(True, True), randint(2, 12)),
        "bincount": (lambda x: x.bincount(minlength=3), randint(9, 20)),
        "weighted bincount": (lambda x, w: x.bincount(w.detach()), randint(9, 20), randn(20)),
        "repeat_interleave": (lambda x, n: x.repeat_interleave(n, dim=1), X, INDEX),
        "histc": (lambda x: (x.detach().histc(5), x.detach().histc(4, -1, 1)), X),
    }
)
def test_sorting_and_counting(case):
    check(*case)


@pytest.mark.parametrize("initial", [None, 0.25])
@pytest.mark.parametrize("name", ["sum", "mean", "max", "min"])
def test_segment_reduce(name, initial):
    def reduce(x, lengths, offsets):
        both = {"lengths": lengths}, {"offsets": offsets}
        return [torch.segment_reduce(x, name, initial=initial, **given) for given in both]

    with_ties = ROWS.round()
    check(reduce, with_ties, torch.tensor([3, 0, 4]), torch.tensor([1, 1, 4, 6]))


@pytest.mark.parametrize("name", ["prod", "mean", "max"])
def test_each_row_has_its_own_segments(name):
    def reduce(x, lengths):
        return torch.segment_reduce(x, name, lengths=lengths, axis=1, initial=0.5)

    with_zeros = randn(2, 6, 3).round()
    check(reduce, with_zeros, torch.tensor([[2, 0, 4], [3, 2, 1]]))


@pytest.mark.parametrize("lengths", [[3, 3], [9, -2], [3, 5]])
def test_segments_that_do_not_cover_the_rows(lengths):
    check_error(lambda x, n: torch.segment_reduce(x, "sum", lengths=n), ROWS, torch.tensor(lengths))


@pytest.mark.parametrize("offset", [-9, -1, 0, 2, 9])
@pytest.mark.parametrize("indices", [torch.triu_indices, torch.tril_indices])
def test_indices_of_a_triangle(indices, offset):
    check(lambda x: indices(*x.shape, offset, device=x.device), ROWS)


def test_nans_sort_last():
    def order_statistics(x):
        return x.sort(stable=True), x.median(1), x.nanmedian(1)[0], x.median(), x.nanmedian()

    check(order_statistics, WITH_NANS, gradients=False)


def test_histc_takes_integers():
    check(
        lambda x: x.histc(4, 0, 3),
        randint(4, 30).int(),
        reference=lambda x: x.float().histc(4, 0, 3).int(),
    )


def narrow_copy(x):
    """PyTorch 2.11 has no gradient for it, on any device."""
    return (x if torch.__version__ >= "2.14" else x.detach()).narrow_copy(1, -3, 2)


@cases(
    {
        "cat": (lambda a, b, c: torch.cat([a, b, c], 1), X, torch.empty(0), randint(3, 5, 2, 3)),
        "cat channels last": (lambda x: torch.cat([x, x * 2], 1), IMAGE),
        "stack": (lambda x: (torch.stack([x, -x], 1), torch.stack([x, -x], -1)), IMAGE),
        "repeat": (lambda x: x.repeat(2, 1, 3, 2), X),
        "flip": (lambda x: x.flip(1, -1), IMAGE),
        "roll": (lambda x: (x.roll((1, -5), (0, 2)), x.roll(7)), X),
        "pad": (lambda x: F.pad(x, (2, -1, 0, 1), value=3), IMAGE),
        "slices": (lambda x: (x[1:4, ::2], x[-2], x[..., 1], x[3:1]), X),
        "diagonal": (lambda x: (x.diagonal(-1, 2, 0), x.diag_embed(1, 0, 2)), X),
        "unfold": (lambda x: x.unfold(0, 3, 2), X),
        "slice_scatter": (lambda x, v: x.slice_scatter(v, 0, 1, None, 2), X, randn(2, 4, 3)),
        "select_scatter": (lambda x, v: x.select_scatter(v, 1, -1), X, randn(5, 3)),
        "scatters into gaps": (
            lambda x, v: (x[..., 0].select_scatter(v, 0, 1), x[..., 0].diagonal_scatter(v)),
            *(X, randn(4)),
        ),
        "narrow_copy": (narrow_copy, X),
        "unfolded scalar": (lambda x: x.unfold(0, 1, 1), torch.tensor(2.0)),
        "empty index": (lambda x, i: (x.gather(1, i), x.scatter(1, i, 2)), X, INDEX[:0]),
    }
)
def test_joining(case):
    check(*case)


@cases(
    {
        "masked twice": (lambda x: x[x[:, 0] > 0],),
        "masked_select": (lambda x: x.masked_select(x > 0),),
        "written": (lambda x: written(x, x > 0, 0.0),),
        "columns": (lambda x, i: (x[:, i], x.index_select(1, i)), INDEX),
        "gather": (lambda x: x.gather(1, x.argsort(1)),),
        "segments": (lambda x: x.new_zeros(4, 4).index_add(0, x.argmax(1), x),),
        "bags": (lambda x, w: F.embedding_bag(x.argsort(1), w), TABLE),
        "unique rows": (lambda x: (x > 0).unique(dim=0, return_counts=True),),
        "sort": (lambda x: x.sort(0).values.cumsum(0),),
        "topk": (lambda x: x.topk(2),),
        "unique": (lambda x: x.argmax(1).unique(return_inverse=True, return_counts=True),),
        "bincount": (lambda x: x.argmax(1).bincount(),),
        "repeat_interleave": (lambda x: x.repeat_interleave(x.argmax(1), dim=0),),
        "searchsorted": (lambda x, v: torch.searchsorted(x[:, 0].sort()[0], v), randn(5)),
        "joined": (lambda x: torch.cat([x, x.flip(0), x.roll(2, 0), F.pad(x, (0, 0, 1, 2))]),),
        "sliced": (lambda x: torch.cat([x[1:], x[:-1], x[::2], x[-2:]]),),
    }
)
def test_over_a_count(case):
    check_over_counts(case[0], ROWS, *case[1:])


@cases(
    {
        "index": (lambda x, i: x[i + 2], X, INDEX),
        "index_put": (lambda x, i: written(x, i - 6, 1.0), X, INDEX),
        "mask of another shape": (lambda x, m: x[m.t()], X, MASK),
        "more values than places": (written, X, MASK, randn(19, 3)),
        "too short a source": (torch.masked_scatter, X, X > 0, randn(2)),
        "index_select": (lambda x, i: x.index_select(0, -i), X, INDEX),
        "index_select of columns": (lambda x, i: x.index_select(1, i + 1), X, INDEX),
        "index_add": (lambda x, i: x.index_add(0, i + 2, x[:4]), X, INDEX),
        "index_add to a vector": (lambda x, i: x.index_add(0, i + 2, x[:4]), randn(5), INDEX),
        "gather": (lambda x, i: x.gather(0, i + 2), randn(5), INDEX),
        "scatter": (lambda x, i: x.scatter(0, -i, 1.0), randn(5), INDEX),
        "take": (torch.take, X, INDEX * 20),
        "embedding": (lambda w, i: F.embedding(i * 2, w), TABLE, INDEX),
        "bag offsets": (lambda w, i, o: F.embedding_bag(i, w, o * 2), TABLE, *BAGS),
        "bincount": (lambda x: (x - 1).bincount(), INDEX),
        "negative repeats": (lambda n: torch.repeat_interleave(n - 1), INDEX),
        "wrong output_size": (lambda n: torch.repeat_interleave(n, output_size=3), INDEX),
        "topk of too few": (lambda x: x[x > 1].topk(30), X),
        "cat of other counts": (lambda x: torch.cat([x[x > 1][None], x[x > 0][None]]), X),
    }
)
def test_errors(case):
    check_error(*case)


INTO_NOTHING = {
    "subscript": lambda x, i: x[i],
    "assignment": lambda x, i: written(x, i, 1.0),
    "index_fill": lambda x, i: x.index_fill(0, i, 1.0),
    "index_add": lambda x, i: x.index_add(0, i, i.float()),
    "gather": lambda x, i: x.gather(0, i),
    "scatter": lambda x, i: x.scatter(0, i, 1.0),
    "take": torch.take,
    "put": lambda x, i: x.put(i, i.float()),
}


@pytest.mark.parametrize("function", INTO_NOTHING.values(), ids=INTO_NOTHING.keys())
def test_an_index_into_an_empty_dimension_raises_at_once(function, device):
    with pytest.raises((IndexError, RuntimeError)) as eager:
        function(torch.empty(0), INDEX)
    with pytest.raises(eager.type):
        function(torch.empty(0, device=device), INDEX.to(device))
    check(function, torch.empty(0), INDEX[:0], gradients=False)


def test_values_that_do_not_fit_a_count_name_the_assignment(device):
    with pytest.raises(RuntimeError, match="shape mismatch: value tensor of size 19"):
        written(X.to(device), MASK.to(device), randn(19, 3).to(device)).cpu()


def test_number_through_a_mask_counts_nothing():
    x, mask = X.to("bellows"), MASK.to("bellows")
    assert "nonzero" in torch_bellows.graph_text(x[mask]).lower()
    assert "nonzero" not in torch_bellows.graph_text(written(x, mask, 0.0)).lower()


def test_one_hot_over_a_count():
    check_over_counts(lambda labels: F.one_hot(labels, 5), randint(5, 7, 2))
    check_error(lambda labels: F.one_hot(labels[labels > 0], 3), INDEX)


def test_soft_targets_over_a_count():
    check_over_counts(lambda x: F.cross_entropy(x, x.softmax(1), label_smoothing=0.1), ROWS)


def test_dropping_channels_over_a_count():
    x = torch.ones(50, 8, 3).to("bellows")
    with torch_bellows.strict():
        dropped = F.dropout1d(x[x[:, 0, 0] > 0], 0.5)
    assert set(dropped.sum(-1).flatten().tolist()) == {0, 6}


@cases(
    {
        "rows": lambda x, t: x[t],
        "columns": lambda x, t: x[..., t],
        "from the end": lambda x, t: x[:, -1 - t],
        "windows": lambda x, t: x[:, t : t + 3].sum(1),
        "strided windows": lambda x, t: x[..., t : t + 4 : 2].sum(-1),
    }
)
def test_a_loop_over_slices_compiles_nothing_for_more_turns(case):
    def loop(x, turns):
        state = torch.zeros_like(case(x, 0))
        for t in range(turns):
            state = case(x, t) * (t + 2) + state.softmax(0)
        return state

    for turns in (6, 7, 15, 22):
        counters = check(
            lambda x, turns=turns: loop(x, turns), randn(26, 27, 28), gradient_room=LARGE_RESULTS
        )
        assert turns < 10 or counters["compiles"] == 0, turns
