"""Connectionist temporal classification."""

import math

import pytest
import torch
from torch.nn.functional import ctc_loss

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
from tests.compare import Room, assert_same

SCORES = randn(12, 3, 5)
TARGETS = torch.tensor([[1, 1, 2, 4], [3, 2, 3, 3], [4, 1, 2, 2]])


def check_loss(scores, targets, frames, labels, **options):
    return check(
        lambda x, *rest: ctc_loss(x.log_softmax(-1), *rest, **options),
        *(scores, targets, torch.tensor(frames), torch.tensor(labels)),
        gradient_room=LARGE_RESULTS,
    )


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_reductions(dtype, reduction):
    check_loss(SCORES.to(dtype), TARGETS, [12, 7, 9], [4, 2, 3], reduction=reduction)


@cases(
    {
        "joined targets": (SCORES, TARGETS.flatten()[:9], [12, 7, 9], [4, 2, 3], {}),
        "int32 targets": (SCORES, TARGETS.int(), [12, 7, 9], [4, 2, 3], {}),
        "one sequence": (SCORES[:, 0], TARGETS[0], 12, 4, {"reduction": "none"}),
        "the last class is blank": (SCORES, TARGETS - 1, [12, 7, 9], [4, 2, 3], {"blank": 4}),
        "an empty target": (SCORES, TARGETS, [12, 7, 9], [4, 0, 3], {}),
        "no targets": (SCORES, TARGETS[:, :0], [12, 7, 9], [0, 0, 0], {}),
        "no frames": (SCORES, TARGETS, [0, 0, 9], [0, 2, 3], {"zero_infinity": True}),
        "too few frames": (SCORES, TARGETS, [4, 7, 9], [4, 2, 3], {"reduction": "none"}),
        "zero for infinity": (SCORES, TARGETS, [4, 7, 9], [4, 2, 3], {"zero_infinity": True}),
        "padding of -100": (SCORES, TARGETS.where(TARGETS != 4, -100), [9] * 3, [3, 4, 0], {}),
        "an impossible class": (
            SCORES.index_fill(2, torch.tensor([4]), -math.inf),
            *(TARGETS, [12, 7, 9], [3, 2, 0], {}),
        ),
    }
)
def test_forms(case):
    check_loss(*case[:4], **case[4])


def test_new_lengths_compile_nothing():
    for turn, (frames, labels) in enumerate([(12, 4), (11, 3), (10, 2)]):
        counters = check(
            lambda x, y, t=frames, s=labels: ctc_loss(x.log_softmax(2), y, [t, 8, 9], [s, 1, 2]),
            *(randn(frames, 3, 5), TARGETS),
            gradient_room=LARGE_RESULTS,
        )
        assert turn == 0 or counters["compiles"] == 0


def test_over_a_count_of_sequences():
    def loss(rows):
        frames = (rows[:, :, 0] > -1).sum(1)
        targets = rows[:, :3, 1:].argmax(2) + 1
        return ctc_loss(rows.transpose(0, 1).log_softmax(2), targets, frames, frames // 4)

    check_over_counts(loss, randn(6, 12, 5), counts=(3, 5, 1), gradient_room=LARGE_RESULTS)


@cases(
    {
        "too many frames": (TARGETS, [13, 7, 9], [4, 2, 3]),
        "negative frames": (TARGETS, [-1, 7, 9], [4, 2, 3]),
        "too many labels": (TARGETS, [12, 7, 9], [5, 2, 3]),
        "another sum of labels": (TARGETS.flatten(), [12, 7, 9], [4, 2, 3]),
        "too few lengths": (TARGETS, [12, 7], [4, 2]),
        "lengths are floats": (TARGETS, [12.0, 7, 9], [4, 2, 3]),
    }
)
def test_errors(case):
    check_error(ctc_loss, SCORES, case[0], torch.tensor(case[1]), torch.tensor(case[2]))


def test_wav2vec2_trains_with_no_fallback(device):
    import transformers

    config = transformers.Wav2Vec2Config(
        vocab_size=8,
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=24,
        conv_dim=(8, 8),
        conv_kernel=(6, 3),
        conv_stride=(4, 2),
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=2,
        ctc_loss_reduction="mean",
    )

    def losses(place):
        torch.manual_seed(0)
        model = transformers.Wav2Vec2ForCTC(config).eval().to(place)
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for step in range(3):
            labels = randint(7, 2, 5, seed=step) + 1
            labels[1, 2 + step :] = -100
            loss = model(randn(2, 200, seed=step).to(place), labels=labels.to(place)).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            yield loss.detach()

    room = Room("each loss holds the rounding of the steps before it", rtol=1e-5)
    assert_same(list(losses(device)), list(losses("cpu")), room)
    assert torch_bellows.counters()["fallbacks"] == 0
