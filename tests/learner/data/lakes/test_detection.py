"""No table's files are read as a plain folder's."""

import pyarrow.parquet as pq
import pytest

from terafit.learner.data.listing import list_input
from terafit.learner.errors import DataError, OptionError
from tests.learner.data.lakes.lake_rows import rows

MARKERS = {
    "a Delta table": f"_delta_log/{0:020}.json",
    "an Iceberg table": "metadata/v1.metadata.json",
    "a Hudi table": ".hoodie/hoodie.properties",
    "a Paimon table": "snapshot/snapshot-1",
    "a Spark streaming sink": "_spark_metadata/0",
}
DATA = "dt=1/part-0.parquet"
PATTERNS = ["", "/t/dt=1", f"/t/{DATA}", "/t/*/*.parquet", "/*/dt=1", "/**/*.parquet", "/[t]"]


@pytest.fixture(params=["local", "s3"])
def place(request, tmp_path):
    """A folder's URI, and a function that makes files in it."""
    s3 = request.getfixturevalue("s3") if request.param == "s3" else None

    def make(*names):
        for name in names:
            if s3:
                s3.put(f"lake/{name}", b"x")
            else:
                (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / name).write_text("x")

    return s3.uri("lake") if s3 else str(tmp_path), make


@pytest.mark.parametrize("name", MARKERS)
def test_a_part_of_a_table_or_a_folder_around_it_is_refused(place, name):
    root, make = place
    make(f"t/{DATA}", f"t/{MARKERS[name]}", "t/mine.csv", f"plain/{DATA}")
    is_read = "Delta" in name or "Iceberg" in name
    for pattern in PATTERNS + ["/t"] * (not is_read):
        remedy = "name that folder itself" if is_read else "export its rows"
        with pytest.raises(DataError, match=f"{root}/t is {name}.*{remedy}"):
            list_input([root + pattern], print)
    for pattern in "/t/mine.csv", "/t/*.csv", "/plain", "/p*/dt=1":
        assert len(list_input([root + pattern], print)) == 1


def test_hive_acid_folders_are_refused(place):
    root, make = place
    make("t/delta_0000001_0000001_0000/000000_0")
    with pytest.raises(DataError, match=f"{root}/t is a Hive ACID table"):
        list_input([f"{root}/t"], print)


def test_folders_that_only_share_a_name_with_metadata_are_plain(place):
    root, make = place
    make(f"t/{DATA}", "t/metadata/part-0.parquet", "t/snapshot/part-0.parquet")
    assert len(list_input([f"{root}/t"], print)) == 3
    with pytest.raises(OptionError, match="--snapshot is for Delta and Iceberg tables"):
        list_input([f"{root}/t"], print, choice=0)


def test_links_and_dots_are_followed(tmp_path):
    for folder in "t/_delta_log", "t/dt=1", "plain":
        (tmp_path / folder).mkdir(parents=True)
        pq.write_table(rows(0, 5), tmp_path / folder / "a.parquet")
    (tmp_path / "link").symlink_to(tmp_path / "t/dt=1")
    with pytest.raises(DataError, match="is a Delta table"):
        list_input([f"{tmp_path}/link"], print)
    assert list_input([f"{tmp_path}/t/../plain"], print)
