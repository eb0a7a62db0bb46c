import subprocess
import sys
import time

import numpy as np
import pytest

from terafit.allreduce import LinkError, ProtocolError
from terafit.allreduce.collectives import CHUNK, SMALL
from tests.allreduce.ranks import errors_on_ranks, many_ranks, on_ranks

FOLDS = {"sum": np.add, "min": np.minimum, "max": np.maximum, "or": np.bitwise_or}
EDGES = [0, 8, 808, SMALL, SMALL + 8, CHUNK, CHUNK + 8, 5 * CHUNK + 24]


def random_calls(seed, size):
    random = np.random.default_rng(seed)
    for _ in range(40):
        operation = random.choice([*FOLDS, "broadcast", "allgather"])
        dtype = np.dtype(random.choice(["u1", "i4", "u8"] + ["f4", "f8"] * (operation != "or")))
        lengths = random.choice(EDGES, size if operation == "allgather" else 1) // dtype.itemsize
        yield (
            operation,
            [random.integers(0, 200, length).astype(dtype) for length in np.resize(lengths, size)],
        )


@pytest.mark.parametrize("size", [1, 2, 3, 4, 7, 10])
def test_random_sequences_of_collectives_match_numpy(size):
    calls = list(random_calls(size, size))

    def work(communicator):
        for operation, arrays in calls:
            mine = arrays[communicator.rank].copy()
            if operation == "allgather":
                for got, expected in zip(communicator.allgather(mine), arrays, strict=True):
                    np.testing.assert_array_equal(got, expected, strict=True)
            elif operation == "broadcast":
                assert communicator.broadcast(mine) is mine
                np.testing.assert_array_equal(mine, arrays[0])
            else:
                assert communicator.allreduce(mine, operation) is mine
                np.testing.assert_array_equal(mine, FOLDS[operation].reduce(arrays, dtype=mine.dtype))

    on_ranks(size, work)


@pytest.mark.parametrize("size", [1, 2, 3, 7, 10])
def test_alltoall_transposes_and_reduce_scatter_splits_the_allreduce(size):
    random = np.random.default_rng(size)
    sent = [[random.random(random.choice([0, 1, 90_000])) for _ in range(size)] for _ in range(size)]
    addends = {length: random.normal(size=(size, length)) for length in (0, 3, 200_001)}

    def work(communicator):
        rank = communicator.rank
        np.testing.assert_equal(communicator.alltoall(sent[rank]), [row[rank] for row in sent])
        for arrays in addends.values():
            expected = np.array_split(communicator.allreduce(arrays[rank].copy()), size)[rank]
            np.testing.assert_array_equal(
                communicator.reduce_scatter(arrays[rank].copy()), expected, strict=True
            )

    on_ranks(size, work)


def test_alltoall_sends_an_array_only_along_its_own_path():
    def work(communicator):
        communicator.alltoall(
            [np.zeros(10**6 * ((communicator.rank, to) == (3, 4)), np.uint8) for to in range(7)]
        )
        return communicator.bytes_sent // 10**6

    assert on_ranks(7, work) == [0, 1, 0, 1, 0, 0, 0]


@pytest.mark.parametrize("shape", [(), (3, 5), (700, 300)])
def test_sums_follow_the_tree_whoever_comes_first(shape):
    random = np.random.default_rng(0)
    arrays = [np.asarray(random.normal(size=shape) * 10.0 ** random.integers(-8, 8, shape)) for _ in range(6)]
    expected = arrays[0] + (arrays[1] + arrays[3] + arrays[4]) + (arrays[2] + arrays[5])

    def work(communicator):
        time.sleep(0.01 * (6 - communicator.rank))
        return communicator.allreduce(arrays[communicator.rank].copy()).tobytes()

    assert set(on_ranks(6, work)) == {expected.tobytes()}


def test_a_rank_sends_the_array_once_on_each_link_and_counts_its_wait():
    size = 1 << 22

    def work(communicator):
        time.sleep(0.3 * (communicator.rank == 6))
        communicator.allreduce(np.ones(size // 8))
        return communicator.bytes_sent, communicator.seconds_waited

    sent, waited = zip(*on_ranks(7, work), strict=True)
    assert sent == tuple(links * (size + 32) for links in (2, 3, 3, 1, 1, 1, 1))
    assert waited[0] > 0.1


@pytest.mark.parametrize(
    ("odd_call", "named"),
    [
        (lambda tree: tree.allreduce(np.ones(5)), "sum of 40 bytes"),
        (lambda tree: tree.allreduce(np.ones(3)), "sum of 24 bytes"),
        (lambda tree: tree.allreduce(np.ones(10**6)), "sum of 8000000 bytes"),
        (lambda tree: tree.allreduce(np.ones(4), "max"), "max of 32 bytes"),
        (lambda tree: tree.allreduce(np.ones(4, "i8")), "<i8"),
        (lambda tree: tree.broadcast(np.ones(4)), "broadcast"),
        (lambda tree: tree.barrier(), "barrier"),
    ],
)
def test_a_mismatched_call_fails_on_every_rank_and_is_named(odd_call, named):
    errors = errors_on_ranks(4, lambda tree: odd_call(tree) if tree.rank == 3 else tree.allreduce(np.ones(4)))
    assert isinstance(errors[1], ProtocolError)
    assert named in str(errors[1]).partition("rank 3 is in")[2]
    assert all(isinstance(errors[rank], LinkError) for rank in (0, 2, 3))


@pytest.mark.parametrize("length", [1, 10**6])
def test_a_rank_that_leaves_is_named_and_the_tree_stays_broken(length):
    def work(communicator):
        if communicator.rank != 2:
            with pytest.raises(LinkError) as first:
                communicator.allreduce(np.ones(length))
            with pytest.raises(LinkError, match="did not finish"):
                communicator.barrier()
            return first.value.peer

    assert on_ranks(3, work) == [2, 0, None]


def test_the_wait_for_a_living_peer_has_a_deadline():
    errors = errors_on_ranks(2, lambda tree: time.sleep(1) if tree.rank else tree.barrier(), patience=0.2)
    assert "waited 0.2 s for rank 1" in str(errors[0])


def test_a_peer_that_computes_for_longer_than_the_link_timeout_is_waited_for():
    def work(communicator):
        time.sleep(3 * (communicator.rank == 0))
        return communicator.allreduce(np.ones(1 << 22))[-1]

    assert on_ranks(2, work, timeout=1) == [2, 2]


@pytest.mark.parametrize(
    "call",
    [
        lambda tree: tree.allreduce(np.ones((4, 4))[:, 0]),
        lambda tree: tree.allreduce(np.frombuffer(bytes(8))),
        lambda tree: tree.allreduce(np.ones(2), "or"),
        lambda tree: tree.allreduce(np.ones(2), "mean"),
        lambda tree: tree.broadcast(np.array([None])),
        lambda tree: tree.allgather(np.ones((2, 2))),
    ],
)
def test_unfit_arrays_are_refused_even_by_a_lone_rank(call):
    assert isinstance(errors_on_ranks(1, call)[0], ValueError)


def test_two_hundred_ranks_form_one_tree():
    assert many_ranks(200, processes=4) == list(range(200))


def test_the_package_stands_alone():
    code = "import sys, terafit.allreduce; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    ours = {name.split(".")[1] for name in modules if name.startswith("terafit.")}
    assert ours == {"allreduce"}
    assert not {"mrjob", "numba", "pyarrow"} & set(modules)
