import numpy as np
import pytest

from terafit.learner.dataset.exchange import replicate, shuffle
from tests.allreduce.ranks import on_ranks


def batch(sender, step, receiver=0):
    """Its arrays have odd sizes, several types and dimensions, and sometimes no rows."""
    rows = (sender + step + receiver) % 4
    return [np.full(rows, sender, np.uint8), np.full((rows, 3), step + 0.5).T, np.array([receiver], np.int32)]


@pytest.mark.parametrize("size", [1, 2, 5])
def test_batches_reach_their_ranks_though_some_ranks_have_fewer(size):
    steps = [(rank + 2) % 3 for rank in range(size)]
    order = [(step, rank) for step in range(3) for rank in range(size) if step < steps[rank]]

    def work(communicator):
        me, own = communicator.rank, range(steps[communicator.rank])
        found = list(replicate(communicator, (batch(me, step) for step in own)))
        np.testing.assert_equal(found, [(rank, batch(rank, step)) for step, rank in order])
        found = list(shuffle(communicator, ([batch(me, step, to) for to in range(size)] for step in own)))
        np.testing.assert_equal(found, [(rank, batch(rank, step, me)) for step, rank in order])

    on_ranks(size, work)
