"""Tables and files that a real Spark writes, against the rows that Spark itself reads from them."""

import pyarrow.parquet as pq
import pytest

from terafit.learner.errors import DataError
from tests.learner.data.lakes.lake_rows import assert_reads
from tests.learner.data.tables.reading import read
from tests.running import train
from tests.spark.session import run_sql

ROWS = """
create temp view source as select
  id, cast(id % 2 as int) label, cast(sin(id) as float) x, concat('c', id % 5) city,
  concat('a b/%', id % 2) site, date_add(date'2026-01-01', cast(id % 3 as int)) day,
  timestamp_micros(id * 12345678901) seen, named_struct('age', id % 9, 'plan', concat('p', id % 4)) user,
  array(concat('t', id % 3), 'all') tags
from range(300);
"""
CHANGES = """
insert into {0} select * from source where id >= 200;
delete from {0} where id % 7 = 0;
update {0} set city = 'moved' where id between 20 and 30;
"""
RENAMES = """
alter table {0} rename column city to town;
alter table {0} rename column site to city;
alter table {0} rename column user.age to years;
alter table {0} drop column x;
alter table {0} add column x double;
insert into {0} select id + 300, label, city, site, day, seen, user, tags, 2.5 from source where id < 40;
"""
VECTORS, MAPPING = "'delta.enableDeletionVectors' = 'true'", "'delta.columnMapping.mode'"
MERGE_ON_READ = "'write.delete.mode' = 'merge-on-read', 'write.update.mode' = 'merge-on-read'"
TABLES = {
    "vectors": (f"delta partitioned by (site, day) tblproperties ({VECTORS})", CHANGES),
    "by_name": (
        f"delta partitioned by (site) tblproperties ({VECTORS}, {MAPPING} = 'name')",
        CHANGES + "optimize {0} where site = 'a b/%0';\n" + RENAMES,
    ),
    "by_id": (f"delta tblproperties ({MAPPING} = 'id')", RENAMES),
    "iceberg.positions": (
        f"iceberg partitioned by (site) tblproperties ({MERGE_ON_READ})",
        CHANGES + RENAMES,
    ),
    "iceberg.puffin": (
        f"iceberg partitioned by (day, bucket(2, id)) tblproperties ({MERGE_ON_READ}, 'format-version' = '3')",
        CHANGES + "call iceberg.system.rewrite_data_files('{0}');\ndelete from {0} where id % 5 = 0;\n",
    ),
    "iceberg.orc": (
        f"iceberg tblproperties ({MERGE_ON_READ}, 'write.format.default' = 'orc')",
        CHANGES + RENAMES,
    ),
}
FILES = {
    **{f"orc {codec}": "*" for codec in ("zlib", "snappy", "zstd", "lz4")},
    **{f"avro {codec}": "*" for codec in ("deflate", "snappy", "zstandard", "bzip2", "xz")},
    **{
        f"{form} {codec}": "id, label, x, note, seen"
        for form in ("csv", "json")
        for codec in ("none", "snappy", "lz4", "deflate", "gzip")
    },
}
"""Each format and codec, with the columns that are written."""
NOTED = r"""
create temp view noted as select id, label, round(cast(x as double), 9) x, day, seen, user, tags,
  element_at(array('15" screen', 'C:\\dir\\', 'a,"b"', 'plain', null), cast(id % 5 as int) + 1) note
from source;
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, script = tmp_path_factory.mktemp("spark"), ROWS
    for name, (kind, changes) in TABLES.items():
        script += f"create table {name} using {kind} as select * from source where id < 200;\n"
        script += changes.format(name)
        script += f"insert overwrite directory '{folder}/truth/{name}' using parquet select * from {name};\n"
    script += "create table clone shallow clone vectors;\n"
    script += "create table iceberg.avro using iceberg tblproperties ('write.format.default' = 'avro')\n"
    script += "as select * from source;\n"
    script += f"{NOTED}insert overwrite directory '{folder}/truth/files' using parquet select * from noted;\n"
    for name, columns in FILES.items():
        form, codec = name.split()
        script += (
            f"insert overwrite directory '{folder}/{form}-{codec}' using {form} options (header 'true', "
        )
        script += f"compression '{codec}', timestampFormat 'yyyy-MM-dd HH:mm:ss.SSSSSS') select {columns} from noted;\n"
    run_sql(folder, script)
    return folder


def truth(folder, name):
    return pq.read_table(folder / "truth" / name, coerce_int96_timestamp_unit="us")


@pytest.mark.parametrize("name", TABLES)
def test_a_changed_table_has_the_rows_that_spark_reads(folder, name):
    assert_reads(folder / name.removeprefix("iceberg."), truth(folder, name))


@pytest.mark.parametrize("name", FILES)
def test_files_have_the_rows_of_sparks_parquet(folder, name):
    expected = truth(folder, "files")
    assert_reads(
        folder / name.replace(" ", "-"),
        expected if FILES[name] == "*" else expected.select(FILES[name].split(", ")),
    )


def test_the_tables_hold_the_deletes_that_are_under_test(folder):
    for pattern in "vectors/*.bin", "by_name/*.bin", "positions/**/*-deletes.parquet", "puffin/**/*.puffin":
        assert list(folder.glob(pattern)), pattern


def test_a_shallow_clone_reads_the_files_and_deletion_vectors_of_its_origin(folder):
    assert_reads(folder / "clone", truth(folder, "vectors"))


@pytest.mark.parametrize("name", ["by_name", "iceberg.positions"])
def test_where_and_workers_leave_deleted_rows_out(folder, name, tmp_path):
    kept = truth(folder, name).to_pandas().query("city == 'a b/%1' and town < 'c3' and id > 10")
    options = {
        "where": "city = 'a b/%1' and town < 'c3' and id > 10",
        "loss": "squared",
        "l2": 1,
        "workers": 2,
    }
    assert train(folder / name.removeprefix("iceberg."), tmp_path, **options).summary["rows"] == len(kept)


def test_an_iceberg_table_of_avro_files_is_refused(folder):
    with pytest.raises(DataError, match="has data files in Avro"):
        read(folder / "avro")
