import random

import pytest

from tests.fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_each_fuzz_target_accepts_a_seed_and_survives_its_mutator(name):
    target, dice = TARGETS[name], random.Random(0)
    seeds = list(target.seeds())

    assert list(filter(target.check, seeds))
    assert max(map(len, seeds)) <= target.longest
    for _ in range(5):
        target.check(target.mutate(seeds[0], seeds[0][:-1], dice))
