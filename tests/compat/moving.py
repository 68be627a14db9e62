"""What is sent to the device, loaded or saved, inside any object."""

import collections
import dataclasses
import enum
import io
import itertools
import threading
import types

import pytest
import torch
from torch.nn.utils.rnn import pack_sequence, pad_packed_sequence

import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.debug.metrics as met
import torch_xla.distributed.parallel_loader as pl
import torch_xla.utils.utils as xu
from tests.compare import assert_same


@dataclasses.dataclass
class Batch:
    features: torch.Tensor


@dataclasses.dataclass(frozen=True, slots=True)
class Sealed:
    features: torch.Tensor


class Wrapper(xu.DataWrapper):
    def __init__(self, tensor):
        self.tensor = tensor

    def get_tensors(self):
        return [self.tensor + 0]

    def from_tensors(self, tensors):
        return Batch(*tensors)


HOLDERS = {
    "dataclass": (Batch, lambda batch: batch.features),
    "frozen slots": (Sealed, lambda batch: batch.features),
    "set": (lambda x: {x}, lambda batch: next(iter(batch))),
    "deque": (lambda x: collections.deque([x], 3), lambda batch: batch[0]),
    "key": (lambda x: {x: 1}, lambda batch: next(iter(batch))),
    "mapping": (lambda x: collections.UserDict(a=[Batch(x)]), lambda batch: batch["a"][0].features),
}


def saved_and_loaded(data):
    file = io.BytesIO()
    xm.save(data, file)
    file.seek(0)
    return torch.load(file, weights_only=False)


def test_one_tensor_is_sent_in_a_list():
    (sent,) = xm.send_cpu_data_to_device(torch.ones(2, 3), torch_xla.device())
    assert sent.shape == (2, 3) and sent.device.type == "xla"
    assert xm.send_cpu_data_to_device((1, 2), "xla") == [1, 2]


@pytest.mark.parametrize(("wrap", "unwrap"), HOLDERS.values(), ids=HOLDERS.keys())
def test_the_loader_and_save_move_the_tensors_of_an_object(wrap, unwrap):
    given = wrap(torch.arange(2.0))
    (batch,) = pl.MpDeviceLoader([given], torch_xla.device())
    loaded = saved_and_loaded(batch)
    assert type(given) is type(batch) is type(loaded)
    assert [unwrap(x).device.type for x in (given, batch, loaded)] == ["cpu", "xla", "cpu"]
    assert unwrap(loaded).tolist() == [0, 1]


def test_what_holds_no_tensor_is_kept_and_cycles_stay_cycles():
    kept = [threading.Lock(), enum.Enum("Split", "train").train, Batch, torch, Batch(None)]
    given = types.SimpleNamespace(x=torch.ones(2), kept=kept)
    given.others = [given, given.x]
    sent = xm.send_cpu_data_to_device(given, "xla")
    assert sent.x.is_xla and sent.others[0] is sent and sent.others[1] is sent.x
    assert sent.kept is kept and given.others[1].is_cpu


def test_wrappers_and_packed_sequences_keep_their_rules():
    packed = pack_sequence([torch.ones(2), torch.ones(1)])
    unwrapped, sent = xm.send_cpu_data_to_device([Wrapper(torch.ones(2)), packed], "xla")
    assert type(unwrapped) is Batch and unwrapped.features.is_xla
    assert sent.data.is_xla and sent.batch_sizes.is_cpu
    assert_same(pad_packed_sequence(sent), pad_packed_sequence(packed))


def test_a_sent_tensor_is_a_leaf():
    given = torch.ones(2, requires_grad=True)
    (sent,) = xm.send_cpu_data_to_device(given, "xla")
    (3 * sent).sum().backward()
    assert sent.grad.tolist() == [3, 3] and given.grad is None


def test_a_whole_module_is_saved_for_the_cpu():
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)).to("xla")
    model[1].weight = model[0].weight
    loaded = saved_and_loaded(model)
    assert loaded[1].weight is loaded[0].weight and model[0].weight.is_xla
    assert all(type(x) is torch.nn.Parameter and x.is_cpu for x in loaded.parameters())
    assert_same(model(torch.ones(2).to("xla")), loaded(torch.ones(2)))


def test_a_pass_of_the_loader_is_an_iterator_with_a_length():
    loader = pl.MpDeviceLoader([torch.ones(2)] * 2, torch_xla.device())
    batches = iter(loader)
    assert len(batches) == 2 and iter(batches) is batches and batches.next().shape == (2,)
    assert [len(list(x)) for x in (batches, batches, loader)] == [1, 0, 2]

    parallel = pl.ParallelLoader([(torch.ones(2), 7)] * 3, ["xla"])
    batches = parallel.per_device_loader("xla")
    batch = next(batches)
    assert type(batch) is list and batch[0].is_xla and batch[1] == 7
    assert [len(list(batches)) for _ in range(3)] == [2, 3, 3]
    parallel.close()
    assert list(batches) == []


def test_the_loader_starts_each_pass_once():
    class Restarting:
        def __iter__(self):
            self.left = [torch.ones(2)] * 3
            return self

        def __next__(self):
            if not self.left:
                raise StopIteration
            return self.left.pop()

    assert len(list(itertools.islice(pl.MpDeviceLoader(Restarting(), "xla"), 10))) == 3


def test_the_loader_ends_a_step_for_each_group_of_batches():
    met.clear_all()
    loader = pl.MpDeviceLoader([torch.ones(2)] * 7, "xla", batches_per_execution=3)
    assert [met.counter_value("MarkStep") or 0 for _ in loader] == [0, 0, 1, 1, 1, 2, 2]
    assert met.counter_value("MarkStep") == 3


def test_the_loader_refuses_wrong_options():
    def load(batch, **options):
        return list(pl.MpDeviceLoader([batch], "xla", **options))

    with pytest.raises(TypeError, match="input_shardings"):
        load(torch.ones(2), input_shardings=None)
    with pytest.raises(ValueError, match="each batch must be one, not a Tensor"):
        load(torch.ones(2), input_sharding={"x": None})
    with pytest.raises(KeyError, match=r"\['y'\]"):
        load({"x": torch.ones(2), "y": torch.ones(2)}, input_sharding={"x": None})
