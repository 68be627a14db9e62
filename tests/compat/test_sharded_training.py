"""`XlaFullyShardedDataParallel` and `ZeroRedundancyOptimizer` train as one CPU process does."""

from tests.support import ROOT, run_python


def test_in_one_process_and_in_two(tmp_path):
    settings = {"BELLOWS_SIZES": "", "XLA_EXPERIMENTAL": "", "PJRT_DEVICE": "CPU"}
    script = ["-m", "tests.compat.sharded_training", tmp_path]
    lines = run_python(*script, paths=[ROOT / "compat"], **settings).stdout.splitlines()
    assert [line for line in lines if line.endswith("agree")] == ["1 agree", "2 agree"]
