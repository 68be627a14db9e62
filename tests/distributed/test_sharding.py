"""A model that two ranks share trains as it does in one CPU process."""

import pytest
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import set_state_dict
from torch.distributed.device_mesh import init_device_mesh

from tests.compare import assert_same
from tests.distributed import sharded_rank
from tests.distributed.sharded_models import BOTH_RANKS, COUNTS, Net, adam, seeded, train
from tests.distributed.test_distributed import assert_printed, run_two_ranks
from tests.programs.sharding import group_of_one
from tests.support import cases_of


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("sharded")


@pytest.fixture(scope="module")
def outputs(folder):
    return run_two_ranks(sharded_rank, folder)


@pytest.mark.parametrize("name", cases_of(sharded_rank))
def test_on_both_ranks(outputs, name):
    assert_printed(name, outputs)


@pytest.mark.filterwarnings("ignore:Detected an existing checkpoint")
def test_one_rank_resumes_from_the_last_save_before_the_other_died(outputs, folder):
    assert_printed("save_and_die", outputs[:1])
    steps, reference = range(sharded_rank.SAVED_STEPS, len(COUNTS)), seeded()
    expected = train(reference, BOTH_RANKS, steps=range(len(COUNTS)))[: -len(COUNTS)]
    with group_of_one():
        model = sharded_rank.sharded(Net(), mesh=init_device_mesh("bellows", (1,)))
        optimizer = adam(model)
        state = sharded_rank.state_of(model, optimizer)
        dcp.load(state, checkpoint_id=folder / "checkpoint")
        set_state_dict(
            model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
        )
        assert_same(train(model, BOTH_RANKS, optimizer, steps)[: -len(steps)], expected)

        dcp.save(state, checkpoint_id=folder / "checkpoint")
        assert len(list(folder.glob("checkpoint/*.distcp"))) == 1
