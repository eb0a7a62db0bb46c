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
    "linear": TABLE,
    "online": TABLE | {"solver": "online"},
    "kernel-svm": TABLE | {"model": "kernel-svm"},
    "tree": {"model": "tree", "drop": "body"},
    "forest": {"model": "forest", "trees": 5, "drop": "body"},
    "boosting": {"model": "boosting", "trees": 10, "drop": "body"},
    "k-means": {"model": "kmeans", "k": 3, "drop": "body"},
    "spectral": {"model": "spectral", "k": 3, "drop": "body"},
    "topics": TABLE | {"model": "lda", "k": 2, "passes": 5},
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
    predictions = {}
    for rows in folder.glob("rows.*"):
        Commands().train(rows, tmp_path / "model", **FITS[fit])
        Commands().predict(tmp_path / "model", folder / "rows.csv", tmp_path / "predictions")
        predictions[rows.suffix] = np.loadtxt(tmp_path / "predictions")
    assert len(predictions) == 7 and np.ptp(predictions[".csv"])
    for suffix, found in predictions.items():
        np.testing.assert_allclose(found, predictions[".csv"], atol=1e-12, err_msg=suffix)


def test_the_vw_command_refuses_a_table(folder):
    assert "reads only VW text" in terafit("vw", folder / "rows.delta", code=3).stderr
