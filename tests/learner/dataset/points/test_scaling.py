"""By default, models that use distance depend on no unit or origin, and take an empty number for a usual one."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.impute import SimpleImputer
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import StandardScaler

import terafit
from tests.learner.models.cluster.samples import texts
from tests.learner.models.trees.samples import fit_on_ranks

ROWS, TRUTH = make_blobs(600, 3, centers=[[0, 0, 0], [5, 5, 0], [0, 5, 5]], random_state=0)
RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(ROWS / 20, columns=["a", "b", "c"]).assign(
    flag=1.0 * (RANDOM.random(600) < 0.1),
    claim=RANDOM.random(600) * (RANDOM.random(600) < 0.05),
    town=RANDOM.choice(["x", "y"], 600),
)
FAMILIES = {"kmeans": {"k": 3}, "spectral": {"k": 3}, "kernel-svm": {}}


def fit(family, table, **options):
    labels = [TRUTH == 1] if family == "kernel-svm" else []
    return terafit.train(table, *labels, model=family, threads=1, **FAMILIES[family], **options)


@pytest.mark.parametrize("family", FAMILIES)
def test_units_origins_and_the_scale_of_the_weights_change_no_score(family):
    weights = np.random.default_rng(1).uniform(0.5, 1.5, 600)
    expected = fit(family, TABLE, weight=weights).decision_function(TABLE)
    for column in "a", "flag", "claim":
        for factor, origin in (1e-4, 0), (-3, 0), (1e3, 1e6):
            table = TABLE.assign(**{column: TABLE[column] * factor + origin})
            found = fit(family, table, weight=weights * abs(factor)).decision_function(table)
            assert_allclose(found, expected, atol=0.02, err_msg=f"{column} * {factor} + {origin}")


@pytest.mark.parametrize("family", ["kmeans", "kernel-svm"])
def test_a_few_empty_cells_change_no_scale_on_any_ranks(family, tmp_path):
    gaps = TABLE.mask(np.random.default_rng(1).random(TABLE.shape) < 0.01).assign(label=TRUTH % 2)
    gaps.to_csv(path := tmp_path / "gaps.csv", index=False)
    one, many = (fit_on_ranks(path, ranks, model=family, **FAMILIES[family])[0] for ranks in (1, 3))
    assert_allclose(one.space.scale, many.space.scale)
    assert_allclose(np.sort(one.space.scale), np.sort(fit(family, TABLE).fitted.space.scale), rtol=0.05)


@pytest.mark.parametrize("factor", [1e-3, 20])
def test_a_matrix_with_one_column_in_other_units_is_standardised_for_a_kernel(factor):
    rows = ROWS * [factor, 1, 1]
    model = terafit.KernelSVC().fit(rows, TRUTH)
    expected = terafit.KernelSVC(scale="none").fit(standard := StandardScaler().fit_transform(rows), TRUTH)
    assert_allclose(model.decision_function(rows), expected.decision_function(standard), atol=0.01)


def test_clusters_take_an_empty_number_for_the_mean():
    rows = ROWS + np.array([40, 200, 4000])
    rows[[3, 77]], rows[100:110, 2] = np.nan, np.nan
    table = pd.DataFrame(rows, columns=["bill", "flipper", "mass"]).assign(label="penguin")
    filled = StandardScaler().fit_transform(SimpleImputer().fit_transform(rows))
    theirs, model = KMeans(3, n_init=5, random_state=0).fit(filled), terafit.cluster(table, k=3)
    assert adjusted_rand_score(theirs.labels_, model.predict(table)) == 1
    assert model.summary["inertia"] == pytest.approx(theirs.inertia_, 1e-4)


def test_a_kernel_sees_past_an_empty_date_and_knows_weekdays():
    days = pd.Series(pd.date_range("2026-01-01", periods=400))
    for labels in np.arange(400) >= 200, days.dt.day_of_week >= 5:
        model = terafit.KernelSVC().fit(pd.DataFrame({"day": days.mask(days.index == 0)}), labels)
        assert model.score(pd.DataFrame({"day": days}), labels) > 0.95


def test_a_kernel_sees_the_words_beside_a_large_number():
    bodies, topics = texts(300)
    table = pd.DataFrame({"body": bodies, "price": np.random.default_rng(1).normal(1e4, 1e3, 300)})
    assert terafit.KernelSVC(text="body").fit(table[:200], topics[:200]).score(table[200:], topics[200:]) == 1
