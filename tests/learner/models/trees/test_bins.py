"""Bins tell apart what the rows tell apart: close numbers, rare values, many categories and infinities."""

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyarrow import csv
from scipy import sparse

import terafit
from terafit.learner.models.trees.binning import value_counts
from terafit.learner.models.trees.binning.bin_mapper import single_precision_edges
from terafit.learner.models.trees.binning.sketch import COLUMN, COUNT, HASH, VALUE, Sketch, SketchPlan
from tests.learner.models.trees.samples import assert_same_trees, fit_on_ranks
from tests.running import predict, train, write_lines

STEPS = np.arange(200)


@pytest.fixture
def small_sample(monkeypatch):
    """Shrinks the sample, so that some thousand rows take the path of a large input."""
    monkeypatch.setattr(value_counts, "_SAMPLE_ROWS", 300)


@pytest.mark.parametrize("family", ["tree", "forest", "boosting"])
@pytest.mark.parametrize(
    "cells",
    [
        np.datetime64("2024-03-01T10:00:00") + STEPS,
        np.datetime64("2024-03-01T10:00:00", "ms") + STEPS,
        59.9 + STEPS * 1e-10,
        STEPS * 1e-50,
    ],
    ids=["seconds", "milliseconds", "latitudes", "tiny"],
)
def test_numbers_that_differ_past_single_precision_are_told_apart(cells, family, tmp_path):
    table, y = pa.table({"t": np.tile(cells, 8)}), np.tile(STEPS // 25 % 2, 8)
    terafit.train(table, y, model=family, **{} if family == "tree" else {"trees": 20}).save(
        tmp_path / "model"
    )
    assert_array_equal(terafit.load_model(tmp_path / "model").predict(table) > 0.5, y)


def test_rules_show_the_digits_that_matter(tmp_path):
    lines = ["t,label", "2024-03-01 10:00:07,0", "2024-03-01 10:00:08,1"]
    model = terafit.Model(train(write_lines(tmp_path / "t.csv", lines), tmp_path, model="tree", smoothing=0))
    assert model.describe()["rules"][0] == "if t <= 2024-03-01 10:00:07.500:"
    assert_allclose(predict(tmp_path, tmp_path / "t.csv"), [0, 1], atol=1e-6)
    for cells, rule in ([0.1, 0.2], "0.15"), ([1 + 2**-40, 1 + 2**-39], "1.0000000000013642"):
        assert terafit.train({"x": cells}, [0, 1], model="tree").describe()["rules"][0] == f"if x <= {rule}:"


def test_the_edges_of_format_1_still_round_to_single_precision():
    random = np.random.default_rng(0)
    edges = np.append(
        random.normal(size=300) * 10.0 ** random.integers(-44, 9, 300), [0, 1.5, 2**23, -(2**23)]
    )
    moved = single_precision_edges(edges)
    cells = np.concatenate([edges, moved, np.nextafter(moved, np.inf)])[:, None]
    rounded = np.where(np.abs(cells) < 2**23, cells.astype(np.float32), cells)
    assert_array_equal(cells <= moved, rounded <= edges)


def test_merged_sketches_have_the_exact_counts_of_one():
    cells = np.random.default_rng(0).zipf(1.2, (2, 40_000)).astype(float)
    plan = SketchPlan(np.array([300, 10**6]), np.zeros((2, 2)), np.array([[0, 1.0, 0, 0]]))
    whole, merged, *parts = (Sketch(plan, range(2)) for _ in range(5))
    whole.add_rows(cells, np.ones(40_000))
    for part, some in zip(parts, np.array_split(cells[:, ::-1], 3, axis=1), strict=True):
        part.add_rows(some.copy(), np.ones(some.shape[1]))
        merged.add_counts(*part.entries().T[:HASH])
    entries = whole.entries()
    assert sorted(entries.tolist()) == sorted(merged.entries().tolist())
    for column, size in (0, 301), (1, len(set(cells[1]))):
        found = dict(entries[entries[:, COLUMN] == column][:, [VALUE, COUNT]].tolist())
        assert len(found) == size and 1 in found
        assert found.items() <= set(zip(*np.unique(cells[column], return_counts=True), strict=True))


def rare_rows(rows=20_000):
    """Returns a table in which each column has a rare value in twelve rows, whose labels are 100 and not 0."""
    random = np.random.default_rng(0)
    table = {
        "flag": np.zeros(rows),
        "level": random.choice([1.0, 5.0, 9.0], rows),
        "amount": random.normal(size=rows),
        "ratio": random.random(rows),
        "seldom": np.full(rows, np.nan),
        "shop": random.choice(["a", "b", "c"], rows),
    }
    y = np.zeros(rows)
    chosen = random.permutation(rows)[:72].reshape(6, 12)
    for cells, rare, some in zip(table.values(), [1, 4, -999, 1e6, 3, "z"], chosen, strict=True):
        cells[some], y[some] = rare, 100
    return pa.table({name: pa.array(cells, from_pandas=True) for name, cells in table.items()} | {"label": y})


@pytest.mark.parametrize("family", ["tree", "boosting"])
def test_rare_values_are_found_however_few_rows_are_sampled(family, small_sample, tmp_path):
    table, options = rare_rows(), {"model": family, "loss": "squared", "depth": 12, "bins": 63}
    options |= {"trees": 8, "learning_rate": 1, "min_leaf": 1} if family == "boosting" else {}
    model = terafit.train(table, **options)
    assert_allclose(model.predict(table), table["label"], atol=0.1)
    csv.write_csv(table, tmp_path / "rows.csv")
    assert_same_trees(model.fitted, fit_on_ranks(tmp_path / "rows.csv", 3, threads=2, **options)[0])


def test_a_full_sketch_gives_the_same_bins_on_any_ranks(small_sample, tmp_path):
    random = np.random.default_rng(0)
    x = random.lognormal(size=20_000) * (random.random(20_000) < 0.03) + random.integers(0, 3, 20_000)
    csv.write_csv(pa.table({"x": x, "label": x}), path := tmp_path / "rows.csv")
    alone, together = (fit_on_ranks(path, n, model="tree", loss="squared", bins=20)[0] for n in (1, 3))
    assert len(alone.binning.edges) > 15
    assert_same_trees(alone, together)


def test_rare_sparse_features_are_found_as_in_a_dense_matrix(small_sample):
    x = sparse.random_array((8000, 300), density=0.002, rng=0).toarray()
    x[:, -1] = np.arange(8000) >= 10  # Here zero is the rare value.
    y = (x[:, :5] > 0).any(axis=1) | (x[:, -1] == 0)
    dense, from_sparse = (terafit.TreeClassifier().fit(rows, y) for rows in (x, sparse.csr_array(x)))
    assert_same_trees(dense.model_.fitted, from_sparse.model_.fitted)
    assert_array_equal(from_sparse.predict(x), y)


def test_ten_thousand_categories_each_have_a_bin(small_sample):
    shifts = np.random.default_rng(0).normal(size=10_000)
    table = pa.table({"shop": [f"s{code}" for code in range(10_000)] * 16})
    for model in terafit.BoostingRegressor(trees=10, learning_rate=0.5), terafit.TreeRegressor():
        assert np.std(model.fit(table, np.tile(shifts, 16)).predict(table[:10_000]) - shifts) < 0.05
        assert set(model.model_.fitted.names) == {"", *table["shop"].to_pylist()}


@pytest.mark.parametrize("family", ["tree", "forest", "boosting"])
def test_infinities_and_nan_have_routes_of_their_own(family, tmp_path):
    cells = np.concatenate(
        [np.random.default_rng(0).normal(size=3000), np.repeat([np.inf, -np.inf, np.nan], 30)]
    )
    y = np.append(np.zeros(3000), np.repeat([1, 2, 3], 30))
    queries = np.array([[1e300], [-1e300], [np.inf], [-np.inf], [np.nan]])
    for form in np.asarray, sparse.csr_array:
        terafit.train(form(cells[:, None]), y, model=family, loss="squared").save(tmp_path / "model")
        model = terafit.load_model(tmp_path / "model")
        assert_allclose(model.predict(form(queries)), [0, 0, 1, 2, 3], atol=0.1)
        assert_array_equal([model.predict_one(row) for row in queries], model.predict(queries))


def test_a_table_may_hold_infinities(tmp_path):
    path = write_lines(tmp_path / "t.csv", ["ratio,label", "0.5,0", "9,0", "inf,5", "-inf,1", ",2"])
    model = terafit.Model(train(path, tmp_path, model="tree", loss="squared"))
    assert model.describe()["rules"][0] == "if ratio < inf or is empty:"
    queries = [1e30, np.inf, -np.inf, None]
    assert_allclose(model.predict({"ratio": queries}), [0, 5, 1, 2], atol=1e-6)
    assert_allclose([model.predict_one({"ratio": cell}) for cell in queries], [0, 5, 1, 2], atol=1e-6)


def test_rules_name_infinities():
    rules = terafit.train(
        np.array([[-np.inf], [0], [np.inf]]), [0, 1, 5], model="tree", loss="squared"
    ).describe()
    assert [rule.strip() for rule in rules["rules"][:2]] == [
        "if column 0 < inf or is empty:",
        "if column 0 is -inf or is empty:",
    ]
