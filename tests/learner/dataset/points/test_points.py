"""Building points from rows, within the memory budget, and moving them between ranks."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from sklearn.feature_extraction.text import TfidfTransformer

from terafit.learner.data.features.options import Features
from terafit.learner.data.labels import LabelStats
from terafit.learner.data.memory.matrix import Matrix
from terafit.learner.data.source import Source
from terafit.learner.dataset.points.builder import PointSetBuilder
from terafit.learner.dataset.points.feature_space import FeatureSpace
from terafit.learner.dataset.points.matrix import (
    Dense,
    Sparse,
    concatenate_points,
    gather_points,
    load_points,
)
from terafit.learner.dataset.points.products import ReferencePoints
from terafit.learner.dataset.points.scaling import SpaceSpec
from terafit.learner.dataset.shard import IngestHooks, Shard
from terafit.learner.dataset.sparse import Csr
from terafit.learner.errors import DataError
from terafit.learner.models.cluster.scaling import ClusterScaler
from terafit.learner.runtime.communicator import LocalCommunicator
from terafit.learner.task import Context
from tests.allreduce.ranks import on_ranks


@pytest.fixture
def builder_of(tmp_path):
    def load(matrix, memory=1 << 30):
        source, rows = Source("libsvm", Features()), Matrix(matrix)
        shard = Shard(source, Context(tmp_path, 2, memory, lambda _: None, print), exact=True)
        builder = PointSetBuilder(shard)
        blocks = builder.use_in_place(0, rows, source) or (lambda: rows.lazy_blocks(source))
        shard.load(0, blocks(), IngestHooks(lambda block: LabelStats.of(block, classes=False)))
        shard.assign_row_ids(LocalCommunicator())
        return builder

    return load


def build(builder, scale="none", **spec):
    return builder.build(LocalCommunicator(), SpaceSpec(ClusterScaler(scale), **spec))


def points_of(point_set):
    return concatenate_points([batch.points for _, batch in point_set])


def test_a_float32_matrix_is_not_copied(builder_of):
    matrix = np.random.default_rng(0).normal(size=(40_000, 7)).astype(np.float32)
    point_set = build(builder_of(matrix))
    assert all(np.shares_memory(batch.points.values, matrix) for _, batch in point_set)
    assert np.concatenate([chunk.row_ids for chunk in point_set.chunks]).tolist() == list(range(40_000))
    np.testing.assert_allclose(points_of(point_set).norms, (matrix.astype(float) ** 2).sum(axis=1))


def test_new_points_get_the_budget_of_those_that_they_replace(builder_of):
    """The points take 72,000 bytes, of a budget of 100,000."""
    builder = builder_of(np.random.default_rng(0).normal(size=(1000, 10)), memory=300_000)
    first = build(builder)
    assert build(builder) is first
    second = build(builder, "standard")
    assert second is not first and [chunk.resident for chunk in second.chunks] == [True]


@pytest.mark.parametrize("root", [None, 1])
@pytest.mark.parametrize("dense", [False, True])
def test_points_are_gathered_in_rank_order(dense, root):
    matrix = sp.random_array((9, 5), density=0.4, rng=0, format="csr")
    space = FeatureSpace(np.arange(5, dtype=np.uint32), np.zeros(5), np.ones(5), False, dense)
    points = space.transform(
        Csr(matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32), matrix.data)
    )

    def gather(communicator):
        rows = np.split(np.arange(9), [4, 4])[communicator.rank]
        return gather_points(communicator, points[rows], rows, root=root)

    for rank, (found, (rows,)) in enumerate(on_ranks(3, gather)):
        assert rows.tolist() == list(range(9 if root in (None, rank) else 0))
        np.testing.assert_array_equal(found.toarray(), matrix.toarray().astype(np.float32)[rows])
        np.testing.assert_array_equal(found.norms, points.norms[rows])


@pytest.mark.parametrize("memory", [1 << 30, 30_000])
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sp.csr_array])
@pytest.mark.parametrize("rare_columns", [0, 60])
def test_standardising_keeps_the_spread_of_far_columns(builder_of, form, memory, rare_columns):
    random = np.random.default_rng(1)
    numbers = random.normal([1.7e12, 0, 5], [3, 100, 0.01], (500, 3))
    flags = random.random((500, rare_columns)) < 0.02
    point_set = build(builder_of(form(np.hstack([numbers, flags])), memory), "standard")
    assert all(chunk.resident for chunk in point_set.chunks) == (memory == 1 << 30)
    points = points_of(point_set)
    assert isinstance(points, Sparse) == (form is sp.csr_array and rare_columns > 0)
    centred = numbers - numbers[0]
    wanted = np.hstack([centred / centred.std(axis=0), flags])
    found = ReferencePoints(points[:20]).distances(points, threads=2)
    np.testing.assert_allclose(found, cdist(wanted, wanted[:20], "sqeuclidean"), atol=2e-3, rtol=1e-3)


def test_idf_is_scikit_learns(builder_of):
    counts = sp.random_array((300, 900), density=0.02, rng=2, format="csr")
    counts.data = np.ceil(counts.data * 4)
    point_set = build(builder_of(counts), "idf", unit_norm=True)
    points, wanted = points_of(point_set), TfidfTransformer().fit_transform(counts).toarray()
    np.testing.assert_allclose(points.toarray(), wanted[:, point_set.space.slots], atol=1e-6)
    chosen = np.arange(299, 0, -2)
    np.testing.assert_allclose(
        ReferencePoints(points[chosen]).products(points), wanted @ wanted[chosen].T, atol=1e-6
    )
    references = ReferencePoints(Dense(points.toarray(), points.norms), sparse_queries=True)
    np.testing.assert_allclose(references.products(points), wanted @ wanted.T, atol=1e-6)


@pytest.mark.parametrize("dense", [False, True])
def test_new_rows_merge_repeats_and_count_unseen_features_in_their_norm(dense):
    space = FeatureSpace(np.array([3, 8], np.uint32), np.zeros(2), np.array([1.0, 0.5]), False, dense)
    rows = Csr(np.array([0, 4, 5]), np.array([8, 5, 8, 5, 3], np.uint32), np.array([1.0, 1, 3, 2, 7]))
    points = FeatureSpace.from_arrays(space.arrays()).transform(rows)
    assert points.toarray().tolist() == [[0, 2], [7, 0]]
    assert points.norms.tolist() == [4 + 9, 49]
    assert load_points(points.arrays("kept_"), 2, "kept_").toarray().tolist() == [[0, 2], [7, 0]]
    with pytest.raises(ValueError):
        load_points(points.arrays(), 1)


def test_faulty_matrices_are_refused(builder_of):
    with pytest.raises(DataError, match="row 1: column 0 holds NaN"):
        build(builder_of(np.array([[1.0, 2], [np.nan, 3]])))
    with pytest.raises(DataError, match="too large for distances"):
        build(builder_of(np.array([[1e25, 2], [-1e25, 3]])))
