"""docs/guides/production.md: its pipeline as shown, and its figures."""

import gzip
import json

import click
import numpy as np
import pytest

from terafit.cli.fitting import train as command
from tests.conftest import ROOT
from tests.running import coefficients, evaluate, train, write_lines
from tests.test_docs import run_page

CRITEO = {"header": False, "label": 1, "bucket": "2-14"}


def test_the_pipeline(s3, tmp_path, monkeypatch):
    monkeypatch.setenv("BUCKET", s3.name)
    done = run_page(ROOT / "docs/guides/production.md", tmp_path)
    assert done.returncode == 0, done.stderr[-4000:]
    trained, evaluated = (
        json.loads((tmp_path / f"{step}.json").read_text()) for step in ("train", "evaluate")
    )
    assert trained["converged"] and 4000 < trained["rows"] < 6500
    assert evaluated["rows"] == len(np.loadtxt(tmp_path / "predictions.txt")) == 8000
    assert len(evaluated["gates"]) == 4 and evaluated["log_loss"] < evaluated["baseline_log_loss"]
    assert s3.get("serving/model.vw") == (tmp_path / "model.vw").read_bytes()


@pytest.fixture
def criteo(data):
    return gzip.decompress((data / "criteo.train.tsv.gz").read_bytes()).decode().splitlines()


@pytest.fixture
def fit(data, tmp_path):
    """The mean prediction and the log loss on the test rows."""

    def fit(lines, **options):
        train(write_lines(tmp_path / "rows.tsv", lines), tmp_path, **CRITEO, **options)
        metrics = evaluate(tmp_path, data / "criteo.test.tsv.gz")
        print(f"{len(lines)} rows, {options}: {metrics['mean_prediction']:.2f}, {metrics['log_loss']:.3f}")
        return metrics["mean_prediction"], metrics["log_loss"]

    return fit


def near(mean, loss):
    return pytest.approx(mean, abs=0.01), pytest.approx(loss, abs=0.002)


def test_sampled_negatives_on_criteo(criteo, fit):
    sampled = [line for number, line in enumerate(criteo) if line[0] == "1" or number % 4 == 0]
    assert fit(criteo, l2=10) == near(0.21, 0.468)
    assert fit(sampled, l2=10) == near(0.46, 0.622)
    assert fit(sampled, l2=10, negative_rate=0.25) == near(0.22, 0.474)
    assert fit(criteo, l2=10, sample_negatives=0.25) == near(0.22, 0.474)


def test_yesterdays_model_on_criteo(criteo, fit, tmp_path):
    losses = [fit(criteo[:6000])[1]]
    old = (tmp_path / "model").rename(tmp_path / "old")
    losses += [
        fit(criteo[6000:], **given)[1] for given in ({"init": old}, {"prior": old}, {"prior": old, "l2": 10})
    ]
    assert losses == pytest.approx([0.469, 0.492, 0.468, 0.485], abs=0.002)


def test_vws_issue_2006_retraining_with_a_penalty_erases_old_weights(tmp_path):
    """Under `--init` that is the optimum, and the help says so. `--prior` keeps them, and learns the new."""
    old_rows = write_lines(
        tmp_path / "old.vw", ["1 | a b", "1 | a", "-1 | b c", "1 | a c", "-1 | c", "-1 | b"]
    )
    new_rows = write_lines(tmp_path / "new.vw", ["1 | z", "-1 | y"])
    fresh = coefficients(train(new_rows, tmp_path, l2=1, bits=10), 1024)[0]
    before = coefficients(train(old_rows, tmp_path, l2=1, bits=10), 1024)[0]
    old = (tmp_path / "model").rename(tmp_path / "old")
    assert np.abs(before).max() > 0.3 and np.abs(fresh).max() > 0.3
    for option, wanted in ("init", fresh), ("prior", before + fresh):
        after = coefficients(train(new_rows, tmp_path, l2=1, **{option: old}), 1024)[0]
        np.testing.assert_allclose(after, wanted, atol=1e-4)
    assert "only speeds convergence" in " ".join(command.get_help(click.Context(command)).split())
