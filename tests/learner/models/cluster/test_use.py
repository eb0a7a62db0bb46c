"""The commands, the formats, the report, saved models and scikit-learn's contract."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyarrow import csv, parquet
from sklearn.datasets import make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score
from sklearn.metrics.cluster import contingency_matrix
from sklearn.utils.estimator_checks import check_estimator

import terafit as library
from terafit.commands.dispatch import Commands
from tests.learner.models.cluster.samples import TOPICS, blobs, texts, write_csv
from tests.running import evaluate, predict, terafit, terafit_json, train, write_lines

SAVED = Path(__file__).parent / "saved"


def test_the_commands_on_text(tmp_path):
    (bodies, topics), model = texts(300), tmp_path / "model"
    data = write_lines(tmp_path / "a.csv", ["id,body", *(f"d{i},{body}" for i, body in enumerate(bodies))])
    done = terafit("cluster", data, "-k", 3, "--text", "body", "--id", "id", "-o", model, "--workers", 2)
    assert "--distance cosine --scale idf" in done.stderr
    lines = [line.split() for line in terafit("predict", model, data).stdout.splitlines()]
    assert lines[7][1] == "d7" and adjusted_rand_score(topics, [line[0] for line in lines]) == 1
    data.unlink()
    found = terafit_json("inspect", model, "--top", 4)["clusters"]
    words = [sorted(name for feature in each["leading"] for name in feature["names"]) for each in found]
    assert sorted(words) == list(map(sorted, TOPICS)) and [each["rows"] for each in found] == [100] * 3
    assert "33.3%" in (shown := terafit("inspect", model).stdout) and "keeper" in shown


def test_options_of_the_other_method_are_refused(tmp_path):
    data = write_csv(tmp_path / "a.csv", blobs(20, 2))
    done = terafit(
        "cluster", data, "-k", 2, "--method", "spectral", "--centres", data, "-o", tmp_path / "m", code=2
    )
    assert "--centres does not apply to a spectral model" in done.stderr


@pytest.mark.parametrize("form", ["libsvm", "vw", "csv", "tsv", "jsonl", "parquet"])
def test_every_format_without_labels(tmp_path, form):
    rows, truth = make_blobs(90, 2, centers=[[1, 2], [30, 1], [2, 40]], random_state=0)
    path, pairs = tmp_path / f"rows.{form}", rows.tolist()
    patterns = {
        "libsvm": "1:{} 2:{}",
        "vw": "| a:{} b:{}",
        "csv": "{},{}",
        "tsv": "{}\t{}",
        "jsonl": '{{"a":{},"b":{}}}',
    }
    if form == "parquet":
        parquet.write_table(pa.table({"a": rows[:, 0], "b": rows[:, 1]}), path)
    else:
        header = [("a", "b")] * (form in ("csv", "tsv"))
        write_lines(path, (patterns[form].format(*pair) for pair in header + pairs))
    model = train(path, tmp_path, model="kmeans", k=3, scale="none")
    assert adjusted_rand_score(truth, predict(tmp_path, path)) == 1
    inertia = sum(rows[truth == blob].var(axis=0).sum() * 30 for blob in range(3))
    metrics = evaluate(tmp_path, path)
    assert metrics["inertia"] == pytest.approx(inertia, 1e-5) == model.summary["inertia"]
    assert (metrics["rows"], metrics["nmi"]) == (90, None)


def test_labels_are_no_feature_and_evaluate_compares_with_them(tmp_path):
    rows, truth = make_blobs(400, 2, centers=4, cluster_std=3, random_state=0)
    data = write_csv(tmp_path / "a.csv", rows, kind=np.array(["ash", "elm", "oak", "yew"])[truth].tolist())
    model = train(data, tmp_path, model="kmeans", k=3, label="kind", validation=data)
    clusters, metrics = predict(tmp_path, data), evaluate(tmp_path, data, workers=2)
    assert len(model.slots) == 2
    assert metrics["nmi"] == pytest.approx(normalized_mutual_info_score(truth, clusters))
    assert metrics["purity"] == pytest.approx(contingency_matrix(truth, clusters).max(axis=0).sum() / 400)
    assert model.summary["validation"] == pytest.approx(
        {name: metrics[name] for name in model.summary["validation"]}
    )
    assert_array_equal(library.load_model(tmp_path / "model").predict(rows), clusters)


def test_a_spreadsheets_empty_rows_are_neither_points_nor_centres(tmp_path):
    data = write_lines(tmp_path / "rows.csv", ["a,b", "10,10", ",", "12,10", "50,50", "52,50", ","])
    starts = write_lines(tmp_path / "starts.csv", ["a,b", "9,9", ",", "60,60"])
    model = train(data, tmp_path, model="kmeans", centres=str(starts), scale="none")
    assert (model.summary["rows"], model.summary["inertia"]) == (4, pytest.approx(4))
    assert predict(tmp_path, data).tolist() == [0, 0, 0, 1, 1, 0]


def test_an_empty_number_in_a_starting_centre_is_refused_by_its_line(tmp_path):
    data = write_lines(tmp_path / "rows.csv", ["a,b", "10,10", "12,10", "50,50"])
    starts = write_lines(tmp_path / "starts.csv", ["a,b", "9,9", "60,"])
    with pytest.raises(
        library.DataError, match=r"starts\.csv, line 3: a starting centre has an empty number"
    ):
        train(data, tmp_path, model="kmeans", centres=str(starts))


def test_bad_rows_are_left_out():
    rows = np.array([[0, 1], [0, 3], [np.nan, 500], [9, 9]])
    model = library.cluster(rows, k=2, max_bad_rows=1)
    assert (model.summary["rows"], model.summary["inertia"]) == (3, 2)
    assert model.evaluate(rows, max_bad_rows=1)["inertia"] == 2
    with pytest.raises(library.DataError, match="row 2: column 0 holds NaN"):
        model.predict(rows)


def test_a_description_names_the_columns_that_set_a_cluster_apart():
    table = {"Age": [20, 22, 60, 62], "height": [170, 180, 180, 170], "town": ["a", "a", "b", "b"]}
    model = library.cluster(table, k=2, scale="none")
    old = model.describe()["clusters"][model.predict_one({"Age": 70, "height": 175, "town": "c"})]
    leading = {feature["names"][0]: (feature["mean"], feature["overall"]) for feature in old["leading"]}
    assert leading == {"age": (61, 41), "town^b": (1, 0.5), "town^a": (0, 0.5)}
    centres = {row["name"]: row[f"cluster_{old['cluster']}"] for row in model.weights().to_pylist()}
    assert centres == {"age": 61, "height": 175, "town^a": 0, "town^b": 1}


@pytest.mark.parametrize("family", ["kmeans", "spectral"])
def test_the_report(tmp_path, family):
    rows = make_moons(300, noise=0.05, random_state=0)[0] if family == "spectral" else blobs(300, 5)
    table = pa.table({f"<b>x{j}": column for j, column in enumerate(rows.T)})
    csv.write_csv(table, data := tmp_path / "a.csv")
    Commands().train(data, tmp_path / "model", model=family, k=2, holdout=0.2, report=tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "The clusters" in page and "&lt;b&gt;x0" in page and "<b>x0" not in page
    assert ("their two columns" if family == "spectral" else "principal components") in page
    assert "held-out mean squared distance" in page


@pytest.mark.parametrize("name", ["kmeans", "graph", "nystrom"])
def test_a_saved_model_predicts_as_it_did(name, tmp_path):
    model = library.load_model(SAVED / f"{name}.model")
    saved = json.loads((SAVED / "scores.json").read_text())
    assert_allclose(model.decision_function(np.array(saved["rows"])), saved[name], atol=1e-4)
    library.Model(replace(model.fitted, centres=model.fitted.centres[:, 1:].copy())).save(tmp_path / "model")
    with pytest.raises(library.DataError, match="is damaged"):
        library.load_model(tmp_path / "model")


@pytest.mark.parametrize(
    "estimator", [library.KMeans(2), library.SpectralClustering(2, restarts=2)], ids=repr
)
def test_scikit_learns_contract(estimator):
    reason = "seeding draws by row, as in scikit-learn's own KMeans"
    checks = (f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse"))
    check_estimator(estimator, expected_failed_checks=dict.fromkeys(checks, reason), on_skip=None)
