import pytest

import torch_bellows  # noqa: F401
from tests.random_programs.program import Program
from tests.random_programs.statements import report


@pytest.mark.parametrize("seed", range(30))
def test_random_program_matches_eager(seed):
    failure = report(seed)
    assert failure is None, failure


def test_a_failing_program_is_reduced_to_its_fault():
    lines = ["x = draw(1, [A])", "y = x * 2", "show(y)", "show(x + (device == 'cpu'))"]
    reduced = Program(lines, [(3, 1, 1), (4, 1, 1)]).reduced()
    assert reduced == Program([lines[0], lines[3]], [(3, 1, 1)])
