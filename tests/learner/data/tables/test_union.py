"""Tables whose columns change from file to file."""

import numpy as np
import pyarrow as pa
import pytest

from terafit.learner.errors import DataError
from tests.learner.data.tables.reading import read
from tests.learner.data.tables.samples import write_table
from tests.running import predict, terafit, train

SUFFIXES = ["csv", "parquet", "orc", "avro", "json"]


def days():
    """Returns three days' rows: `geo` comes on the second, and `old` goes on the third."""
    random, ids = np.random.default_rng(0), np.arange(90)
    columns = {"label": ids % 2, "x": random.integers(1, 99, 90) / 4, "old": random.integers(1, 9, 90) / 2}
    table = pa.table(columns | {"geo": [f"g{i % 3}" for i in ids]})
    return table[:30].drop_columns("geo"), table[30:60], table[60:].select(["geo", "x", "label"])


@pytest.fixture
def folder(tmp_path, suffix):
    (folder := tmp_path / "days").mkdir()
    for number, table in enumerate(days()):
        write_table(table, folder / f"{number}.{suffix}")
    return folder


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_column_that_a_file_lacks_is_empty_there(folder, suffix, tmp_path):
    padded = write_table(pa.concat_tables(days(), promote_options="default"), tmp_path / "padded.csv")
    found = read(folder)
    np.testing.assert_equal(found.content, read(padded).content)
    for name, day in [("geo", 0), ("old", 2)] if suffix != "json" else ():
        assert (
            f"{name}: absent from 1 of 3 files, such as {folder}/{day}.{suffix}, and empty there"
            in found.notes
        )


def test_parquet_schemas_that_differ_only_in_their_last_letter(tmp_path):
    for number, name in enumerate(["x1", "x1", "x2", "x1"]):
        write_table(
            pa.table({"label": [0, 1] * (number + 1), name: [0.5, 2] * (number + 1)}),
            tmp_path / f"{number}.parquet",
        )
    notes = [note.partition(" files")[0] for note in read(tmp_path).notes if "absent" in note]
    assert sorted(notes) == ["x1: absent from 1 of 4", "x2: absent from 3 of 4"]


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("workers", [1, 2])
def test_the_model_is_that_of_the_padded_table_and_needs_no_optional_column(folder, workers, tmp_path):
    padded = write_table(pa.concat_tables(days(), promote_options="default"), tmp_path / "padded.csv")
    train(padded, tmp_path, l2=1, tol=1e-9)
    expected = predict(tmp_path, padded)
    train(folder, tmp_path, l2=1, tol=1e-9, workers=workers)
    assert predict(tmp_path, folder) == pytest.approx(expected, abs=1e-4)
    assert predict(tmp_path, min(folder.iterdir())) == pytest.approx(expected[:30], abs=1e-4)
    with pytest.raises(DataError, match=r"\bx\b"):
        predict(tmp_path, write_table(days()[1].drop_columns("x"), tmp_path / "short.csv"))


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(("condition", "count"), [("geo is null", 30), ("geo != g0", 40), ("old > 0", 60)])
def test_where_sees_an_absent_column_as_empty(folder, condition, count, tmp_path):
    assert train(folder, tmp_path, l2=1, where=condition).summary["rows"] == count


@pytest.mark.parametrize("suffix", SUFFIXES[:-1])
@pytest.mark.parametrize("option", ["--label", "--weight"])
def test_every_file_needs_the_label_and_the_weight(folder, suffix, option, tmp_path):
    done = terafit("train", folder, "-o", tmp_path / "m", option, "old", "--loss", "squared", code=3)
    assert f"2.{suffix}" in done.stderr.splitlines()[-1] and "old" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize("suffix", SUFFIXES[:-1])
def test_a_file_of_another_table_is_refused(folder, suffix):
    write_table(pa.table({"name": ["a"], "size": [1.5]}), folder / f"3.{suffix}")
    with pytest.raises(DataError, match=rf"3\.{suffix}"):
        read(folder)
