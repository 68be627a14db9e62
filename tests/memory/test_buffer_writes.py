"""Writing a few elements of a large buffer does not copy it, whatever else the step does."""

import pytest
import torch

import torch_bellows
from tests.compare import assert_same
from tests.memory.peaks import PeakMemory
from tests.support import seeded_randn

ROWS, WIDTH = 2**16, 64


def read_back(buffer, turn, row):
    buffer[turn] = row
    return buffer[: turn + 1].amax().item()


def read_back_with_a_check(buffer, turn, row):
    buffer[turn] = row
    return row[buffer[: turn + 1].amax(0).argmax()[None]].item()


def select_from_a_sample(buffer, turn, row):
    buffer[turn] = row
    sample = buffer[(torch.arange(32) % (turn + 1)).to(row.device)]
    return sample[sample[:, 0] > 0].cpu()


def keep_the_evicted_row(buffer, turn, row):
    evicted = buffer[turn - 1].clone()
    buffer[turn - 1] = buffer[turn] = row
    buffer[: turn + 1].sum().item()
    return evicted


def add_to_a_row(buffer, turn, row):
    buffer[turn] += row


def follow_the_row_before(buffer, turn, row):
    buffer[turn] = buffer[turn - 1] * 0.5 + row
    return buffer[turn].amax().item()


def write_at_a_computed_place(buffer, turn, row):
    buffer[row.argmax()[None]] = row
    return buffer[:WIDTH].amax().item()


def write_within_one_half(buffer, turn, row):
    buffer.view(2, -1, WIDTH)[1, turn] = row
    return buffer[ROWS // 2 + turn].cpu()


STEPS = [
    read_back,
    read_back_with_a_check,
    select_from_a_sample,
    keep_the_evicted_row,
    add_to_a_row,
    follow_the_row_before,
    write_at_a_computed_place,
    write_within_one_half,
]


@pytest.mark.parametrize("step", STEPS)
def test_a_row_is_written_in_place(step, device):
    def run(buffer, turns):
        return [step(buffer, turn, seeded_randn(turn, WIDTH).to(buffer.device)) for turn in turns]

    eager, buffer = torch.zeros(ROWS, WIDTH), torch.zeros(ROWS, WIDTH).to(device)
    run(buffer, range(2, 5))
    with PeakMemory() as peak:
        actual = run(buffer, range(5, 11))
        torch_bellows.sync()
    assert_same((actual, buffer), (run(eager, range(2, 11))[3:], eager))
    assert peak.bytes < buffer.nbytes / 16


def test_a_failed_write_leaves_the_buffer_and_the_writes_before_it(device):
    buffer, row = torch.zeros(ROWS, WIDTH).to(device), torch.ones(WIDTH).to(device)
    buffer[0] = row
    buffer[torch.tensor([1, ROWS]).to(device)] = row
    buffer[2] = row
    with pytest.raises(IndexError):
        torch_bellows.sync()
    assert buffer[:3, 0].tolist() == [1, 0, 0]


def test_the_statistics_count_a_result_that_stays_on_the_device(device):
    before = torch.accelerator.memory_allocated()
    result = torch.arange(2**20, device=device) * 2
    torch_bellows.sync(wait=True)
    assert torch.accelerator.memory_allocated() - before == result.nbytes
    del result
    assert torch.accelerator.memory_allocated() == before
