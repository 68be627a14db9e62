"""No random loop needs much more memory than in eager. LOOP_SEEDS=100 tries more of them."""

import functools
import os

import pytest

from tests.compare import Room, assert_same
from tests.memory.peaks import assert_within_eager_memory
from tests.memory.random_loops import Loop, random_recipe

MANY_TURNS = Room("totals of many turns through several products", rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("seed", range(int(os.environ.get("LOOP_SEEDS", "12"))))
def test_a_random_loop_stays_within_a_multiple_of_eager(seed):
    recipe = random_recipe(seed)
    print(recipe)
    assert_within_eager_memory(
        functools.partial(Loop, recipe), functools.partial(assert_same, room=MANY_TURNS)
    )
