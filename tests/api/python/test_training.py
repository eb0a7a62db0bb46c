import json
from unittest import mock

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import LogisticRegression

import terafit
from terafit.learner.data import memory
from terafit.learner.data.features.options import Features
from terafit.learner.data.memory.matrix import Matrix
from terafit.learner.data.source import Source
from terafit.learner.dataset import shard
from terafit.learner.dataset.spill import SpillFile
from terafit.learner.errors import StorageError
from terafit.python import in_process
from tests.api.python.samples import SHOP_OPTIONS, command_line, matrix, shop

X, y = matrix()


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def with_zeros_stored_and_wide_indices(dense):
    rows, columns = dense.shape
    parts = dense.flatten(), np.tile(np.arange(columns), rows), np.arange(rows + 1) * columns
    return sparse.csr_array(parts, dense.shape)


FORMS = [
    np.array,
    np.asfortranarray,
    read_only,
    np.ndarray.tolist,
    sparse.csr_matrix,
    sparse.csc_array,
    sparse.coo_array,
    sparse.dok_array,
    with_zeros_stored_and_wide_indices,
]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_matrix_gives_scikit_learns_model(form, monkeypatch):
    monkeypatch.setattr(memory, "BLOCK_VALUES", 500)
    weights = np.random.default_rng(0).random(len(y))
    model = terafit.train(
        form(X), y, weight=weights, l2=2, bits=1
    )  # Columns are not hashed, so bits limit nothing.
    reference = LogisticRegression(C=0.5, tol=1e-10).fit(X, y, weights)
    assert_allclose(model.predict_proba(form(X)), reference.predict_proba(X), atol=1e-4)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float32, object])
def test_indicators_of_any_type(dtype):
    indicators = X > 0
    model = terafit.train(indicators.astype(dtype), y, l2=1)
    reference = LogisticRegression(tol=1e-10).fit(indicators, y)
    assert_allclose(model.decision_function(indicators), reference.decision_function(indicators), atol=1e-3)


def test_the_callers_arrays_are_shared_and_never_changed():
    rows, labels, weights = sparse.csr_array(X), np.where(y == 0, np.nan, X[:, 0]), np.ones(len(y))
    block = next(Matrix(rows).lazy_blocks(Source("libsvm", Features())))()
    assert np.shares_memory(block.rows.values, rows.data)
    assert np.shares_memory(block.rows.slots, rows.indices)
    before = [array.copy() for array in (rows.data, rows.indices, labels, weights)]
    model = terafit.train(rows, labels, weight=weights, loss="squared")
    assert model.summary["unlabelled_rows"] == np.sum(y == 0)
    for array, copy in zip((rows.data, rows.indices, labels, weights), before, strict=True):
        assert_array_equal(array, copy)


def test_rows_go_to_disk_only_when_memory_demands(monkeypatch):
    monkeypatch.setattr(shard, "MAX_BYTES_IN_MEMORY", 0)
    with mock.patch.object(SpillFile, "write", autospec=True, side_effect=SpillFile.write) as store:
        roomy = terafit.train(X, y, l2=1)
        assert not store.called
        monkeypatch.setattr(in_process, "process_memory", lambda _: 2 * X.nbytes)
        cramped = terafit.train(X, y, l2=1)
        assert store.called
    assert_allclose(cramped.predict(X), roomy.predict(X), atol=1e-4)


def test_a_matrix_gives_the_model_of_its_libsvm_file(tmp_path):
    dump_svmlight_file(X, y, path := str(tmp_path / "rows.libsvm"), zero_based=True)
    ours = terafit.train(X, y, l2=1, quadratic="::", output=tmp_path / "ours")
    theirs = terafit.train(path, l2=1, quadratic="::", workers=2)
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-3)
    printed = command_line("predict", tmp_path / "ours", path)
    assert_allclose(np.array(printed.split(), float), ours.predict(X), atol=1e-9)


@pytest.fixture(scope="module")
def from_csv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    shop().to_csv(folder / "shop.csv", index=False)
    flags = [part for name, value in SHOP_OPTIONS.items() for part in (f"--{name}", value)]
    command_line("train", folder / "shop.csv", "-o", folder / "model", "--label", "bought", *flags)
    return folder


def in_chunks(frame):
    return pa.concat_tables([pa.table(frame[:7]), pa.table(frame[7:])])


def with_extension_types(frame):
    return frame.convert_dtypes().astype({"city": "category"}).set_axis(frame.index[::-1] * 3)


@pytest.mark.parametrize(
    "form",
    [pd.DataFrame, with_extension_types, pl.from_pandas, in_chunks, lambda frame: frame.to_dict("records")],
)
def test_a_data_frame_gives_the_model_of_its_csv(form, from_csv, monkeypatch):
    monkeypatch.setattr(memory, "BLOCK_VALUES", 2000)
    theirs = terafit.load_model(from_csv / "model")
    ours = terafit.train(form(shop()), label="bought", **SHOP_OPTIONS)
    assert set(ours.fitted.slots) == set(theirs.fitted.slots)
    assert ours.summary["objective"] == pytest.approx(theirs.summary["objective"], rel=1e-6)
    assert_allclose(ours.predict(form(shop(seed=1))), theirs.predict(shop(seed=1)), atol=2e-3)


def test_a_model_of_separate_labels_is_evaluated_on_the_command_line(from_csv, tmp_path):
    frame = shop()
    model = terafit.train(
        frame.drop(columns="Bought"), frame.Bought, output=tmp_path / "model", **SHOP_OPTIONS
    )
    printed = json.loads(command_line("evaluate", tmp_path / "model", from_csv / "shop.csv", "--json"))
    assert printed["log_loss"] == pytest.approx(model.evaluate(frame)["log_loss"])
    assert list(model.classes) == ["No", "Yes"]
    assert "text: review" in model.notes


def test_columns_that_arrow_cannot_take_are_read_as_their_csv_would_be():
    frame = pd.DataFrame(
        {
            "mixed": [1, "a", None, 2.5, "b", "c"] * 20,
            "bins": pd.cut(np.arange(120), 3),
            "codes": pd.Categorical([10, 20, 30] * 40),
            "rare": pd.arrays.SparseArray([0.0, 1.0] * 60, fill_value=0),
            "label": np.arange(120.0),
        }
    )
    model = terafit.train(frame, [0, 1, 1] * 40, l2=1)
    assert model.summary["slots"] == 5 + 3 + 3 + 1 + 1


@pytest.mark.parametrize("held", ["pair", "file"])
def test_validation(held, tmp_path):
    dump_svmlight_file(X[300:], y[300:], path := str(tmp_path / "held.libsvm"), zero_based=True)
    model = terafit.train(X[:300], y[:300], validation=path if held == "file" else (X[300:], y[300:]))
    assert model.summary["rows"] == 300
    measured = model.evaluate(X[300:], y[300:])
    assert model.summary["validation"]["log_loss"] == pytest.approx(measured["log_loss"])
    assert "validation_log_loss" in model.history[-1]


def test_a_model_serves_as_a_prior():
    first = terafit.train(X, y, l2=1)
    second = terafit.train(X[:50], 1 - y[:50], prior=first, l2=1e9)
    assert_allclose(second.fitted.weights[1:].sum(), first.fitted.weights[1:].sum(), atol=1e-5)


def test_sampled_negatives_are_corrected_for():
    rows, labels = matrix(20_000)
    model = terafit.train(rows, labels, l2=1, sample_negatives=0.25)
    assert model.summary["rows"] < 0.75 * len(labels)
    assert model.predict(rows).mean() == pytest.approx(labels.mean(), abs=0.01)


def test_options_may_be_numpys_numbers(tmp_path):
    options = {"l2": np.float32(2), "bits": np.int64(20), "class_weight": {np.int64(1): np.int64(2)}}
    terafit.train(X, y, output=tmp_path / "model", **options)
    assert terafit.load_model(tmp_path / "model").describe()["settings"]["class_weight"] == {"1": 2}


def test_stopping_short_is_a_warning():
    with pytest.warns(terafit.ConvergenceWarning, match="did not converge") as caught:
        model = terafit.train(X, y, l2=1, passes=1, solver="lbfgs")
    assert model.summary["converged"] is False
    assert caught[0].filename == __file__


def spoilt(value):
    rows = X.copy()
    rows[7, 3] = value
    return rows


def test_bad_rows_may_be_skipped():
    skipping = terafit.train(spoilt(np.nan), y, l2=1, max_bad_rows=1)
    without = terafit.train(np.delete(X, 7, 0), np.delete(y, 7), l2=1)
    assert skipping.summary["bad_rows"] == 1
    assert_allclose(skipping.predict(X), without.predict(X), atol=1e-4)


@pytest.mark.parametrize(
    ("data", "labels", "options", "message"),
    [
        (spoilt(np.nan), y, {}, "row 7: column 3 holds NaN"),
        (sparse.csr_array(spoilt(-np.inf)), y, {}, "row 7: column 3 holds -inf"),
        (np.ma.masked_greater(spoilt(99), 50), y, {}, "row 7: column 3 holds NaN"),
        (X, None, {}, "needs its labels"),
        (X, y[1:], {}, "400 rows, and there are 399 labels"),
        (X, np.c_[y, y], {}, "one for each row"),
        (X, np.where(y, np.inf, 0), {}, "not a finite"),
        (X, np.zeros(400), {}, "two classes"),
        (X, np.where(y, "fraud", "legit"), {}, "positive"),
        (X, np.where(y, "a", "b"), {"loss": "squared"}, "is not a number"),
        (X, y, {"weight": -np.ones(400)}, "weight of row 0 is -1"),
        (X[:, 0], y, {}, "reshape"),
        (X[:0], y[:0], {}, "no rows"),
        (X.astype(str), y, {}, "data frame"),
        (X * 1j, y, {}, "real numbers"),
        ([[1, 2], [3]], [0, 1], {}, "reshape"),
        (object(), y, {}, "cannot read"),
        (X, y, {"l3": 1}, "no option 'l3'"),
        (X, y, {"workers": 2}, "workers= is for data in files"),
        (X, y, {"text": "a"}, "text= is for tables"),
        (X, y, {"validation": (X[:, 1:], y)}, "5 columns"),
        (shop(), "Bought", {}, "label= or output="),
        (shop(), None, {"drop": "review"}, "name the label column"),
        (shop(), None, {"label": "bougth"}, "did you mean bought"),
        (shop()[:0], None, {"label": "bought"}, "no rows"),
        (pd.DataFrame(X[:, :2], columns=["a", "a"]), y, {}, "same name"),
        (pd.DataFrame(spoilt(np.inf)), y, {}, "row 7: the column 3 holds numbers"),
        ({"a": [1, 2], "b": [1]}, [0, 1], {}, "differ in length"),
        ("rows.vw", y, {}, "files hold their own labels"),
        ("no such file.vw", None, {}, "no such file"),
        ("rows.vw", None, {"validation": (X, y)}, "must be in files too"),
        ("rows.vw", None, {"resume": True}, "need output="),
    ],
)
def test_refusals(data, labels, options, message):
    with pytest.raises(terafit.TerafitError, match=message):
        terafit.train(data, labels, **options)


def test_a_failed_fit_keeps_the_earlier_model(tmp_path):
    (tmp_path / "model").write_text("earlier")
    with pytest.raises(terafit.DataError):
        terafit.train(spoilt(np.nan), y, output=tmp_path / "model")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
    with pytest.raises(StorageError, match="cannot write"):
        terafit.train(X, y, output=tmp_path / "model" / "below a file")
