"""k-means against scikit-learn and against brute force."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score
from sklearn.preprocessing import StandardScaler, normalize

import terafit
from terafit.learner.data.features.hashing import hash_name
from tests.learner.models.cluster.samples import blobs, sparse_rows


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("make", "width", "k"),
    [(blobs, 2, 7), (blobs, 5, 40), (blobs, 20, 20), (blobs, 40, 5), (blobs, 83, 70), (sparse_rows, 600, 70)],
)
def test_the_same_start_gives_scikit_learns_result(make, width, k, weighted):
    rows = make(1500, width)
    start = rows[:k] if make is blobs else rows[:k].toarray()
    weights = np.random.default_rng(0).choice([0, 0.5, 3], 1500) if weighted else None
    if weighted:
        weights[:k] = 1
    theirs = cluster.KMeans(k, init=start, n_init=1, tol=0).fit(rows, sample_weight=weights)
    ours = terafit.KMeans(k, init=start, tol=0).fit(rows, sample_weight=weights)
    assert ours.n_iter_ == theirs.n_iter_ > 2
    assert_array_equal(ours.labels_, theirs.labels_)
    assert_array_equal(ours.predict(rows), theirs.labels_)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-9)
    assert_allclose(ours.transform(rows[:50]), theirs.transform(rows[:50]), atol=1e-5)
    assert ours.inertia_ == pytest.approx(theirs.inertia_) == -ours.score(rows, sample_weight=weights)


def test_it_stops_where_scikit_learn_does():
    rows = blobs(3000, 2)
    for tol in None, 1e-2:
        theirs = cluster.KMeans(6, init=rows[:6], n_init=1, tol=tol or 1e-4).fit(rows)
        ours = terafit.KMeans(6, init=rows[:6], tol=tol).fit(rows)
        assert (ours.n_iter_, ours.labels_.tolist()) == (theirs.n_iter_, theirs.labels_.tolist())
    with pytest.warns(terafit.ConvergenceWarning, match="still moved after 2 passes"):
        assert not terafit.cluster(rows, centres=rows[:6], passes=2).summary["converged"]


def test_an_empty_cluster_takes_the_farthest_row():
    rows = blobs(500, 3)
    start = np.vstack([rows[:4], np.full(3, 1e4)])
    ours, theirs = terafit.KMeans(5, init=start).fit(rows), cluster.KMeans(5, init=start, n_init=1).fit(rows)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_)


def test_too_few_distinct_rows_leave_clusters_empty():
    model = terafit.cluster(np.tile([[0.0, 1], [5, 2]], (20, 1)), k=3)
    assert sorted(model.fitted.sizes[:, 0]) == [0, 20, 20] and model.summary["inertia"] == 0
    assert any("1 of the 3 clusters are empty" in note for note in model.notes)


@pytest.mark.parametrize("width", [3, 48])
def test_distances_that_float32_cannot_tell_apart_are_told_apart(width):
    random = np.random.default_rng(0)
    rows = (random.normal(size=(600, width)) + random.choice([-3e3, 3e3], (600, 1))).astype(np.float32)
    model = terafit.KMeans(20, tol=0).fit(rows)
    assert_array_equal(model.labels_, cdist(rows, model.cluster_centers_).argmin(axis=1))


def test_seeding_finds_small_far_clusters():
    rows, truth = make_blobs([6000, 6000, 3, 2, 4], 8, center_box=(-300, 300), random_state=1)
    for seed in range(3):
        assert adjusted_rand_score(truth, terafit.KMeans(5, seed=seed).fit_predict(rows)) == 1
    rows, truth = make_blobs(3000, 10, centers=60, center_box=(-50, 50), random_state=1)
    assert adjusted_rand_score(truth, terafit.KMeans(60).fit_predict(rows)) == 1


def test_restarts_keep_the_best_and_an_earlier_model_is_a_start():
    rows = blobs(600, 4)
    model = terafit.cluster(rows, k=12, restarts=6, tol=0)
    ends = {done["restart"]: done["inertia"] for done in model.history if "restart" in done}
    assert len(set(ends.values())) > 1 and model.summary["inertia"] == pytest.approx(min(ends.values()))
    assert_array_equal(model.fitted.assigned, model.predict(rows))
    again = terafit.cluster(rows, init=model)
    assert again.summary["passes"] == 1 and again.summary["inertia"] == pytest.approx(min(ends.values()))


def test_standardising_a_table_is_scikit_learns():
    rows = blobs(800, 3) * [1e-3, 1, 1e3] + [0, 1.7e9, 0]
    scaler, table = StandardScaler().fit(rows), pd.DataFrame(rows, columns=["small", "time", "large"])
    theirs = cluster.KMeans(4, init=scaler.transform(rows[:4]), n_init=1).fit(scaler.transform(rows))
    with pytest.warns(UserWarning, match="the column large .* --scale standard"):
        terafit.cluster(table, k=4, scale="none")
    for start in rows[:4], table[:4][["large", "small", "time"]]:
        ours = terafit.KMeans(4, init=start).fit(table)
        assert_array_equal(ours.predict(table), theirs.labels_)
        assert_allclose(scaler.transform(ours.cluster_centers_), theirs.cluster_centers_, atol=1e-5)


def test_cosine_distance_is_spherical_k_means():
    rows = sparse_rows(600, 300)
    unit = normalize(rows).toarray()
    centres = unit[:5]
    for _ in range(100):
        labels = (unit @ centres.T).round(12).argmax(axis=1)
        centres = normalize(np.eye(5)[labels].T @ unit)
    model = terafit.KMeans(5, init=7 * unit[:5], distance="cosine", tol=0).fit(rows)
    assert_allclose(model.cluster_centers_, centres, atol=1e-6)


def test_empty_documents_change_no_cluster_under_cosine_distance():
    random, truth, counts = np.random.default_rng(0), np.arange(1000) % 10, np.zeros((1060, 2000))
    words = np.hstack(
        [200 * truth[:, None] + random.integers(200, size=(1000, 20)), random.integers(2000, size=(1000, 5))]
    )
    np.add.at(counts, (np.arange(1000)[:, None], words), 1)
    for seed in range(3):
        model = terafit.KMeans(10, distance="cosine", seed=seed)
        without, beside = (model.fit_predict(sparse.csr_array(rows)) for rows in (counts[:1000], counts))
        assert_array_equal(beside[:1000], without)
        assert normalized_mutual_info_score(truth, without) > 0.85 and model.model_.summary["rows"] == 1060


def test_a_fit_goes_on_after_its_inertia_rose():
    """The first centre has no direction, so it is nearer to most rows than any centre of length 1 can be."""
    rows = np.vstack([np.random.default_rng(0).normal(size=(300, 30)), np.zeros((5, 30))])
    model = terafit.cluster(rows, centres=rows[[-1, 0]], distance="cosine", tol=1e9)
    inertias = [done["inertia"] for done in model.history if "inertia" in done]
    assert (
        model.summary["converged"] and inertias[0] < model.summary["inertia"] <= inertias[-1] <= inertias[-2]
    )


@pytest.mark.parametrize("form", ["list", "frame", "matrix"])
def test_wide_rows_keep_every_dimension_in_order(form):
    rows = np.random.default_rng(0).normal(size=(20, 3072)) + 5 * (np.arange(20) % 2)[:, None]
    data = {"list": pd.DataFrame({"embedding": list(rows)}), "frame": pd.DataFrame(rows).add_prefix("x")}
    model = terafit.KMeans(2).fit(data.get(form, rows))
    means = [rows[model.labels_ == cluster].mean(axis=0) for cluster in range(2)]
    assert model.model_.summary["slots"] == 3072 and model.model_.summary["smallest_cluster"] == 10
    assert_allclose(model.cluster_centers_, means, atol=1e-5)
    assert_allclose(model.model_.weights()["cluster_1"], means[1], atol=1e-5)


def test_a_vector_keeps_last_positions_that_are_always_zero():
    frame = pd.DataFrame({"embedding": [[1.0, 0, 0], [5.0, 0, 0]] * 3})
    assert sorted(terafit.KMeans(2).fit(frame).cluster_centers_.tolist()) == [[1, 0, 0], [5, 0, 0]]


def test_columns_that_hash_alike_are_kept_apart():
    seen = {}
    for name in map("c{}".format, range(10**5)):
        if (other := seen.setdefault(hash_name(name.encode(), 0, True) % 2**24, name)) != name:
            break
    model = terafit.cluster({name: [1.0, 1, 0, 0], other: [0.0, 0, 1, 1]}, k=2)
    assert model.summary["slots"] == 2 and model.summary["smallest_cluster"] == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "say how many clusters"),
        ({"k": 0}, "-k must be from 1"),
        ({"k": 11}, "more clusters than there are rows"),
        ({"k": 3, "centres": np.ones((2, 2))}, "-k is 3, and 2 starting centres"),
        ({"centres": np.ones((2, 5))}, "and the matrix 2 columns"),
        ({"centres": np.full((2, 2), np.nan)}, "must be finite"),
        ({"centres": np.ones((2, 2)), "restarts": 2}, "--restarts has no effect"),
        ({"k": 2, "neighbours": 5}, "does not apply to a kmeans model"),
        ({"k": 2, "method": "spectral", "affinity": "graph", "gamma": 1}, "--gamma applies only with"),
        ({"k": 2, "method": "linear"}, "must be kmeans or spectral"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(terafit.TerafitError, match=message):
        terafit.cluster(blobs(10, 2), **options)
