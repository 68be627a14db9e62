"""A late error never destroys the file that a save overwrites, and other data is saved as ever."""

import contextlib
import gzip
import io
import pickle
from textwrap import dedent

import pytest
import torch
import torch.distributed.checkpoint as distributed_checkpoint

import torch_bellows
from tests.support import run_python
from torch_bellows._patches.patch import applications

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:torch.distributed is")
each_format = pytest.mark.parametrize(
    "options", [{}, {"_use_new_zipfile_serialization": False}], ids=["zip", "legacy"]
)


def bad_lookup():
    return torch.ones(4, 2, device="bellows")[torch.tensor([1, 9]).to("bellows")]


def failed_tensor():
    rows = bad_lookup()
    with pytest.raises(IndexError):
        torch_bellows.sync()
    return rows


def too_large():
    column = torch.ones(2**23).to("bellows")
    return (column[column > 0][:, None] * column).cumsum(0).sum()


def unrelated_to_a_mistake():
    bad_lookup()
    return torch.ones(2)


@each_format
@pytest.mark.parametrize(
    ("make", "error"),
    [
        (bad_lookup, IndexError),
        (failed_tensor, IndexError),
        (unrelated_to_a_mistake, IndexError),
        (too_large, torch.OutOfMemoryError),
    ],
)
def test_the_old_file_stays(tmp_path, options, make, error):
    path = tmp_path / "last.pt"
    path.write_bytes(b"old")
    saved = {"good": torch.ones(2, device="bellows"), "bad": make()}
    with pytest.raises(error):
        torch.save(saved, path, **options)
    saved.clear()
    assert path.read_bytes() == b"old"


def test_the_old_file_stays_if_save_was_imported_first(tmp_path):
    script = """
        import sys, torch
        from torch import save
        import torch_bellows

        rows = torch.ones(4, device="bellows")[torch.tensor([9]).to("bellows")]
        save(rows, sys.argv[1])
    """
    path = tmp_path / "last.pt"
    path.write_bytes(b"old")
    assert "IndexError" in run_python("-c", dedent(script), path, status=1).stderr
    assert path.read_bytes() == b"old"


@each_format
def test_a_buffer_gets_nothing(options):
    buffer = io.BytesIO()
    with pytest.raises(IndexError):
        torch.save([bad_lookup()], buffer, **options)
    assert not buffer.getvalue()


@each_format
def test_a_file_that_is_open_already_gets_the_last_good_values(tmp_path, options):
    total = torch.ones(2, device="bellows")
    total += bad_lookup().sum(0)
    with (tmp_path / "last.pt").open("wb") as file, pytest.raises(IndexError):
        torch.save({"total": total}, file, **options)
    assert torch.load(tmp_path / "last.pt")["total"].tolist() == [1, 1]


def test_pickling_good_tensors_leaves_an_error_pending():
    good = [torch.ones(2), torch.ones(2).to("bellows")]
    bad_lookup()
    assert [each.tolist() for each in pickle.loads(pickle.dumps(good))] == [[1, 1]] * 2
    with pytest.raises(IndexError):
        torch_bellows.sync()


def save_script(model, folder):
    scripted = torch.jit.script(model)
    return lambda: torch.jit.save(scripted, folder / "model.pt")


def save_exported(model, folder):
    program = torch.export.export(model, (torch.ones(1, 2, device="bellows"),))
    return lambda: torch.export.save(program, folder / "model.pt2")


def save_distributed(model, folder):
    return lambda: distributed_checkpoint.save(model.state_dict(), checkpoint_id=folder)


@pytest.mark.parametrize("prepare", [save_script, save_exported, save_distributed])
def test_the_files_of_other_writers_stay(tmp_path, prepare):
    model = torch.nn.Linear(2, 2, device="bellows")
    save = prepare(model, tmp_path)
    save()
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    model.weight.data.add_(bad_lookup())
    with pytest.raises(IndexError):
        save()
    assert before and before == {path: path.read_bytes() for path in tmp_path.iterdir()}


@each_format
@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_counts_are_written_as_literals(options, protocol):
    x = torch.arange(300.0).to("bellows")
    n, buffer = x[x > 9].size(0), io.BytesIO()
    # Long enough for several frames.
    numbers = [n, -n, n - n, n * 2**40, n / 4, n > 1, n < 1, "text"] * 4000
    torch.save((numbers, x[x > 297]), buffer, pickle_protocol=protocol, **options)
    loaded, rows = torch.load(io.BytesIO(buffer.getvalue()), weights_only=protocol == 2)
    expected = [290, -290, 0, 290 * 2**40, 72.5, True, False, "text"] * 4000
    assert loaded == expected and list(map(type, loaded)) == list(map(type, expected))
    assert rows.tolist() == [298, 299]


def test_the_older_format_goes_through_a_compressed_file(tmp_path):
    with gzip.open(tmp_path / "x.gz", "wb") as file:
        torch.save(torch.ones(3).to("bellows"), file, _use_new_zipfile_serialization=False)
    with gzip.open(tmp_path / "x.gz") as file:
        assert torch.load(file).tolist() == [1, 1, 1]


@contextlib.contextmanager
def stock_serialization():
    with pytest.MonkeyPatch.context() as patches:
        for each in applications:
            if each.module is torch.serialization and each.patch.replace:
                patches.setattr(each.module, each.patch.attribute, each.stock)
        yield


@each_format
def test_other_data_gets_pytorchs_bytes_from_the_fast_pickler(monkeypatch, options):
    saved = {"model": torch.nn.Linear(2, 2).state_dict(), "range": range(3), "x": torch.ones(2)}

    def written():
        buffer = io.BytesIO()
        torch.save(saved, buffer, **options)
        return buffer.getvalue(), pickle.dumps(saved)

    monkeypatch.delattr(pickle._Pickler, "dump")
    ours = written()
    with stock_serialization():
        assert ours == written()
    assert not any(torch_bellows.counters().values())
