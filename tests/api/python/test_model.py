import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import metrics
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

import terafit
from tests.api.python.samples import SHOP_OPTIONS, command_line, matrix, shop

X, y = matrix()


@pytest.fixture(scope="module")
def of_matrix():
    return terafit.train(X, y, l2=1)


@pytest.fixture(scope="module")
def of_table():
    return terafit.train(shop(), label="bought", **SHOP_OPTIONS)


def test_metrics_are_scikit_learns(of_matrix):
    weights, chances = np.random.default_rng(0).random(len(y)), of_matrix.predict(X)
    measured = of_matrix.evaluate(X, y, weight=weights)
    assert measured["log_loss"] == pytest.approx(metrics.log_loss(y, chances, sample_weight=weights))
    assert measured["auc"] == pytest.approx(
        metrics.roc_auc_score(y, chances, sample_weight=weights), abs=1e-4
    )


def test_a_model_serves_as_a_baseline(of_table):
    frame, weak = shop(), terafit.train(shop(), label="bought", **SHOP_OPTIONS | {"l2": 1e6})
    measured = of_table.evaluate(frame.drop(columns="Bought"), frame.Bought, baseline=weak)
    assert measured["baseline_log_loss"] == pytest.approx(weak.evaluate(frame)["log_loss"])


def test_files_and_frames_score_alike(tmp_path):
    frame = shop().assign(key=np.arange(600))
    frame.to_csv(path := tmp_path / "shop.csv", index=False)
    model = terafit.train(frame.dropna(), label="city", id="key", loss="multinomial", drop="review", l2=1)
    assert_allclose(model.predict_proba(path), model.predict_proba(frame))
    assert_array_equal(model.predict(frame), model.classes[model.decision_function(frame).argmax(axis=1)])
    assert model.evaluate(path)["log_loss"] == pytest.approx(model.evaluate(frame)["log_loss"])
    model.predict([path], output=tmp_path / "out.csv")
    assert_array_equal(pd.read_csv(tmp_path / "out.csv", dtype=str).prediction, model.predict(frame))


def test_columns_match_by_name(of_table):
    frame = shop()
    shuffled = frame.iloc[:, -2::-1].rename(columns=str.upper).assign(extra=1)
    assert_array_equal(of_table.predict(shuffled), of_table.predict(frame))
    assert of_table.predict(frame[:0]).shape == (0,)
    with pytest.raises(terafit.DataError, match="lacks the column city"):
        of_table.predict(frame.drop(columns="city"))


def test_matrices_and_tables_stand_in_for_each_other_by_place(of_matrix, of_table):
    frame = pd.DataFrame(X, columns=list("abcdef"))
    assert_array_equal(of_matrix.predict(frame), of_matrix.predict(X))
    assert_allclose(terafit.train(frame, y, l2=1).predict(X), of_matrix.predict(X), atol=1e-4)
    for model in of_matrix, of_table:
        with pytest.raises(terafit.DataError, match="has 5 columns"):
            model.predict(X[:, :5])


def test_a_matrix_shifted_by_a_column_is_refused(tmp_path):
    dump_svmlight_file(X, y, path := str(tmp_path / "rows.libsvm"), zero_based=False)
    model = terafit.train(path, l2=1)
    with pytest.raises(terafit.DataError, match="zero_based=True"):
        model.predict(load_svmlight_file(path)[0])
    assert model.evaluate(*load_svmlight_file(path, zero_based=True))["auc"] > 0.8


def test_saving_pickling_and_describing(of_table, tmp_path):
    of_table.predict_one(shop().iloc[0])
    of_table.save(tmp_path / "model")
    for copy in terafit.load_model(tmp_path / "model"), pickle.loads(pickle.dumps(of_table)):
        assert_array_equal(copy.predict(shop()), of_table.predict(shop()))
    printed = json.loads(command_line("inspect", tmp_path / "model", "--json"))
    assert printed == json.loads(json.dumps(of_table.describe()))
    assert "logistic loss" in repr(of_table)
    with pytest.raises(terafit.OptionError, match="holds the model"):
        of_table.predict("rows.csv", output=tmp_path / "model")


def test_weights_by_name(of_table):
    weights = of_table.weights(shop()).to_pandas().set_index("name").weight
    row = dict.fromkeys(shop().columns) | {"Basket Size": 0}
    for name, cells in ("city^Lyon", {"city": "Lyon"}), ("basket_size", {"Basket Size": 1}):
        assert weights[name] == pytest.approx(
            of_table.decision_function_one(row | cells) - of_table.decision_function_one(row)
        )
    assert of_table.describe(shop(), top=1)["top_weights"][0]["names"] == [weights.index[1]]


def test_a_cluster_gets_the_saved_model_and_no_other(of_matrix, of_table, s3, tmp_path):
    model = pickle.loads(pickle.dumps(of_matrix))
    with pytest.raises(terafit.OptionError, match=r"save\(\) it there first"):
        model.evaluate(s3.uri("rows.libsvm"), runner="hadoop")
    model.save(s3.uri("model"))
    assert model.uri_for("hadoop", tmp_path / "spare") == s3.uri("model")
    pickle.loads(pickle.dumps(of_table)).save(s3.uri("model"))
    with pytest.raises(terafit.OptionError, match="another model"):
        model.evaluate(s3.uri("rows.libsvm"), runner="hadoop")


@pytest.mark.parametrize("loss", ["logistic", "multinomial", "hinge", "poisson"])
@pytest.mark.parametrize("quadratic", [None, "::"])
def test_one_row_of_a_matrix(loss, quadratic):
    model = terafit.train(X, y + 3, loss=loss, quadratic=quadratic, l2=10)
    predictions, scores = model.predict(X), model.decision_function(X)
    for i, row in enumerate(X[:10]):
        line = " ".join(f"{j}:{value!r}" for j, value in enumerate(row.tolist()))
        for form in row, row.tolist(), sparse.csr_matrix(row), pd.Series(row), dict(enumerate(row)), line:
            assert model.predict_one(form) == pytest.approx(predictions[i])
            assert model.decision_function_one(form) == pytest.approx(scores[i])
    if loss in ("hinge", "poisson"):
        with pytest.raises(terafit.OptionError, match="no probabilities"):
            model.predict_proba_one(X[0])
    else:
        assert_allclose(model.predict_proba_one(X[0]), model.predict_proba(X)[0])


def test_one_row_of_a_table(of_table):
    frame = shop(seed=1)
    expected, typed = of_table.predict(frame), frame.convert_dtypes()
    as_text = frame.astype(str).fillna("").to_dict("records")
    series = [typed.iloc[i] for i in range(len(frame))]
    numpys = [{name: frame[name].to_numpy()[i] for name in frame} for i in range(100)]
    in_order = frame.drop(columns="Bought").to_numpy()
    for rows in frame.to_dict("records"), pa.table(frame).to_pylist(), as_text, series, numpys, in_order:
        with ThreadPoolExecutor(3) as pool:
            assert_allclose(list(pool.map(of_table.predict_one, rows)), expected[: len(rows)], atol=1e-9)


def test_one_row_with_lists_maps_and_structs():
    rows = [
        {"tags": ["a", "b"][: i % 3], "user": {"age": i % 7, "kind": "xyz"[i % 3]}, "vector": [i % 2, 0.5]}
        for i in range(60)
    ]
    counts = pa.array([[("k", i % 5)] for i in range(60)], pa.map_(pa.string(), pa.int64()))
    table = pa.Table.from_pylist(rows).append_column("counts", counts)
    model = terafit.train(table, np.arange(60.0) % 11, loss="squared", l2=1)
    singly = [model.predict_one(row | {"counts": {"k": i % 5}}) for i, row in enumerate(rows)]
    assert_allclose(singly, model.predict(table))


@pytest.mark.parametrize("options", [{"quadratic": "ua", "ngram": "a2"}, {"hash": "all", "hash_seed": 5}])
def test_one_row_of_vw_text(options, tmp_path):
    random, lines, rows = np.random.default_rng(0), [], []
    for user, ad, age in zip(*random.integers(0, 9, (2, 200)), random.random(200).round(2), strict=True):
        lines.append(f"{2 * (ad > user) - 1} | bias:2 |user {user} age:{age} city:c{user} |ad {ad}x é{ad}\n")
        rows.append(
            {"bias": 2, "user": {user: 1, "age": age, "city": f"c{user}"}, "ad": [f"{ad}x", f"é{ad}"]}
        )
    (path := tmp_path / "rows.vw").write_text("".join(lines))
    model = terafit.train(path, l2=1, **options)
    expected = model.predict(path)
    assert_allclose(list(map(model.predict_one, lines)), expected)
    assert_allclose(list(map(model.predict_one, rows)), expected)
    for row, message in [
        ("|a x:1e99", "not finite"),
        ("|a x\n|a y", "this has 2"),
        ({"a": np.nan}, "not a finite"),
        (X[0], "named features"),
    ]:
        with pytest.raises(terafit.DataError, match=message):
            model.predict_one(row)
    for data in X, shop():
        with pytest.raises(terafit.DataError, match="trained on vw"):
            model.predict(data)


@pytest.mark.parametrize(
    "change",
    [{"Basket Size": "big"}, {"Basket Size": np.inf}, {"views": "many"}, {"day": "May"}, {"city": ["Lyon"]}],
)
def test_a_cell_that_contradicts_its_column_is_refused(of_table, change):
    with pytest.raises(terafit.DataError, match="the row: the column"):
        of_table.predict_one(shop(1).to_dict("records")[0] | change)


def test_rows_that_do_not_fit_are_refused(of_matrix, of_table):
    for model, row, message in [
        (of_table, {"views": 1}, "lacks the columns basket_size"),
        (of_table, [1, 2], "has 2 values"),
        (of_matrix, X[0, 1:], "has 5 columns"),
        (of_matrix, X[:2], "one row"),
        (of_matrix, np.full(6, np.nan), "NaN"),
        (of_matrix, {"a": 1}, "columns' numbers"),
        (of_matrix, {-1: 1}, "columns' numbers"),
        (of_matrix, ["a"] * 6, "must hold numbers"),
    ]:
        with pytest.raises(terafit.DataError, match=message):
            model.predict_one(row)
