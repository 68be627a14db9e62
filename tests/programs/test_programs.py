"""Whole programs give eager's results, whether sizes are symbolic or plain."""

import pytest
import torch

from tests.compare import assert_same
from tests.programs.cases import CASES
from tests.support import run_python


@pytest.mark.parametrize("case", CASES.values(), ids=CASES.keys())
def test_results_are_eagers(case, device):
    assert_same(case(device), case(torch.device("cpu")))


def test_the_same_holds_with_plain_sizes():
    selection = [f"{__file__}::test_results_are_eagers", "tests/device/test_stay_lazy.py"]
    run_python("-m", "pytest", "-q", "-p", "no:cacheprovider", *selection, BELLOWS_SIZES="int")
