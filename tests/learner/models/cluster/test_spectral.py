"""Spectral clustering against dense linear algebra and known shapes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.csgraph import laplacian
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.datasets import load_digits, make_blobs, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score
from sklearn.neighbors import kneighbors_graph

import terafit
from tests.learner.models.cluster.samples import blobs, sparse_rows

SHAPES = {
    "moons": lambda rows, seed: make_moons(rows, noise=0.06, random_state=seed),
    "rings": lambda rows, seed: make_circles(rows, noise=0.05, factor=0.5, random_state=seed),
}


@pytest.mark.parametrize("affinity", ["graph", "nystrom"])
@pytest.mark.parametrize("shape", SHAPES)
def test_rings_and_moons_come_apart_and_new_rows_join_them(shape, affinity):
    (rows, truth), (new, new_truth) = SHAPES[shape](1200, 0), SHAPES[shape](300, 1)
    model = terafit.SpectralClustering(2, affinity=affinity).fit(rows)
    assert adjusted_rand_score([*truth, *new_truth], [*model.labels_, *model.predict(new)]) == 1
    assert adjusted_rand_score(truth, terafit.KMeans(2).fit_predict(rows)) < 0.5


@pytest.mark.parametrize(("make", "width"), [(blobs, 3), (blobs, 30), (sparse_rows, 400)])
def test_the_graph_has_the_spectrum_of_scikit_learns(make, width):
    rows = make(1100, width)
    listed = kneighbors_graph(rows, 8, include_self=True)
    values, vectors = np.linalg.eigh(laplacian((listed + listed.T).toarray() / 2, normed=True))
    model = terafit.SpectralClustering(4, neighbours=8).fit(rows)
    assert_allclose(model.model_.fitted.eigenvalues, values[:4], atol=1e-7)
    wanted = vectors[:, :4] / np.linalg.norm(vectors[:, :4], axis=1, keepdims=True)
    found = model.model_.fitted.embedding.vectors
    assert_allclose(found[:200] @ found.T, wanted[:200] @ wanted.T, atol=5e-3)
    assert_array_equal(model.predict(rows), model.labels_)


def test_nystrom_with_all_rows_for_landmarks_has_the_kernels_spectrum():
    rows = blobs(300, 3)
    kernel = np.exp(-0.01 * cdist(rows, rows, "sqeuclidean"))
    roots = np.sqrt(kernel.sum(axis=1))
    wanted = 1 - np.linalg.eigvalsh(kernel / roots / roots[:, None])[:-5:-1]
    model = terafit.cluster(rows, k=4, method="spectral", gamma=0.01)
    assert model.summary["landmarks"] == 300
    assert_allclose(model.fitted.eigenvalues, wanted, atol=5e-3)


def test_digits_are_clustered_as_well_as_by_scikit_learn():
    rows, truth = load_digits(return_X_y=True)
    theirs = cluster.SpectralClustering(10, affinity="nearest_neighbors", random_state=0).fit_predict(rows)
    ours = terafit.SpectralClustering(10).fit_predict(rows)
    assert normalized_mutual_info_score(truth, ours) > normalized_mutual_info_score(truth, theirs) - 0.02


def test_spare_parts_of_the_graph_join_their_nearest():
    rows, truth = make_blobs([200, 200, 15], centers=[[0, 0], [100, 0], [80, 0]], random_state=0)
    model = terafit.SpectralClustering(2).fit(rows)
    assert adjusted_rand_score(truth > 0, model.labels_) == 1
    assert any("falls into 3 parts" in note for note in model.model_.notes)


def test_rows_without_weight_do_not_bridge_clusters():
    rows, truth = SHAPES["rings"](600, 0)
    bridge = np.random.default_rng(0).uniform(-1, 1, (900, 2))
    for affinity in "graph", "nystrom":
        model = terafit.SpectralClustering(2, affinity=affinity)
        labels = model.fit_predict(np.vstack([bridge, rows]), sample_weight=np.repeat([0, 2], [900, 600]))
        assert adjusted_rand_score(truth, labels[900:]) == 1 and model.model_.summary["rows"] == 600


def test_six_rows_in_two_groups():
    table = {"a": [0, 1, 0, 9, 8, 9], "b": [0, 0, 1, 9, 9, 7]}
    assert terafit.cluster(table, k=2, method="spectral").predict(table).tolist() == [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize("sizes", [[2, 2], [3, 15], [2, 10], [3, 60], [5, 5, 5, 5]], ids=str)
def test_clusters_with_fewer_rows_than_a_row_has_neighbours(sizes):
    centres = np.array([[0, 0], [20, 20], [20, -20], [-20, 20]])[: len(sizes)]
    rows, truth = make_blobs(sizes, centers=centres, shuffle=False, random_state=0)
    model = terafit.SpectralClustering(len(sizes)).fit(rows)
    assert_array_equal(model.labels_, truth)
    assert_array_equal(model.predict(centres), range(len(sizes)))


@pytest.mark.parametrize(("spread", "agreement"), [(2, 0.99), (4, 0.9)])
def test_rows_of_zeros_take_no_cluster_under_cosine_distance(spread, agreement):
    """They still weigh in the k-means of the embedding, which can move the borders of overlapping clusters."""
    rows, model = blobs(600, 8, spread), terafit.SpectralClustering(9, distance="cosine")
    beside = model.fit_predict(np.vstack([rows, np.zeros((60, 8))]))[:600]
    assert len(set(beside)) == 9 and adjusted_rand_score(model.fit_predict(rows), beside) > agreement
