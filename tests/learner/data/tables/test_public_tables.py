"""Whole fits on tables: public ones against recorded figures, and generated ones against scikit-learn."""

import gzip
import json

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.pipeline import make_pipeline

from terafit import cli


@pytest.fixture
def run(tmp_path):
    """Trains on one file and evaluates on another."""

    def terafit(*arguments):
        result = CliRunner().invoke(cli.terafit, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    def run(train, test, flags):
        terafit("train", train, "-o", tmp_path / "model", *flags.split())
        assert json.loads(terafit("inspect", tmp_path / "model", "--json"))["converged"]
        return json.loads(terafit("evaluate", tmp_path / "model", test, "--json"))

    return run


@pytest.fixture
def fifth(data, save):
    """Rows 5, 10, 15, ... are the test set."""

    def fifth(name, header_lines):
        lines = gzip.decompress((data / f"{name}.gz").read_bytes()).splitlines(keepends=True)
        header, rows = lines[:header_lines], lines[header_lines:]
        train = [row for number, row in enumerate(rows, 1) if number % 5]
        return save(b"".join(header + train), f"train/{name}"), save(b"".join(header + rows[4::5]), name)

    return fifth


def test_criteo(data, run):
    files = data / "criteo.train.tsv.gz", data / "criteo.test.tsv.gz"
    assert run(*files, "--no-header --label 1 --bucket 2-14 --l2 10")["log_loss"] <= 0.474


def test_sms_spam(data, run, fifth):
    flags = "--no-header --label 1 --text 2 --l2 1"
    assert run(*fifth("sms-spam.tsv", 0), flags)["accuracy"] >= 0.97575
    assert run(data / "sms-spam.tsv.gz", data / "sms-spam.tsv.gz", f"{flags} --ngram 2")["rows"] == 5574


def test_bank(run, fifth):
    metrics = run(*fifth("bank-full.csv", 1), "--label y --l2 1")
    assert (metrics["log_loss"], metrics["auc"]) == pytest.approx((0.24370, 0.9081), abs=2e-4)


def save_split(frame, folder, name, **options):
    """Writes the first four fifths of the rows as a training file, and the rest as a test file."""
    cut, files = 4 * len(frame) // 5, (folder / f"train.{name}", folder / f"test.{name}")
    for part, file in zip((frame[:cut], frame[cut:]), files, strict=True):
        part.to_csv(file, index=False, **options)
    return files


def test_unscaled_numbers_with_gaps_and_a_category(run, tmp_path):
    rng, rows = np.random.default_rng(0), 10_000
    amounts = rng.lognormal(0, 0.7, (rows, 6))
    frame = pd.DataFrame(amounts * [1, 30, 2000, 500, 1500, 0.01] - [120, 0, 0, 0, 0, 0]).add_prefix("x")
    frame["coast"] = rng.choice(["INLAND", "NEAR BAY", "<1H OCEAN", "ISLAND"], rows, p=[0.4, 0.2, 0.39, 0.01])
    gaps = rng.random(rows) < 0.05
    signal = amounts @ rng.normal(size=6) + (frame["coast"] == "INLAND") + gaps
    frame["median_house_value"] = 2e5 + 5e4 * (signal + rng.normal(size=rows))
    files = save_split(frame.assign(x3=frame["x3"].mask(gaps)), tmp_path, "csv")
    train, test = (pd.get_dummies(pd.read_csv(file)) for file in files)
    labels, truth = train.pop("median_house_value"), test.pop("median_house_value")
    peer = make_pipeline(SimpleImputer(add_indicator=True), Ridge(1)).fit(train, labels)
    expected = root_mean_squared_error(truth, peer.predict(test.reindex(columns=train.columns, fill_value=0)))
    metrics = run(*files, "--label median_house_value --loss squared --l2 1")
    assert metrics["rmse"] == pytest.approx(expected, rel=1e-3)


def test_covtype(run, fifth):
    metrics = run(*fifth("covtype-sample.csv", 1), "--label Cover_Type --loss multinomial --l2 1")
    assert metrics["accuracy"] == pytest.approx(0.726, abs=1e-3)
    metrics = run(*fifth("covtype-sample.csv", 1), "--label Cover_Type --positive 2 --l2 1")
    assert metrics["accuracy"] == pytest.approx(0.7544, abs=1e-3)


def test_correlated_numbers_in_compressed_tsv(run, tmp_path):
    rng, rows = np.random.default_rng(0), 7500
    numbers = (rng.normal(size=(rows, 28)) + rng.lognormal(size=(rows, 1))).round(3)
    labels = (numbers - numbers.mean(axis=0)) @ rng.normal(0, 0.2, 28) > rng.logistic(size=rows)
    frame = pd.DataFrame(np.column_stack([labels, numbers]))
    files = save_split(frame, tmp_path, "tsv.gz", sep="\t", header=False)
    train, test = (pd.read_csv(file, sep="\t", header=None).to_numpy() for file in files)
    chances = (
        LogisticRegression(solver="newton-cholesky").fit(train[:, 1:], train[:, 0]).predict_proba(test[:, 1:])
    )
    found = run(*files, "--no-header --label 1 --l2 1")["log_loss"]
    assert found == pytest.approx(log_loss(test[:, 0], chances), abs=1e-3)


def test_word_counts_in_quoted_text(run, tmp_path):
    rng, topics = np.random.default_rng(0), np.arange(7500) % 4
    frequencies = rng.lognormal(0, 0.5, (4, 2000)) / np.arange(10, 2010)
    frequencies /= frequencies.sum(axis=1, keepdims=True)
    drawn = (rng.choice(2000, 30, p=frequencies[topic]) for topic in topics)
    bodies = ['"W{}," w{}\'s '.format(*ids) + " ".join(f"w{word}" for word in ids[2:]) for ids in drawn]
    frame = pd.DataFrame({"topic": topics + 1, "title": "A title, unused", "body": bodies})
    files = save_split(frame, tmp_path, "csv", header=False)
    train, test = (pd.read_csv(file, header=None) for file in files)
    words = CountVectorizer(token_pattern=r"\w+").fit(train[2])
    expected = (
        LogisticRegression().fit(words.transform(train[2]), train[0]).score(words.transform(test[2]), test[0])
    )
    found = run(*files, "--no-header --label 1 --drop 2 --text 3 --loss multinomial --l2 1")["accuracy"]
    assert found == pytest.approx(expected, abs=3e-3)


def test_rossmann(data, run):
    file, flags = data / "rossmann.parquet", "--label Sales --drop Customers --loss squared --l2 1"
    metrics = run(file, file, f"{flags} --categorical Store,DayOfWeek --numeric Date")
    assert metrics["rows"] == pq.read_metadata(file).num_rows
    assert metrics["rmse"] == pytest.approx(1518, rel=0.02)
