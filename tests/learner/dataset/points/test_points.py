import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from sklearn.feature_extraction.text import TfidfTransformer

from terafit.learner.data.block import Rows
from terafit.learner.data.features import Features
from terafit.learner.data.labels import LabelStats
from terafit.learner.data.memory.matrix import Matrix
from terafit.learner.data.source import Source
from terafit.learner.dataset.points.gathering import Gathering
from terafit.learner.dataset.points.points import Dense, Sparse, from_file, joined
from terafit.learner.dataset.points.products import Anchors
from terafit.learner.dataset.points.space import Geometry, Space
from terafit.learner.dataset.shard import IngestHooks
from terafit.learner.errors import DataError
from terafit.learner.models.cluster.scaling import ClusterScaling
from terafit.learner.models.settings import Settings
from terafit.learner.models.spec import TrainingSpec
from terafit.learner.models.training import Trainer
from terafit.learner.runtime.communicator import LocalCommunicator
from terafit.learner.task import Context


class Bare(Trainer):
    def intake(self, held_out):
        return IngestHooks(lambda block: LabelStats.of(block, classes=False))

    def fit(self, *_):
        raise NotImplementedError


@pytest.fixture
def cloud_of(tmp_path):
    def make(matrix, room=None, **geometry):
        source = Source("libsvm", Features())
        context = Context(tmp_path, 2, 1 << 30, lambda _: None, print)
        training = Bare(TrainingSpec("linear", source, Settings(), {}, "rows"), context)
        gathering = Gathering(training)
        gathering.load_memory(training, 0, Matrix(matrix), source)
        training.take_stock(LocalCommunicator())
        return gathering.cloud(LocalCommunicator(), Geometry(**geometry), room)

    return make


def points_of(cloud):
    return joined([batch.points for _, batch in cloud])


def test_a_float32_matrix_is_not_copied(cloud_of):
    matrix = np.random.default_rng(0).normal(size=(40_000, 7)).astype(np.float32)
    cloud = cloud_of(matrix)
    assert all(np.shares_memory(batch.points.values, matrix) for _, batch in cloud)
    assert np.concatenate([patch.places for patch in cloud.patches]).tolist() == list(range(40_000))
    np.testing.assert_allclose(points_of(cloud).norms, (matrix.astype(float) ** 2).sum(axis=1))


@pytest.mark.parametrize("room", [None, 0])
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sp.csr_array])
@pytest.mark.parametrize("rare_columns", [0, 60])
def test_standardising_keeps_the_spread_of_far_columns(cloud_of, form, room, rare_columns):
    random = np.random.default_rng(1)
    numbers = random.normal([1.7e12, 0, 5], [3, 100, 0.01], (500, 3))
    flags = random.random((500, rare_columns)) < 0.02
    points = points_of(
        cloud_of(form(np.hstack([numbers, flags])), room, scaling=ClusterScaling("standard", ()))
    )
    assert isinstance(points, Sparse) == (form is sp.csr_array and rare_columns > 0)
    centred = numbers - numbers[0]
    wanted = np.hstack([centred / centred.std(axis=0), flags])
    found = Anchors(points[:20]).distances(points, threads=2)
    np.testing.assert_allclose(found, cdist(wanted, wanted[:20], "sqeuclidean"), atol=2e-3, rtol=1e-3)


def test_idf_is_scikit_learns(cloud_of):
    counts = sp.random_array((300, 900), density=0.02, rng=2, format="csr")
    counts.data = np.ceil(counts.data * 4)
    cloud = cloud_of(counts, scaling=ClusterScaling("idf", ()), unit=True)
    points, wanted = points_of(cloud), TfidfTransformer().fit_transform(counts).toarray()
    np.testing.assert_allclose(points.dense(), wanted[:, cloud.space.slots], atol=1e-6)
    chosen = np.arange(299, 0, -2)
    np.testing.assert_allclose(Anchors(points[chosen]).products(points), wanted @ wanted[chosen].T, atol=1e-6)
    anchors = Anchors(Dense(points.dense(), points.norms), for_sparse=True)
    np.testing.assert_allclose(anchors.products(points), wanted @ wanted.T, atol=1e-6)


@pytest.mark.parametrize("dense", [False, True])
def test_new_rows_merge_repeats_and_count_unseen_features_in_their_norm(dense):
    space = Space(np.array([3, 8], np.uint32), np.zeros(2), np.array([1.0, 0.5]), False, dense)
    slots = np.array([8, 5, 8, 5, 3], np.uint32)
    rows = Rows(*np.ones((3, 2)), np.array([0, 4, 5]), slots, np.array([1.0, 1, 3, 2, 7]), np.empty(0, "u2"))
    points = Space.from_arrays(space.arrays()).points(rows)
    assert points.dense().tolist() == [[0, 2], [7, 0]]
    assert points.norms.tolist() == [4 + 9, 49]
    assert from_file(points.arrays("kept_"), 2, "kept_").dense().tolist() == [[0, 2], [7, 0]]
    with pytest.raises(ValueError):
        from_file(points.arrays(), 1)


def test_faulty_matrices_are_refused(cloud_of):
    with pytest.raises(DataError, match="row 1: column 0 holds NaN"):
        cloud_of(np.array([[1.0, 2], [np.nan, 3]]))
    with pytest.raises(DataError, match="too large for distances"):
        cloud_of(np.array([[1e25, 2], [-1e25, 3]]))
