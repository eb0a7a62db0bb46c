"""The same rows give the same model in every format and every family."""

import numpy as np
import pyarrow as pa
import pytest
from deltalake import write_deltalake
from pyiceberg.catalog.sql import SqlCatalog

from terafit.commands.dispatch import Commands
from tests.learner.data.tables.samples import write_table
from tests.running import terafit

ROWS = 900
TABLE = {"text": "body", "threads": 1}
FITS = {
    "linear": ("train", TABLE),
    "online": ("train", TABLE | {"solver": "online"}),
    "kernel-svm": ("train", TABLE | {"model": "kernel-svm"}),
    "tree": ("train", {"model": "tree", "drop": "body"}),
    "forest": ("train", {"model": "forest", "trees": 5, "drop": "body"}),
    "boosting": ("train", {"model": "boosting", "trees": 10, "drop": "body"}),
    "k-means": ("cluster", {"k": 3, "drop": "body"}),
    "spectral": ("cluster", {"k": 3, "drop": "body", "method": "spectral"}),
    "topics": ("topics", TABLE | {"k": 2, "passes": 5}),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("formats"), np.random.default_rng(0)
    x, city = random.normal(size=ROWS), random.integers(0, 6, ROWS)
    table = pa.table(
        {
            "label": (x + city % 2 + random.normal(size=ROWS) > 0.5).astype(np.int64),
            "x": pa.array(x, mask=random.random(ROWS) < 0.1),
            "count": random.poisson(30, ROWS),
            "city": pa.array([f"Zürich {i}" for i in city], mask=random.random(ROWS) < 0.1),
            "body": [" ".join(f"word{w}" for w in random.integers(0, 12, 6) + 12 * (i % 3)) for i in city],
        }
    )
    for suffix in "csv", "parquet", "orc", "avro", "json":
        write_table(table, folder / f"rows.{suffix}")
    write_deltalake(folder / "rows.delta", table)
    catalog = SqlCatalog("test", uri=f"sqlite:///{folder}/catalog.db")
    catalog.create_namespace("db")
    catalog.create_table("db.t", table.schema, location=(folder / "rows.iceberg").as_uri()).append(table)
    return folder


@pytest.mark.parametrize("fit", FITS)
def test_every_format_gives_the_model_of_csv(folder, fit, tmp_path):
    (command, options), predictions = FITS[fit], {}
    for rows in folder.glob("rows.*"):
        getattr(Commands(), command)(rows, tmp_path / "model", **options)
        Commands().predict(tmp_path / "model", folder / "rows.csv", tmp_path / "predictions")
        predictions[rows.suffix] = (tmp_path / "predictions").read_text().split()
    assert len(predictions) == 7 and len(set(predictions[".csv"])) > 1
    assert [suffix for suffix in predictions if predictions[suffix] != predictions[".csv"]] == []


def test_the_vw_command_refuses_a_table(folder):
    assert "is a Delta table" in terafit("vw", folder / "rows.delta", code=3).stderr
