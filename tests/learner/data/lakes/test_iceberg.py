"""Iceberg tables that PyIceberg writes, and the three ways to name one."""

import json
import os
import shutil
import socket
import threading
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog import load_catalog
from pyiceberg.transforms import DayTransform
from pyiceberg.types import DoubleType, LongType, StringType, UUIDType

from terafit.learner.data.lakes import iceberg_catalogs
from terafit.learner.data.lakes.projection import Projection, pack_schema
from terafit.learner.data.storage.base import TableFile
from terafit.learner.errors import DataError, OptionError, StorageError
from tests.learner.data.lakes.lake_rows import assert_reads, rows
from tests.learner.data.tables.reading import read
from tests.running import terafit, terafit_json, train


def new_table(folder, schema):
    catalog = load_catalog("work", uri=f"sqlite:///{folder}/catalog.db", warehouse=f"file://{folder}")
    catalog.create_namespace("db")
    return catalog.create_table("db.t", schema, location=f"file://{folder}/t")


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """A table's folder, the table, and the id, rows and a time of its snapshots."""
    folder, snapshots = tmp_path_factory.mktemp("iceberg"), []
    table = new_table(folder, rows(0, 3).schema)

    def record():
        snapshots.append((table.current_snapshot().snapshot_id, table.scan().to_arrow(), datetime.now(UTC)))
        time.sleep(0.01)

    table.append(rows(0, 100))
    record()
    table.manage_snapshots().create_tag(snapshots[0][0], "first").commit()
    table.update_spec().add_identity("site").add_field("seen", DayTransform()).commit()
    table.overwrite(rows(100, 50))
    table.append(rows(200, 50))
    table.delete("x > 1")
    record()
    # The name x passes to another column, and a new column takes the name of a dropped one.
    table.update_schema().rename_column("x", "old_x").delete_column("city").commit()
    table.update_schema().rename_column("z", "x").add_column("city", StringType()).commit()
    table.update_schema().update_column("x", DoubleType()).update_column("label", LongType()).commit()
    later = rows(300, 40).rename_columns({"x": "old_x", "z": "x"})
    table.append(later)
    record()
    table.update_schema().rename_column("old_x", "price").commit()
    return folder / "t", table, snapshots


def test_each_snapshot_has_the_rows_and_columns_that_pyiceberg_reads(history):
    folder, table, snapshots = history
    assert_reads(folder, table.scan().to_arrow())
    assert_reads(folder, table.scan().to_arrow(), "main")
    assert_reads(table.metadata_location, table.scan().to_arrow())
    assert_reads(folder, snapshots[0][1], "first")
    for number, expected, moment in snapshots:
        assert_reads(folder, expected, number)
        assert_reads(folder, expected, moment)
    with pytest.raises(OptionError, match=f"no such snapshot; .*{snapshots[-1][0]} of 20.* are .*first"):
        read(folder, snapshot="2001-01-01")


@pytest.mark.parametrize("condition", ["x > 0.5", "price < 0", "city is null", "site = 'b=c'", "id >= 220"])
def test_where_goes_by_the_tables_names(history, tmp_path, condition):
    folder, table, _ = history
    count = table.scan(condition).to_arrow().num_rows
    assert train(folder, tmp_path, where=condition, l2=1).summary["rows"] == count


def test_a_copy_reads_its_own_files_and_where_prunes_them(history, tmp_path):
    folder, table, _ = history
    copy = shutil.copytree(folder, tmp_path / "copy")
    for early in copy.glob("data/*/seen_day=2026-01-0[56]"):
        shutil.rmtree(early)
    count = table.scan("seen >= '2026-01-07T00:00:00+00:00'").to_arrow().num_rows
    assert train(copy, tmp_path, where="seen >= 2026-01-07", l2=1).summary["rows"] == count
    with pytest.raises(DataError, match=r"copy/data/.* is gone"):
        read(copy)


def test_a_folder_with_rival_metadata_is_refused(history, tmp_path):
    folder, table, _ = history
    copy, name = shutil.copytree(folder, tmp_path / "copy"), Path(table.metadata_location).name
    shutil.copy(copy / "metadata" / name, copy / "metadata" / f"{name[:6]}lost.metadata.json")
    with pytest.raises(DataError, match="only its catalog knows"):
        read(copy)
    assert_reads(copy / "metadata" / name, table.scan().to_arrow())


def test_imported_files_without_field_ids_follow_the_name_mapping(tmp_path):
    data = rows(0, 50).append_column("user", pa.array([{"age": i, "plan": "ab"[i % 2]} for i in range(50)]))
    pq.write_table(data, tmp_path / "old.parquet")
    table = new_table(tmp_path, data.schema)
    table.add_files([f"file://{tmp_path}/old.parquet"])
    table.update_schema().rename_column("city", "town").rename_column("user.age", "years").commit()
    assert "user.years" in read(tmp_path / "t").roles
    assert_reads(tmp_path / "t", table.scan().to_arrow())


def trained_rows(name, folder, **variables):
    environment = os.environ | {f"PYICEBERG_CATALOG__WORK__{key}": value for key, value in variables.items()}
    flags = "-o", folder / "m", "--id", "id", "--l2", 1, "--workers", 2
    return terafit_json("train", name, *flags, env=environment)["rows"]


def test_a_sql_catalog(history, tmp_path):
    folder, table, snapshots = history
    uri = f"sqlite:///{folder.parent}/catalog.db"
    assert trained_rows("iceberg://work/db.t", tmp_path, URI=uri) == table.scan().count()
    recorded = terafit_json("inspect", tmp_path / "m")["inputs"]["snapshots"]
    assert recorded["iceberg://work/db.t"]["snapshot"] == snapshots[-1][0]
    environment = os.environ | {"PYICEBERG_CATALOG__WORK__URI": uri}
    assert "db.u" in terafit("train", "iceberg://work/db.u", "-o", "m", code=3, env=environment).stderr
    assert "CATALOG__OTHER__URI" in terafit("train", "iceberg://other/db.t", "-o", "m", code=3).stderr


def test_a_rest_catalog(history, tmp_path):
    _, table, _ = history
    metadata = json.loads(Path(table.metadata_location.removeprefix("file://")).read_text())
    answers = {
        "/v1/config": {"defaults": {}, "overrides": {}},
        "/v1/namespaces/db/tables/t": {"metadata-location": table.metadata_location, "metadata": metadata},
    }

    class Catalog(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(answers[self.path.partition("?")[0]]).encode())

    with HTTPServer(("127.0.0.1", 0), Catalog) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        count = trained_rows("iceberg://work/db.t", tmp_path, URI=f"http://127.0.0.1:{server.server_port}")
        server.shutdown()
    assert count == table.scan().count()


def test_a_silent_catalog_has_a_deadline(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        uri = f"http://127.0.0.1:{silent.getsockname()[1]}"
        monkeypatch.setattr(iceberg_catalogs, "load_catalog", lambda name, **_: load_catalog(name, uri=uri))
        monkeypatch.setattr(iceberg_catalogs, "CATALOG_SECONDS", 0.5)
        with pytest.raises(StorageError, match="did not answer within"):
            read("iceberg://work/db.t")


def test_glue_and_s3(s3, moto_endpoint, tmp_path):
    catalog = load_catalog("glue", type="glue", **{"s3.endpoint": moto_endpoint, "s3.region": "us-east-1"})
    catalog.create_namespace("clicks")
    table = catalog.create_table("clicks.t", rows(0, 3).schema, location=s3.uri("t"))
    table.append(rows(0, 100))
    table.delete("id < 30")
    assert trained_rows("iceberg://glue/clicks.t", tmp_path) == 70
    assert_reads(s3.uri("t"), rows(0, 100).slice(30))


def test_uuids_are_text_in_cells_and_defaults(tmp_path):
    keys = [UUID(int=number << 100) for number in (0xFE, 0xFF)]
    table = new_table(tmp_path, pa.schema({"id": pa.int64(), "label": pa.int64(), "shop": pa.uuid()}))
    columns = {"id": [0, 1], "label": [0, 1]}
    table.append(pa.table(columns | {"shop": pa.array([key.bytes for key in keys], pa.uuid())}))
    table.update_schema().add_column("owner", UUIDType(), default_value=keys[0]).commit()
    texts = {"shop": list(map(str, keys)), "owner": [str(keys[0])] * 2}
    assert_reads(tmp_path / "t", pa.table(columns | texts))


@pytest.mark.parametrize("stored", [pa.binary(), pa.binary(16)])
def test_a_uuid_may_be_stored_as_plain_bytes(stored):
    key, number = UUID(int=0xFE << 100), {"PARQUET:field_id": "1"}
    columns = pack_schema(pa.schema([pa.field("shop", pa.uuid(), metadata=number)]), by_id=True, names={})
    batch = pa.record_batch([[key.bytes]], pa.schema([pa.field("shop", stored, metadata=number)]))
    projection = Projection(TableFile("f", 1, "", columns, {}, ""), batch.schema)
    assert projection.apply(batch, ["shop"], np.arange(1))[0].to_pylist() == [{"shop": key}]
