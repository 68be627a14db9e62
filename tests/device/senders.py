"""`python -m tests.device.senders METHOD BACKEND` sends tensors to other processes and back."""

import sys

import pytest
import torch
from torch import multiprocessing, nn
from torch.utils.data import DataLoader, TensorDataset

import torch_bellows
from tests.compare import assert_same
from tests.support import seeded_randn

DEVICE = torch_bellows.device()
PATIENCE = 200
# More than a pipe holds, and more than PyTorch copies on one thread.
LARGE = 1 << 20


def _belongings(device):
    torch.manual_seed(0)
    table = seeded_randn(1, 8, 3).to(device)
    rows = table[table[:, 0] > 0]
    return [nn.Linear(3, 2).to(device), table, table[2:, 1], rows, torch.ones(LARGE).to(device)]


def _used(layer, table, column, rows, large):
    column.mul_(2)
    selection = table[table[:, 1] > 0]
    return layer(rows).detach(), table, selection, int(selection.size(0)), large + 1


def _serve(argument, requests, answers):
    answers.put(_used(*argument))
    answers.put(_used(*requests.get(timeout=PATIENCE)))
    requests.get(timeout=PATIENCE)


def through_arguments_and_queues(context):
    requests, answers, own = context.Queue(), context.Queue(), _belongings(DEVICE)
    child = context.Process(target=_serve, args=(own, requests, answers), daemon=True)
    child.start()
    requests.put(_belongings(DEVICE))
    for _ in range(2):
        answer = answers.get(timeout=PATIENCE)
        assert answer[0].device == DEVICE
        assert_same(answer, _used(*_belongings("cpu")))
    requests.put(None)
    child.join(PATIENCE)
    assert child.exitcode == 0
    assert_same(own[1:], _belongings("cpu")[1:])


def _selected_rows(samples):
    batch = torch.stack([x for (x,) in samples]).to(DEVICE)
    return batch[batch[:, 0] > 0]


def _batches(context, data, **options):
    workers = {"num_workers": 1, "multiprocessing_context": context, "timeout": PATIENCE}
    return list(DataLoader(TensorDataset(data), 4, **workers, **options))


def from_data_loader_workers(context):
    data = seeded_randn(2, 8, 3)
    batches = _batches(context, data.to(DEVICE) * 2)
    assert batches[0][0].device == DEVICE
    assert_same(batches, [[part * 2] for part in data.split(4)])
    batches = _batches(context, data, collate_fn=_selected_rows)
    assert_same(batches, [part[part[:, 0] > 0] for part in data.split(4)])


def _bad_rows():
    return torch.ones(3).to(DEVICE)[torch.tensor([7]).to(DEVICE)]


def errors_reach_someone(context):
    queue, rows = context.Queue(), _bad_rows()
    for value in (rows, rows[rows > 0], rows[rows > 0].size(0)):
        queue.put(value)
        with pytest.raises(IndexError, match="in the process that sent"):
            queue.get(timeout=PATIENCE)
    with pytest.raises(IndexError):
        context.SimpleQueue().put(rows)


def errors_leave_a_pool(context):
    with context.Pool(1) as pool, pytest.raises(Exception, match="out of bounds"):
        pool.apply_async(_bad_rows).get(PATIENCE)


def without_a_reader(context):
    queue = context.SimpleQueue()
    for strategy in ("file_system", "file_descriptor"):
        multiprocessing.set_sharing_strategy(strategy)
        queue.put([torch.ones(LARGE).to(DEVICE), torch.ones(0).to(DEVICE)])
        assert_same(queue.get(), [torch.ones(LARGE), torch.ones(0)])


def _doubled(x):
    return x * 2


def an_opened_xla_device_refuses_a_fork(context):
    data = seeded_randn(2, 8, 3).to(DEVICE) + 1
    torch_bellows.sync(wait=True)
    with pytest.raises(RuntimeError, match="forked process"):
        _batches(context, data)
    with context.Pool(1) as pool, pytest.raises(Exception, match="forked process"):
        pool.apply_async(_doubled, (data,)).get(PATIENCE)


def main(method, backend):
    context = multiprocessing.get_context(method)
    # From here on this process has OpenMP threads, which a forked child lacks.
    torch.ones(LARGE).sum()
    if (method, backend) == ("fork", "pjrt"):
        an_opened_xla_device_refuses_a_fork(context)
    else:
        through_arguments_and_queues(context)
        from_data_loader_workers(context)
        errors_leave_a_pool(context)
    without_a_reader(context)
    errors_reach_someone(context)


if __name__ == "__main__":
    main(*sys.argv[1:])
