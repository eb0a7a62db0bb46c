"""The command line, the report, the estimator and the model file."""

import csv
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import make_pipeline

import terafit as library
from tests.running import terafit, terafit_json, write_lines

SAVED = Path(__file__).parent / "saved"
FOOD, SPORT = ["bread", "butter", "salt"], ["goal", "keeper", "match"]
TEXTS = [f"The {' '.join(words * 3)}!" for words in [FOOD, FOOD, SPORT, SPORT, FOOD] * 4]


def test_the_commands(tmp_path):
    rows = write_lines(tmp_path / "a.csv", ["id,body", *(f"d{i},{text}" for i, text in enumerate(TEXTS))])
    model, table = tmp_path / "model", tmp_path / "table.csv"
    options = "-k", 2, "--text", "body", "--id", "id", "--max-df", 0.9
    done = terafit("topics", rows, *options, "-o", model)
    assert "90% of the documents: the" in done.stderr and "keeper" in done.stdout
    first, second = terafit_json("inspect", model, "--top", 3)["top_words"]
    assert sorted(first["words"]) == FOOD and sorted(second["words"]) == SPORT
    assert first["share"] == pytest.approx(0.6, abs=0.01)
    terafit("inspect", model, "-o", table)
    assert sum(float(row["probability"]) for row in csv.DictReader(table.open())) == pytest.approx(2, 1e-5)
    topic, food, sport, tag = terafit("predict", model, rows).stdout.splitlines()[2].split()
    assert (
        (topic, tag) == ("1", "d2") and float(sport) == pytest.approx(1 - float(food)) and float(sport) > 0.95
    )
    metrics = terafit_json("evaluate", model, rows, "--require", "perplexity<0.6*unigram_perplexity")
    assert metrics["perplexity"] == pytest.approx(3, 0.05) and metrics["unseen"] == pytest.approx(0.1)


def test_the_report_keeps_words_as_text(tmp_path):
    rows = write_lines(tmp_path / "a.vw", ["| <b>$x$:5 bread:5", "| goal:5 match:5", "| salt:9"] * 20)
    library.topics(rows, k=3, passes=30, holdout=0.3, report=tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "&lt;b&gt;$x$" in page and "<b>$" not in page
    assert "held-out perplexity" in page and page.count("data:image/svg+xml") == 3


def test_scikit_learn_accepts_the_estimator():
    script = """
import terafit
from sklearn.utils.estimator_checks import check_estimator
results = check_estimator(terafit.LatentDirichletAllocation(passes=2, threads=1), on_fail=None)
assert len(results) > 40
assert not (left := [result for result in results if result["status"] != "passed"]), left
"""
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"SCIPY_ARRAY_API": "1"}, check=True)


def test_the_estimator_takes_counts_and_text():
    pipeline = make_pipeline(CountVectorizer(), library.LatentDirichletAllocation(n_components=2, max_df=0.9))
    shares, counted = pipeline.fit_transform(TEXTS), pipeline[1]
    assert sorted(pipeline[0].get_feature_names_out()[counted.components_[1].argsort()[-3:]]) == SPORT
    assert not counted.components_[:, pipeline[0].vocabulary_["the"]].any()
    read = library.LatentDirichletAllocation(n_components=2, max_df=0.9, text="t").fit({"t": TEXTS})
    assert sorted(read.words_[read.components_[1].argsort()[-3:]]) == SPORT
    assert_allclose(read.transform({"t": TEXTS}), shares, atol=0.01)
    assert read.score({"t": TEXTS}) == pytest.approx(-np.log(3), 0.05)


def test_a_saved_model_predicts_as_it_did():
    shares = library.load_model(SAVED / "notes.model").predict_proba(SAVED / "notes.vw")
    assert_allclose(shares, np.loadtxt(SAVED / "notes.predictions"), atol=1e-5)


def test_a_model_whose_arrays_disagree_is_refused(tmp_path):
    fitted = library.load_model(SAVED / "notes.model").fitted
    estimate = fitted.estimate
    for damaged in estimate._replace(counts=estimate.counts[1:]), estimate._replace(alpha=-estimate.alpha):
        library.Model(replace(fitted, estimate=damaged)).save(tmp_path / "model")
        with pytest.raises(library.DataError, match="is damaged"):
            library.load_model(tmp_path / "model")
