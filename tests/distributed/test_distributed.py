"""Two ranks on loopback get on the device what they get on the CPU."""

import subprocess
import sys

import pytest

from tests.distributed import rank
from tests.support import cases_of, environment


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    settings = environment(GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    logs, processes = [folder / "0", folder / "1"], []
    try:
        for log in logs:
            with log.open("w") as file:
                command = [sys.executable, "-m", rank.__name__, log.name, folder / "store"]
                processes.append(subprocess.Popen(command, env=settings, stdout=file, stderr=file))
        for process in processes:
            process.wait(timeout=600)
    finally:
        for process in processes:
            process.kill()
    return [log.read_text() for log in logs]


@pytest.mark.parametrize("name", [*cases_of(rank), "check_no_copy"])
def test_on_both_ranks(outputs, name):
    assert all(name in output.splitlines() for output in outputs), "\n".join(outputs)


def test_a_rank_that_dies_gives_the_other_an_error(outputs):
    assert "check_dead_rank" in outputs[0].splitlines(), outputs[0]
