import random
import time

import pytest

from terafit.learner.runtime.parallel import parallel_for, parallel_ordered


def test_turns_come_in_order_and_the_first_failure_wins():
    seen, chance = [], random.Random(0)

    def work(item, turn):
        time.sleep(0.02 if item == 40 else chance.random() / 1000)
        if item >= 40:
            raise ValueError(item)
        turn.begin()
        seen.append(item)

    with pytest.raises(ValueError, match=r"^40$"):
        parallel_ordered(range(100), 4, work)
    assert seen == list(range(40))


def test_a_failing_source_ends_the_threads():
    def items():
        yield from range(5)
        raise OSError("gone")

    seen = []
    with pytest.raises(OSError, match="gone"):
        parallel_ordered(items(), 3, lambda item, turn: (turn.begin(), seen.append(item)))
    assert seen == list(range(5))


def test_lanes_take_fixed_items():
    lanes = [[], [], []]
    parallel_for(list(range(8)), 3, lambda item, lane: lanes[lane].append(item))
    assert lanes == [[0, 3, 6], [1, 4, 7], [2, 5]]
