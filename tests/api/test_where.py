"""`--where` and `--validation-where` in each command."""

import json

import numpy as np
import pyarrow.csv
import pytest

import terafit as python_api
from terafit.learner.dataset.spill import SpillFile
from terafit.learner.errors import DataError, OptionError
from tests.running import evaluate, predict, terafit, train, write_lines

DAYS = {"2026-12-31": 6, "2027-01-01": 10, "2027-01-02": 14}
LINES = {"vw": "{label} | x:{x}", "libsvm": "{label} 1:{x}", "csv": "{label},{x},{site}"}


def partitions(folder, form):
    for day, rows in DAYS.items():
        (folder / f"logs/dt={day}").mkdir(parents=True)
        lines = [LINES[form].format(label=i % 2, x=i + 1, site="aab"[i % 3]) for i in range(rows)]
        write_lines(folder / f"logs/dt={day}/part.{form}", ["label,x,site"] * (form == "csv") + lines)
    return folder / "logs"


@pytest.mark.parametrize("form", LINES)
def test_other_partitions_are_not_read(tmp_path, form):
    logs = partitions(tmp_path, form)
    (logs / f"dt=2026-12-31/part.{form}").write_bytes(b"\x1f\x8b not gzip")
    with pytest.raises(DataError):
        train(logs, tmp_path)
    model = train(logs, tmp_path, where=["dt>=2027-01-01", "dt<2027-01-02"], validation_where="dt=2027-01-02")
    assert (model.summary["rows"], model.summary["validation"]["rows"]) == (10, 14)
    assert model.origin["inputs"]["files"] == 1 and "dt" not in model.source.features.columns
    assert evaluate(tmp_path, logs, where="dt > 2026-12-31")["rows"] == 24
    chosen = predict(tmp_path, logs, where="dt = 2027-01-02")
    np.testing.assert_array_equal(chosen, predict(tmp_path, logs / "dt=2027-01-02"))


def test_keys_and_columns_mix_and_the_model_keeps_no_filter(tmp_path):
    logs = partitions(tmp_path, "csv")
    where = "dt = 2026-12-31 or site = b"
    model = train(
        logs,
        tmp_path,
        where=where,
        categorical="dt",
        validation_where="x < 3",
        validation=logs / "dt=2027-01-01",
    )
    assert (model.summary["rows"], model.summary["validation"]["rows"]) == (6 + 3 + 4, 2)
    assert "dt" in model.source.features.columns and "where" not in model.source.layout
    assert model.origin["options"]["where"] == where
    assert len(predict(tmp_path, logs)) == evaluate(tmp_path, logs)["rows"] == 30
    assert train(logs, tmp_path, prior=tmp_path / "model").summary["rows"] == 30


def test_the_command_line_on_two_workers(tmp_path):
    logs, model = partitions(tmp_path, "csv"), tmp_path / "model"
    flags = "--where", "site = b", "--where", "dt >= 2027-01-01"
    done = terafit(
        "train", logs, "-o", model, *flags, "--validation-where", "site = a", "--workers", 2, "--json"
    )
    summary = json.loads(done.stdout)
    assert (summary["rows"], summary["validation"]["rows"]) == (7, 21)
    assert len(terafit("predict", model, logs, *flags).stdout.splitlines()) == 7
    assert len(terafit("features", logs, *flags).stdout.splitlines()) == 7
    assert "where x > 99: no rows" in terafit("features", logs, "--vw", "--where", "x > 99", code=3).stderr


def test_a_table_in_memory(tmp_path):
    table = pyarrow.csv.read_csv(partitions(tmp_path, "csv") / "dt=2027-01-02/part.csv")
    labels, rows = table["label"].to_numpy(), table.drop_columns("label")
    model = python_api.train(rows, labels, where="x <= 10", validation_where="x > 10", l2=1)
    assert (model.summary["rows"], model.summary["validation"]["rows"]) == (10, 4)
    np.testing.assert_array_equal(model.predict(rows, where="site = b"), model.predict(rows)[2::3])
    assert model.evaluate(rows, labels, where="site = b")["mean_label"] == labels[2::3].mean()
    with pytest.raises(DataError, match="no rows"):
        model.predict(rows, where="site = c")


def test_a_late_match_still_gives_the_classes(tmp_path):
    lines = ["label,day", *["0,1"] * 400_000, *["0,2", "1,2"] * 50]
    model = train(write_lines(tmp_path / "rows.csv", lines), tmp_path, where="day = 2", sample_negatives=0.5)
    assert 60 < model.summary["rows"] < 90


def test_early_matches_do_not_inflate_the_disk_estimate(tmp_path, monkeypatch):
    needs = []
    monkeypatch.setattr("terafit.learner.dataset.shard._FORECAST_EVERY", 1)
    monkeypatch.setattr("terafit.learner.dataset.shard.MAX_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr(SpillFile, "require_room", lambda _, size: needs.append(size))
    logs = partitions(tmp_path, "csv")
    train(logs, tmp_path, where="x < 5", categorical="dt")  # The key keeps each day in a block of its own.
    assert not any(needs)
    train(logs, tmp_path, categorical="dt")
    assert any(needs)


def test_no_match_is_an_error(tmp_path):
    logs = partitions(tmp_path, "csv")
    train(logs, tmp_path)
    for command in (lambda folder, data, **options: train(data, folder, **options)), evaluate, predict:
        with pytest.raises(DataError, match=r"no file matches .*; dt is 2026-12-31, 2027-01-01, 2027-01-02"):
            command(tmp_path, logs, where="dt > 2027-01-02")
        with pytest.raises(DataError, match="logs where site = c: no rows"):
            command(tmp_path, logs, where="site = c")
    assert not (tmp_path / "predictions").exists()
    with pytest.raises(DataError, match="--validation: no rows"):
        train(logs, tmp_path, where="site = a", validation_where="site = c")


@pytest.mark.parametrize(
    ("form", "options", "error", "complaint"),
    [
        (
            "csv",
            {"where": "sight = a"},
            OptionError,
            "no column or partition key is called 'sight'; did you mean site",
        ),
        ("vw", {"where": "dt > 2027-01-01 or dtt = 1"}, OptionError, "'dtt'; did you mean dt"),
        ("vw", {"where": "country = de"}, OptionError, "the keys are dt"),
        ("vw", {"where": "dt != 20270101"}, DataError, "'2026-12-31' is not a number"),
        ("vw", {"validation_where": "dt = 2027-01-02"}, OptionError, "all of which is trained on"),
    ],
)
def test_mistakes_are_named(tmp_path, form, options, error, complaint):
    with pytest.raises(error, match=complaint):
        train(partitions(tmp_path, form), tmp_path, **options)


def test_strays_among_the_partitions(tmp_path):
    logs = partitions(tmp_path, "vw")
    (logs / "dt=2026-12-31").rename(logs / "dt=latest")
    with pytest.raises(DataError, match="'latest' is not a date"):
        train(logs, tmp_path, where="dt >= 2027-01-01")
    assert train(logs, tmp_path, where="dt >= 2027-01-01 and dt != latest").summary["rows"] == 24
    (logs / "dt=latest").rename(logs / "old")
    with pytest.raises(DataError, match=r"old/part.vw lies in no dt=... folder"):
        train(logs, tmp_path, where="dt >= 2027-01-01")
    with pytest.raises(DataError, match="no such file"):
        train([logs / "dt=2027-01-01", tmp_path / "absent"], tmp_path, where="dt >= 2027-01-01")
