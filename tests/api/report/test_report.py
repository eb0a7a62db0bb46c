import base64
import json
import re
import subprocess
import sys
from dataclasses import asdict
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from sklearn import metrics

from terafit.cli.emr import on_cluster
from terafit.commands.dispatch import Commands
from terafit.jobs.listener import Quiet
from terafit.learner.errors import OptionError, StorageError
from terafit.learner.models.model_file import load_model
from terafit.outputs.guard import RETURNED
from tests.running import predict, terafit, write_lines, write_matrix


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.plots = set(), "", {}
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.tags.add(tag)
        assert not [name for name in attributes if name.startswith(("on", "href"))]
        if "src" in attributes:
            svg = base64.b64decode(
                attributes["src"].removeprefix("data:image/svg+xml;base64,"), validate=True
            )
            self.plots[attributes["alt"]] = list(ElementTree.fromstring(svg).itertext())

    def handle_data(self, text):
        self.text += re.sub(r"\s+", " ", text)


@pytest.fixture
def rows():
    random = np.random.default_rng(0)
    matrix = random.normal(size=(3000, 3))
    return matrix, matrix @ [1, -2, 0.5] + random.logistic(size=3000)


def page_of(data, folder, **options):
    result = Commands().train(data, folder / "model", report=folder / "report.html", **options)
    assert result.summary == load_model(str(folder / "model")).summary
    return Page((folder / "report.html").read_text("utf-8"))


def report_facts(data, folder, **options):
    return Commands().train(data, folder / "model", report=RETURNED, **options).summary["report"]


def test_the_curves_are_those_of_the_validation_rows(tmp_path, rows):
    matrix, labels = rows[0], (rows[1] > 0) * 1
    data = write_matrix(tmp_path / "train.vw", matrix[:1000], labels[:1000])
    test = write_matrix(tmp_path / "test.vw", matrix[1000:], labels[1000:])
    facts = report_facts(data, tmp_path, validation=test, workers=2, l2=1, class_weight={1: 3})
    curves, predictions, labels = facts["curves"], predict(tmp_path, test), labels[1000:]
    assert metrics.auc(*curves["roc"]) == pytest.approx(metrics.roc_auc_score(labels, predictions), abs=1e-3)
    order = np.argsort(predictions)
    expected = [side[order].reshape(20, -1).mean(axis=1) for side in (predictions, labels)]
    np.testing.assert_allclose(curves["calibration"], expected, atol=0.011)
    assert [feature["names"] for feature in facts["top"]] == [["1"], ["0"], ["2"]]
    assert len(facts["workers"]) == 2


def test_residuals_and_confusion_are_of_the_saved_model(tmp_path, rows):
    matrix, scores = rows
    data = write_matrix(tmp_path / "numbers.vw", matrix, scores)
    points = report_facts(data, tmp_path, loss="squared", solver="online")["curves"]["points"]
    np.testing.assert_allclose(points, sorted(zip(predict(tmp_path, data), scores, strict=True)), atol=1e-5)
    classes = np.digitize(scores, [-1, 2])
    data = write_matrix(tmp_path / "classes.vw", matrix, classes)
    confusion = report_facts(data, tmp_path, loss="multinomial", l2=1)["curves"]["confusion"]
    assert confusion == metrics.confusion_matrix(classes, predict(tmp_path, data)).tolist()


@pytest.mark.parametrize(
    ("options", "plots", "words"),
    [
        ({"holdout": 0.2}, {"ROC", "Calibration", "Choosing the penalty"}, "held-out rows."),
        ({"loss": "hinge", "l1": 1e6, "l2": 1}, {"ROC", "Positives by score"}, "Every weight is 0"),
        (
            {"loss": "quantile", "l2": 1, "passes": 2},
            {"Labels and predictions", "Residuals"},
            "did not converge",
        ),
    ],
)
def test_the_page_has_the_plots_of_its_loss(tmp_path, rows, options, plots, words):
    page = page_of(write_matrix(tmp_path / "rows.vw", rows[0], (rows[1] > 0) * 1), tmp_path, **options)
    assert page.plots.keys() == {"Loss by pass", "Workers' time", *plots}
    assert words in page.text
    assert ("3,000 training rows" in page.text) == ("holdout" not in options)


def test_names_stay_text_in_the_page_and_in_its_plots(tmp_path):
    attack, classes = (
        "<script>alert(1)</script>",
        ["</svg><b>&amp;", "$\\frac{$", "日\x01本", *"abcdefghijklmnopqrstu"],
    )
    rows = [f"{name},{attack if name == classes[0] else 'x'}" for name in classes + classes[:3]]
    data = write_lines(tmp_path / "<i>.csv", ["label,<u>", *rows * 3])
    page = page_of(data, tmp_path, loss="multinomial", l2=1)
    assert f"<u>^{attack}" in page.text and "<i>.csv" in page.text
    assert not page.tags & {"script", "b", "i", "u", "svg", "link"}
    assert {*classes[:2], "日\\x01本", "all others"} <= set(page.plots["Confusion matrix"])


@pytest.fixture
def tiny(tmp_path):
    return write_lines(tmp_path / "rows.vw", ["1 |w good", "-1 |w bad"])


@pytest.mark.parametrize(
    ("report", "error"),
    [
        ("rows.vw/report.html", StorageError),
        (".", OptionError),
        ("rows.vw", OptionError),
        ("model", OptionError),
    ],
)
def test_an_unusable_path_is_refused_before_training(tmp_path, tiny, report, error):
    with pytest.raises(error):
        Commands().train(tiny, tmp_path / "model", report=tmp_path / report)
    assert [path.name for path in tmp_path.iterdir()] == ["rows.vw"]


def test_a_failing_report_keeps_the_model(tmp_path, tiny, monkeypatch):
    monkeypatch.setattr(
        "terafit.learner.models.linear.evaluation.curves.chunk_scorer", lambda *_: lambda record: 1 / 0
    )
    assert "curves could not be worked out" in page_of(tiny, tmp_path).text
    (tmp_path / "matplotlib.py").write_text("raise ImportError('broken')")
    assert (
        "broken" in terafit("train", tiny, "-o", "kept", "--report", "no.html", cwd=tmp_path, code=1).stderr
    )
    assert load_model(str(tmp_path / "kept")).summary["rows"] == 2
    assert not (tmp_path / "no.html").exists()


def test_a_plain_run_loads_none_of_this(tmp_path, tiny):
    command = [sys.executable, "-X", "importtime", "-m", "terafit", "train", tiny, "-o", tmp_path / "model"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300).stderr
    assert "terafit.commands" in imports
    assert not re.findall(
        r"matplotlib|jinja2|tomllib|terafit\S*(?:report|feature_names|curves|gates|config)", imports
    )


def test_a_report_goes_to_s3(tmp_path, tiny, s3):
    Commands().train(tiny, tmp_path / "model", report=s3.uri("report.html"))
    assert "w^good" in Page(s3.get("report.html").decode()).text


def test_a_local_report_of_a_run_on_emr_is_drawn_from_what_the_step_returns(tmp_path, tiny, s3, monkeypatch):
    def step(call, _):
        return json.loads(json.dumps(on_cluster(*call.arguments, **call.options | {"runner": "inline"})))

    monkeypatch.setattr("terafit.deploy.emr.submit.prepare", lambda call, *_: call)
    monkeypatch.setattr("terafit.deploy.emr.submit.run", step)
    data, report = s3.put("rows.vw", tiny.read_bytes()), tmp_path / "report.html"
    result = Commands(Quiet()).train(data, s3.uri("model"), runner="emr", report=report)
    assert "w^good" in Page(report.read_text("utf-8")).text
    assert "report" not in asdict(result)["summary"]
