"""Delta tables that delta-rs writes."""

import json
import secrets
import shutil
import subprocess
import sys
import time
from datetime import UTC, datetime

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from terafit.commands.dispatch import Commands
from terafit.jobs import output
from terafit.jobs.listener import Quiet
from terafit.learner.errors import DataError, OptionError
from tests.learner.data.lakes.lake_rows import assert_reads, copy_to, rows
from tests.learner.data.tables.reading import read
from tests.running import terafit, terafit_json, train


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """A table, and the rows and a time of each of its versions."""
    path, versions = tmp_path_factory.mktemp("delta") / "my table", []
    wider = rows(900, 60).append_column("geo", pa.array(["north", "south"] * 30))
    for change in (
        lambda: write_deltalake(path, rows(0, 100), partition_by=["site"]),
        lambda: write_deltalake(path, rows(100, 150), mode="overwrite"),
        lambda: write_deltalake(path, rows(300, 90), mode="append"),
        lambda: DeltaTable(path).optimize.compact(),
        lambda: DeltaTable(path).delete("x > 1"),
        lambda: DeltaTable(path).update({"z": "z + 1"}, predicate="id < 120"),
        lambda: write_deltalake(path, wider, mode="append", schema_mode="merge"),
    ):
        change()
        versions.append((DeltaTable(path).to_pyarrow_table(), datetime.now(UTC)))
        time.sleep(0.01)
    DeltaTable(path).create_checkpoint()
    return path, versions


def test_each_version_has_the_rows_that_delta_rs_reads(history):
    path, versions = history
    assert_reads(path, versions[-1][0])
    for number, (expected, moment) in enumerate(versions):
        assert_reads(path, expected, number)
        assert_reads(path, expected, moment.isoformat())


@pytest.mark.parametrize(
    ("choice", "hint"), [(7, "from 0 to 6"), ("main", "from 0 to 6"), ("2001-01-01", "its log starts at 20")]
)
def test_a_snapshot_that_does_not_exist_is_refused(history, choice, hint):
    with pytest.raises(OptionError, match=f"has no such snapshot.*{hint}"):
        read(history[0], snapshot=choice)


def test_workers_share_the_table_and_the_model_records_its_version(history, tmp_path):
    path, versions = history
    flags = "--id", "id", "--workers", 2, "--snapshot", 3
    assert terafit_json("train", path, "-o", tmp_path / "m", *flags)["rows"] == versions[3][0].num_rows
    recorded = terafit_json("inspect", tmp_path / "m")["inputs"]["snapshots"]
    assert recorded == {str(path): {"format": "delta", "snapshot": 3}}
    assert len(terafit("predict", tmp_path / "m", path).stdout.splitlines()) == versions[-1][0].num_rows


@pytest.mark.parametrize(
    ("condition", "count"),
    [
        ("id >= 200", 100),
        ("id = 199", 1),
        ("seen > '2026-01-05 03:00:00.001'", 201),
        ("seen >= 2026-01-10", 84),
        ("batch = 2", 100),
        ("batch = 2 or id = 150", 101),
        ("name > 'row 199'", 100),
    ],
)
def test_where_opens_only_the_files_that_may_match(tmp_path, condition, count):
    for batch in range(3):
        part = rows(100 * batch, 100).append_column("batch", pa.array([batch] * 100))
        part = part.append_column("name", pa.array([f"row {i:03}" for i in part["id"].to_pylist()]))
        write_deltalake(tmp_path / "t", part, mode="append", partition_by=["batch"])
    if count < 200:
        shutil.rmtree(tmp_path / "t/batch=0")
    assert train(tmp_path / "t", tmp_path, where=condition, loss="squared", l2=1).summary["rows"] == count


@pytest.mark.parametrize(("command", "options"), [("train", {"model": "boosting"}), ("tune", {"trials": 9})])
def test_a_resumed_run_keeps_its_snapshot(tmp_path, monkeypatch, command, options):
    monkeypatch.setattr(output, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(output, "MAX_CHECKPOINT_SHARE", 1e9)
    table, model, listener = tmp_path / "table", tmp_path / "model", Quiet()

    def interrupt(_):
        if (tmp_path / "model.terafit-checkpoint").exists():
            raise KeyboardInterrupt

    write_deltalake(table, rows(0, 400))
    listener.round = interrupt
    with pytest.raises(KeyboardInterrupt):
        getattr(Commands(listener), command)(table, model, id="id", **options)
    write_deltalake(table, rows(400, 100), mode="overwrite")
    assert getattr(Commands(), command)(table, model, id="id", resume=True, **options).rows == 400
    assert terafit_json("inspect", model)["inputs"]["snapshots"][str(table)]["snapshot"] == 0


def test_a_table_on_s3(history, s3):
    path, versions = history
    assert_reads(uri := copy_to(path, s3.uri("my table")), versions[-1][0])
    assert_reads(uri.replace("s3:", "s3a:"), versions[1][0], 1)


def test_a_table_on_hdfs_is_read_by_workers_on_yarn(history, hadoop, tmp_path):
    path, versions = history
    uri = copy_to(path, f"hdfs:///tmp/{secrets.token_hex(4)}/my table")
    assert_reads(uri, versions[1][0], 1)
    flags = "--id", "id", "--l2", 1, "--runner", "hadoop", "--workers", 2
    assert terafit_json("train", uri, "-o", tmp_path / "m", *flags)["rows"] == versions[-1][0].num_rows


def test_predictions_come_in_the_order_of_delta_rs_and_suggest_an_id(tmp_path):
    for first in range(0, 120, 20):
        write_deltalake(tmp_path / "t", rows(first, 20), mode="append")
    terafit("train", tmp_path / "t", "-o", tmp_path / "model", "--l2", 1, "--drop", "id")
    assert "add --id COLUMN" in terafit("predict", tmp_path / "model", tmp_path / "t").stderr
    named = terafit("predict", tmp_path / "model", tmp_path / "t", "--id", "id")
    wanted = DeltaTable(tmp_path / "t").to_pyarrow_table()["id"].to_pylist()
    assert [int(line.split()[1]) for line in named.stdout.splitlines()] == wanted
    assert "--id" not in named.stderr


def test_a_vacuumed_version_is_refused(tmp_path):
    for first in 0, 100:
        write_deltalake(tmp_path, rows(first, 50), mode="overwrite")
    DeltaTable(tmp_path).vacuum(0, dry_run=False, enforce_retention_duration=False)
    with pytest.raises(DataError, match="belongs to the table's snapshot, and is gone, as after VACUUM"):
        read(tmp_path, snapshot=0)


def test_empty_damaged_and_too_new_tables_are_refused(tmp_path):
    write_deltalake(tmp_path, rows(0, 50))
    DeltaTable(tmp_path).delete()
    with pytest.raises(DataError, match="no rows in snapshot 1"):
        read(tmp_path)
    commit = tmp_path / f"_delta_log/{2:020}.json"
    features = {"readerFeatures": ["timeMachine"], "writerFeatures": ["timeMachine"]}
    commit.write_text(json.dumps({"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}}))
    with pytest.raises(DataError, match="timeMachine"):
        read(tmp_path)
    commit.write_text('{"add": {"pa')
    with pytest.raises(DataError, match=r"cannot read .* as a Delta table"):
        read(tmp_path)


def test_a_column_of_spark_ml_vectors_is_refused_with_the_way_out(tmp_path):
    write_deltalake(tmp_path, rows(0, 5))
    commit = tmp_path / f"_delta_log/{0:020}.json"
    vector = {"type": "udt", "class": "org.apache.spark.ml.linalg.VectorUDT"}
    commit.write_text(commit.read_text().replace(r"\"double\"", json.dumps(json.dumps(vector))[1:-1]))
    with pytest.raises(DataError, match=r"Spark ML's vector.*export its rows as Parquet"):
        read(tmp_path)


def test_without_the_extra_the_error_names_it(history, tmp_path):
    code = "import sys; sys.modules['deltalake'] = None; from terafit.cli import main; main()"
    command = [sys.executable, "-c", code, "train", history[0], "-o", tmp_path / "m"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2 and "needs deltalake: pip install 'terafit[lakes]'" in done.stderr
