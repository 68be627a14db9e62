"""Two ranks on loopback get on the device what they get on the CPU."""

import subprocess
import sys

import pytest

from tests.distributed import in_flight, rank
from tests.pjrt.plugins import CPU_PLUGIN, needs_plugin
from tests.support import cases_of, environment


def run_two_ranks(module, folder, **settings):
    """Returns what each has printed, with its exit status as the last line."""
    settings = environment(GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1", **settings)
    logs, processes = [folder / "0", folder / "1"], []
    try:
        for log in logs:
            with log.open("w") as file:
                command = [sys.executable, "-m", module.__name__, log.name, folder / "store"]
                processes.append(subprocess.Popen(command, env=settings, stdout=file, stderr=file))
        statuses = [process.wait(timeout=600) for process in processes]
    finally:
        for process in processes:
            process.kill()
    return [f"{log.read_text()}\nstatus {each}" for log, each in zip(logs, statuses, strict=True)]


def assert_printed(line, outputs):
    assert all(line in output.splitlines() for output in outputs), "\n".join(outputs)


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    return run_two_ranks(rank, tmp_path_factory.mktemp("ranks"))


@pytest.fixture(scope="module", params=["cpu", pytest.param("pjrt", marks=needs_plugin)])
def outputs_in_flight(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    plugin = {"BELLOWS_PJRT_PLUGIN": str(CPU_PLUGIN)} if request.param == "pjrt" else {}
    return run_two_ranks(in_flight, folder, BELLOWS_BACKEND=request.param, **plugin)


@pytest.mark.parametrize("name", [*cases_of(rank), *(check.__name__ for check in rank.CHECKS)])
def test_on_both_ranks(outputs, name):
    assert_printed(name, outputs)


def test_ranks_exit_cleanly_with_work_in_flight(outputs):
    assert_printed("status 0", outputs)


@pytest.mark.parametrize("name", cases_of(in_flight))
def test_with_collectives_in_flight(outputs_in_flight, name):
    assert_printed(name, outputs_in_flight)


def test_a_rank_that_dies_gives_the_other_errors_and_spares_its_checkpoint(outputs_in_flight):
    assert_printed("check_dead_rank", outputs_in_flight[:1])
    assert_printed("status 0", outputs_in_flight[:1])
