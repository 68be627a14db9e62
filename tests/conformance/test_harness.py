"""The harness itself fails where it must."""

import dataclasses
import json

import pytest
import torch

from tests.conformance import exceptions, jobs, report, test_conformance
from tests.conformance.__main__ import main
from tests.conformance.comparison import Fault, compare
from tests.conformance.entries import all_entries
from tests.conformance.jobs import Job, Record, run_job
from tests.conformance.outcomes import Outcome

NO_CLASSES = {
    "check": "sample 0, none of the rows",
    "kind": "raises",
    "detail": "IndexError: Target 1 is out of bounds.",
}
MASKED_LOSS = Job("nn.functional.nll_loss", "float32", "masked")


def record_of(job, faults, samples=5):
    return Record(*dataclasses.astuple(job), samples, samples_available=5, checks=9, faults=faults)


def value_faults(actual, expected, exact):
    outcomes = (Outcome(values={"result 0": value}) for value in (actual, expected))
    return compare(*outcomes, lambda: {"result 0": exact})


@pytest.fixture
def status_of(tmp_path):
    """The exit status of a run that judges one saved record."""

    def judge(record):
        results = tmp_path / "results.jsonl"
        results.write_text(json.dumps(dataclasses.asdict(record)) + "\n")
        return main([record.name, "--no-run", "--results", str(results)])

    return judge


@pytest.mark.parametrize(
    "change",
    [
        {"detail": "RuntimeError: Bellows has a bug"},
        {"check": "sample 0, plain"},
        {"kind": "crash"},
    ],
    ids=["detail", "check", "kind"],
)
def test_an_exception_is_as_narrow_as_its_reason(change):
    assert record_of(MASKED_LOSS, [NO_CLASSES]).unexpected_faults == []
    assert record_of(MASKED_LOSS, [NO_CLASSES | change]).unexpected_faults


def test_wrong_pooling_is_excused_only_for_an_out_with_gaps():
    job = Job("nn.functional.avg_pool3d", "float64", "static")
    fault = {"kind": "value", "detail": "result 0: Tensor-likes are not close!"}
    assert exceptions.excuse(job, fault | {"check": "sample 1, out= with gaps"})
    assert not exceptions.excuse(job, fault | {"check": "sample 0, empty out="})


@pytest.mark.parametrize("known", exceptions.DIFFERENCES, ids=lambda known: known.names[0])
def test_no_exception_excuses_any_detail(known):
    job = Job(known.names[0], known.dtypes[0], known.modes[0])
    for start in ("", "backward: ", "result 0: ", "gradient 0: "):
        detail = f"{start}RuntimeError: Bellows has a bug"
        fault = {"check": known.checks[0], "kind": known.kind, "detail": detail}
        assert not known.excuses(job, fault)


def test_excused_faults_do_not_crowd_out_a_real_one(monkeypatch, status_of, capsys):
    excused = Fault(NO_CLASSES["kind"], NO_CLASSES["detail"])
    verdicts = iter([[excused]] * 20 + [[Fault("raises", "RuntimeError: Bellows has a bug")]])
    checks = [(NO_CLASSES["check"], lambda device, **options: Outcome())] * 21
    monkeypatch.setattr(jobs, "_observers", lambda *arguments: checks)
    monkeypatch.setattr(jobs, "compare", lambda *arguments: next(verdicts))
    assert status_of(run_job(MASKED_LOSS)) == 1
    assert "Bellows has a bug" in capsys.readouterr().out


def test_a_comparison_reports_every_fault():
    def outcome(number):
        values = dict.fromkeys(["result 0", "gradient 0"], torch.tensor([number]))
        return Outcome(
            values=values, aliases={"result 0": [number]}, strides={"result 0": (number,)}
        )

    found = [(f.kind, f.detail.split(":")[0]) for f in compare(outcome(1), outcome(2), dict)]
    assert found == [
        ("value", "result 0"),
        ("value", "gradient 0"),
        ("aliasing", "result 0"),
        ("strides", "result 0"),
    ]


def test_a_result_is_compared_although_eagers_backward_raises():
    actual = Outcome(values={"result 0": torch.ones(1), "gradient 0": torch.ones(1)})
    expected = Outcome(values={"result 0": torch.zeros(1)}, backward_error=RuntimeError())
    assert [fault.kind for fault in compare(actual, expected, dict)] == ["accepts", "value"]


@pytest.mark.parametrize("wrong", [30, 1.001])
@pytest.mark.parametrize("shape", [(2,), (2, 1)], ids=["same row", "other row"])
def test_a_large_element_buys_no_room_for_a_small_one(shape, wrong):
    exact = torch.tensor([0.0, 20.0]).double().view(shape).exp()
    actual = exact.float()
    actual[0] = wrong
    assert value_faults(actual, exact.float(), exact)


def test_rounding_like_eagers_own_passes():
    exact = torch.zeros(2).double()
    expected = torch.tensor([1e-4, 0])
    assert not value_faults(torch.tensor([0, 3e-4]), expected, exact)
    assert value_faults(torch.tensor([0, 5e-4]), expected, exact)


def test_a_fault_of_eagers_buys_no_room():
    exact = torch.ones(2).double()
    assert not value_faults(torch.ones(2), torch.tensor([1.0, 50]), exact)
    assert value_faults(torch.tensor([1.0, 2]), torch.tensor([1.0, 50]), exact)


def test_a_float64_result_that_was_rounded_to_float32_fails():
    exact = torch.arange(1, 5).double() / 7
    assert value_faults(exact.float().double(), exact, exact)


def test_an_exception_that_excused_nothing_fails_a_run_that_covered_it(status_of, capsys):
    assert status_of(record_of(MASKED_LOSS, [NO_CLASSES])) == 0
    assert status_of(record_of(MASKED_LOSS, [], samples=2)) == 0
    assert status_of(record_of(MASKED_LOSS, [])) == 1
    assert "excused nothing" in capsys.readouterr().out


def test_a_run_without_checks_fails(status_of):
    assert status_of(Record("arange", "float32", "masked")) == 1


def test_the_slice_fails_without_masked_checks(monkeypatch):
    monkeypatch.setattr(jobs, "masked_length", lambda call: None)
    with pytest.raises(AssertionError, match="nothing was checked"):
        test_conformance.test_compiled("add", "masked")


def test_the_page_says_which_dtypes_ran_in_full():
    in_full = [
        record_of(Job(name, "bool", mode), []) for name in all_entries() for mode in jobs.MODES
    ]
    page = report.page([*in_full, record_of(Job("add", "int8", "static"), [])])
    assert "**Run in full:** bool." in page and "**Run in part:** int8." in page
    looser = page.split("### Under a looser comparison")[1].split("## Differences")[0]
    assert "| int8 |" in looser and "| bool |" not in looser
