"""The row store, the sparse matrix and folds."""

from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from terafit.learner.dataset.holdout import Fold, held_out_mask, holdout_folds
from terafit.learner.dataset.sparse import Csr
from terafit.learner.dataset.store import Chunk, MemoryBudget, RowStore
from terafit.learner.task import Context


class Content(NamedTuple):
    matrix: Csr
    cells: np.ndarray
    signed: np.ndarray
    name: str


def csr(matrix):
    return Csr(matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32), matrix.data)


def content(seed):
    random = np.random.default_rng(seed)
    matrix = sparse.random_array((50, 9), density=0.3, format="csr", rng=random)
    return Content(csr(matrix), random.normal(size=(3, 50)).T, random.integers(-300, 5, 50), str(seed))


def context(folder, memory):
    return Context(folder, 2, memory, print, print)


@pytest.mark.parametrize(("memory", "resident"), [(0, 0), (30_000, 2), (10**9, 6)])
def test_content_and_state_come_back_whole_wherever_they_lie(tmp_path, memory, resident):
    store = RowStore(context(tmp_path, memory), MemoryBudget(context(tmp_path, memory)))
    chunks = [store.append(Chunk(50), content(seed)) for seed in range(6)]
    assert sum(chunk.resident for chunk in chunks) == resident
    for seed, found in enumerate(store.map(lambda chunk, found, thread: found)):
        np.testing.assert_equal(found, content(seed))
        assert type(found.matrix) is Csr and found.signed.dtype == np.int64
    assert store.map(lambda chunk, found, thread: (found.name, thread), chunks[3:]) == [
        ("3", 0),
        ("4", 1),
        ("5", 0),
    ]
    for chunk in chunks:
        assert not store.state(chunk).any()
        for state in np.zeros(50, np.uint16), np.arange(1000, 1050, dtype=np.uint16):
            store.set_state(chunk, state)
            assert_array_equal(store.state(chunk), state, strict=True)


def test_stores_share_a_budget_that_dropped_chunks_give_back(tmp_path):
    budget = MemoryBudget(shared := context(tmp_path, 3000))
    first, second, held = RowStore(shared, budget), RowStore(shared, budget), Chunk(1)
    assert first.reserve(held, 800)
    assert not second.reserve(Chunk(1), 800)
    del held
    assert second.reserve(Chunk(1), 800)


@pytest.mark.parametrize("rows", [slice(3, 20), slice(0, 0), np.array([7, 7, 0, 49]), np.arange(50) % 3 == 0])
def test_rows_are_picked_and_stacked_as_in_scipy(rows):
    matrix = sparse.random_array((50, 9), density=0.2, format="csr", rng=0)
    np.testing.assert_equal(csr(matrix).take(rows), csr(matrix[rows]))
    stacked = Csr.concatenate([csr(matrix[rows]), csr(matrix)])
    np.testing.assert_equal(stacked, csr(sparse.vstack([matrix[rows], matrix])))


def test_folds_partition_the_rows_by_their_ids_alone():
    ids = np.arange(20_000)
    training, held_out = holdout_folds(0.25, seed=3)
    assert_array_equal(training.mask(ids), ~held_out.mask(ids))
    assert held_out.mask(ids).mean() == pytest.approx(0.25, abs=0.01)
    assert_array_equal(held_out_mask(Chunk(50, first_row=700), 0.25, 3), held_out.mask(ids)[700:750])
    folds = [training.split(k / 4, (k + 1) / 4)[1].mask(ids) for k in range(3)]
    assert_array_equal(sum(folds), training.mask(ids))
    assert Fold().mask(ids).all()
