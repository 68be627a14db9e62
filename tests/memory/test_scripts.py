"""The loops that scripts have around their steps need about eager's memory, with no `sync()`."""

import functools

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import torch_bellows
from tests.compare import Room, assert_same
from tests.memory.peaks import MIB, PeakMemory, assert_within_eager_memory
from tests.support import seeded_randn

WORDS = 4096
LONG_SUMS = Room("sums over thousands of words, and then over batches", rtol=1e-4, atol=1e-5)
within_eager_memory = functools.partial(
    assert_within_eager_memory, assert_same=functools.partial(assert_same, room=LONG_SUMS)
)


def tagger(device):
    """Its scores for a batch take 4 MiB."""
    torch.manual_seed(0)
    return nn.Sequential(nn.Embedding(50, 8), nn.Linear(8, WORDS)).to(device)


def tokens(device, seed, length=256):
    return torch.randint(50, (length,), generator=torch.Generator().manual_seed(seed)).to(device)


def loss_read_and_hits_summed(batches):
    losses, hits = [], 0
    for scores, labels in batches:
        losses.append(F.cross_entropy(scores, labels).item())
        hits += (scores.argmax(-1) == labels).sum()
    return torch.tensor(losses), hits


def both_summed(batches):
    total, hits = 0, 0
    for scores, labels in batches:
        total += F.cross_entropy(scores, labels)
        hits += (scores.argmax(-1) == labels).sum()
    return total, hits


def predictions_appended(batches):
    losses, predictions = [], []
    for scores, labels in batches:
        predictions.append(scores.argmax(-1))
        losses.append(F.cross_entropy(scores, labels).item())
    return torch.tensor(losses), torch.cat(predictions)


def last_row_cloned(batches):
    rows = []
    for scores, _ in batches:
        rows.append(scores[-1].clone())
        rows[-1].argmax().item()
    return torch.stack(rows)


def last_row_cloned_and_never_read(batches):
    return torch.stack([scores[-1].clone() for scores, _ in batches])


def tally_by_an_index_that_needs_a_check(batches):
    tally = None
    for scores, labels in batches:
        tally = scores.new_zeros(WORDS) if tally is None else tally
        tally.index_add_(0, scores.argmax(-1), torch.ones_like(scores[:, 0]))
        F.cross_entropy(scores, labels).item()
    return tally


EVALUATIONS = [
    loss_read_and_hits_summed,
    both_summed,
    predictions_appended,
    last_row_cloned,
    last_row_cloned_and_never_read,
    tally_by_an_index_that_needs_a_check,
]


@pytest.mark.parametrize("evaluate", EVALUATIONS)
@torch.no_grad()
def test_an_evaluation_holds_about_one_batch(evaluate):
    def make_loop(device):
        model, batches = tagger(device), (tokens(device, seed) for seed in range(48))
        return lambda: evaluate((model(labels), labels) for labels in batches)

    within_eager_memory(make_loop)
    assert torch_bellows.counters()["plans"] <= 8


def accumulation(device, reads_loss=False, lengths=(256,) * 48):
    model = tagger(device)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    def step():
        optimizer.zero_grad()
        for seed, length in enumerate(lengths):
            labels = tokens(device, seed, length)
            loss = F.cross_entropy(model(labels), labels) / len(lengths)
            loss.backward()
            if reads_loss:
                loss.item()
        optimizer.step()
        return model.state_dict()

    return step


@pytest.mark.parametrize("reads_loss", [False, True])
def test_gradient_accumulation_holds_one_micro_batch(reads_loss):
    within_eager_memory(functools.partial(accumulation, reads_loss=reads_loss))
    assert torch_bellows.counters()["plans"] <= 6


def test_micro_batches_with_checks_keep_one_version_of_each_gradient():
    def make_loop(device):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(1200, 1200), nn.Tanh(), nn.Linear(1200, 1200)).to(device)

        def loop():
            for seed in range(24):
                scores = model(seeded_randn(seed, 8, 1200).to(device))
                F.cross_entropy(scores, scores.detach().argmax(1)).backward()
            return [parameter.grad for parameter in model.parameters()]

        return loop

    within_eager_memory(make_loop)


def test_a_chain_of_products_does_not_pack_its_weight_for_all_at_once():
    def make_loop(device):
        weight, start = torch.eye(1024).roll(1, 0).to(device), seeded_randn(0, 256, 1024).to(device)
        return lambda: functools.reduce(torch.mm, [start] + [weight] * 30)

    within_eager_memory(make_loop)


def test_the_cuts_of_a_step_stay_where_they_are_as_lengths_change(device):
    def plans_for(lengths):
        torch_bellows.reset_counters()
        accumulation(device, lengths=lengths)()
        assert torch_bellows.counters()["executions"] > 1
        return torch_bellows.counters()["plans"]

    for first in (300, 330, 360):
        plans_for([first + turn * 37 % 90 for turn in range(8)])
    assert plans_for([450 - turn * 19 for turn in range(8)]) == 0


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing_saves_memory(reentrant, device):
    def peak(run_layer):
        torch.manual_seed(0)
        layers = [nn.TransformerEncoderLayer(64, 2, 256, 0.0, "gelu") for _ in range(12)]
        optimizer = torch.optim.SGD(nn.ModuleList(layers).to(device).parameters(), 0.01)
        with PeakMemory() as memory:
            hidden = seeded_randn(0, 64, 32, 64).to(device).requires_grad_()
            for layer in layers:
                hidden = run_layer(layer, hidden)
            hidden.square().mean().backward()
            optimizer.step()
        return memory.bytes

    checkpointed = functools.partial(checkpoint, use_reentrant=reentrant)
    assert peak(checkpointed) < peak(lambda layer, hidden: layer(hidden)) / 2


def test_a_total_of_dependent_terms_does_not_keep_them_all():
    def make_loop(device):
        weight, start = (seeded_randn(0, 64, 64) / 8).to(device), seeded_randn(1, 16384, 64)

        def loop():
            state, total = start.to(device), 0
            for _ in range(40):
                state = state @ weight
                total = total + state / 64
            return total.mean(0)

        return loop

    within_eager_memory(make_loop)


def test_storages_that_are_resized_to_nothing_are_freed():
    """As sharded training does with each weight that it has gathered."""

    def run(device):
        x, weights = torch.ones(1024, device=device), []
        for seed in range(24):
            weights.append((seeded_randn(seed, 1024, 1024) / 32).to(device))
            x = weights[-1] @ x
            weights[-1].untyped_storage().resize_(0)
        return x.cpu()

    with PeakMemory() as peak:
        actual = run("bellows")
    assert_same(actual, run("cpu"), LONG_SUMS)
    assert peak.bytes <= 24 * MIB


def test_a_step_of_one_large_layer_is_not_cut(device):
    layer = nn.Linear(512, 512).to(device)
    layer(seeded_randn(0, 3, 2048, 512).to(device)).square().mean().backward()
    torch.optim.SGD(layer.parameters()).step()
    assert torch_bellows.counters()["executions"] == 1


def test_a_plain_step_and_a_deep_network_are_not_cut(device):
    layers = [layer for _ in range(12) for layer in (nn.Linear(128, 128), nn.GELU())]
    model, x = nn.Sequential(*layers).to(device), seeded_randn(0, 8192, 128).to(device)
    optimizer = torch.optim.Adam(model.parameters())
    model(x).square().mean().backward()
    optimizer.step()
    with torch.no_grad():
        model(x).sum().item()
    assert torch_bellows.counters()["executions"] == 2


def test_a_wide_tensor_is_not_padded_to_the_length_of_an_earlier_one(device):
    def last_row(*shape):
        return torch.ones(shape).to(device)[-1].clone().cpu()

    last_row(2**16, 64)
    with PeakMemory() as peak:
        assert last_row(1024, 1024).sum() == 1024
    assert peak.bytes < 16 * MIB


def test_small_results_are_not_kept_at_the_size_of_an_earlier_one(device):
    def computed(rows):
        result = torch.ones(rows, 64).to(device).sin().neg()
        torch_bellows.sync()
        return result

    computed(2**15), computed(2**16)
    with PeakMemory() as peak:
        kept = [computed(rows) for rows in range(8, 32)]
    assert peak.bytes < 4 * MIB
    assert_same(kept[0], torch.ones(8, 64).sin().neg())
