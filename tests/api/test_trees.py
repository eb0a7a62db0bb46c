"""Trees through the command line, the report, the search and scikit-learn."""

import re

import numpy as np
import pytest
from pyarrow import parquet
from sklearn.utils.estimator_checks import check_estimator

import terafit
from terafit.commands.dispatch import Commands
from tests import running
from tests.learner.models.trees.samples import TASKS, houses, write_houses


def test_a_forest_takes_many_classes_without_a_loss(tmp_path):
    path, model, output = write_houses(tmp_path / "houses.csv"), tmp_path / "model", tmp_path / "out.parquet"
    options = "--model", "forest", "--trees", 10, "--label", "grade", "--drop", "price,sold", "--workers", 2
    summary = running.terafit_json("train", path, "-o", model, *options, "--holdout", 0.2)
    assert (
        summary["validation"]["accuracy"] > 0.85 and summary["rows"] + summary["validation"]["rows"] == 6000
    )
    Commands().predict(model, path, output)
    right = np.equal(parquet.read_table(output)["prediction"], houses()["grade"])
    assert right.mean() == pytest.approx(Commands().evaluate(model, path).summary["accuracy"])


def test_inspect_prints_importances_and_rules(tmp_path):
    table = {
        "Town": ["New York", "Oslo", "Rome", "Rome", "Rome", "Rome"],
        "age": [10, 20, 10, 20, None, 20],
        "label": [100, 100, 0, 6, 0, 6],
    }
    terafit.train(table, model="tree", loss="squared").save(tmp_path / "model")
    importances, rules = running.terafit("inspect", tmp_path / "model").stdout.split("\n\n")[1:]
    assert importances.split() == ["name", "importance", "Town", "0.9971", "age", "0.0029"]
    assert rules.splitlines() == [
        "if Town in (New York, Oslo):",
        "  100 (weight 2)",
        "else:",
        "  if age <= 15 or is empty:",
        "    0 (weight 2)",
        "  else:",
        "    6 (weight 2)",
    ]


def test_the_rules_predict_what_the_model_does():
    table = houses(1500)
    model = terafit.train(table, model="tree", depth=5, **TASKS["number"] | {"drop": "sold,grade,town"})
    code = "\n ".join(["def rules(area, age, garden, roof):", *model.describe()["rules"]])
    for written, replacement in [
        (r"(\S+) \(weight.*", r"return \1"),
        (r"(\w+) <= (\S+) or is empty", r"\1 is None or \1<=\2"),
        (r"(\w+) <= ", r"\1 is not None and \1 <= "),
        (r"is empty", "is None"),
        (r"in \((.*)\)", r"in '\1'.split(', ')"),
    ]:
        code = re.sub(written, replacement, code)
    exec(code, scope := {})
    by_rules = [scope["rules"](**row) for row in table.select(["area", "age", "garden", "roof"]).to_pylist()]
    assert by_rules == pytest.approx(model.predict(table), rel=1e-6)


@pytest.mark.parametrize(("family", "task"), [("boosting", "two classes"), ("tree", "number")])
def test_the_report(tmp_path, family, task):
    options = {"model": family, "report": tmp_path / "page.html"} | TASKS[task]
    boosted = {"holdout": 0.3, "learning_rate": 0.5} if family == "boosting" else {}
    Commands().train(write_houses(tmp_path / "houses.csv", 800), tmp_path / "model", **options, **boosted)
    page = (tmp_path / "page.html").read_text()
    expected = (
        ["Boosted trees", "Loss by round", "ROC", "stopped early"]
        if boosted
        else ["A decision tree", "Residuals"]
    )
    assert [text for text in [*expected, "Top features", "town"] if text not in page] == []


def test_a_search_takes_many_classes_on_two_workers(tmp_path):
    path, options = write_houses(tmp_path / "houses.csv"), {"model": "tree"} | TASKS["three classes"]
    Commands().tune(path, tmp_path / "model", trials=3, workers=2, **options)
    assert terafit.load_model(tmp_path / "model").evaluate(houses(1000, seed=1))["accuracy"] > 0.7


@pytest.mark.parametrize("family", ["tree", "forest", "boosting"])
def test_a_search_ends_with_a_model_that_names_its_categories(tmp_path, family):
    path, options = write_houses(tmp_path / "houses.csv", 1500), {"model": family} | TASKS["number"]
    Commands().tune(path, tmp_path / "model", trials=4, threads=2, **options)
    model, test = terafit.load_model(tmp_path / "model"), houses(1000, seed=1)
    assert model.evaluate(test)["rmse"] < 0.6 * test["price"].to_numpy().std()
    assert "town 1" in model.fitted.names


@pytest.mark.filterwarnings("ignore:no tree found")
@pytest.mark.parametrize("kind", ["Classifier", "Regressor"])
@pytest.mark.parametrize("family", ["Tree", "Forest", "Boosting"])
def test_scikit_learns_checks_pass(family, kind):
    """Ensembles may fail weight equivalence, as scikit-learn's do: a repeated row has random draws of its own."""
    options = {"Tree": {}, "Forest": {"trees": 5}, "Boosting": {"trees": 8, "learning_rate": 0.5}}[family]
    results = check_estimator(
        getattr(terafit, family + kind)(threads=1, **options), on_fail=None, on_skip=None
    )
    failed = {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"}
    assert len(results) > 50
    assert {
        name: cause for name, cause in failed.items() if family == "Tree" or "weight_equivalence" not in name
    } == {}
