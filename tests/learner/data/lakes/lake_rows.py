"""The rows that tests put in tables, and the comparison of what terafit reads with what their library reads."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa

from terafit.learner.data.storage import storage_of
from tests.learner.data.tables.reading import encode, read


def rows(first, count):
    ids = np.arange(first, first + count)
    random = np.random.default_rng(first)
    x = random.normal(size=count)
    return pa.table(
        {
            "id": ids,
            "label": (x + random.normal(size=count) > 0).astype(np.int32),
            "x": x,
            "z": random.normal(size=count).astype(np.float32),
            "city": [f"city {i % 7}" for i in ids],
            "site": [[None, "a b/%20", "b=c"][i % 3] for i in ids],
            "seen": [
                datetime(2026, 1, 1, tzinfo=UTC) + timedelta(hours=int(i), microseconds=1500) for i in ids
            ],
        }
    )


def copy_to(folder, uri):
    for path in filter(Path.is_file, folder.rglob("*")):
        with storage_of(uri).create(f"{uri}/{path.relative_to(folder)}") as stream:
            stream.write(path.read_bytes())
    return uri


def assert_reads(table, expected, snapshot=None, **options):
    """Checks that terafit reads the table, in small splits, as it reads these rows from memory."""
    wanted = encode(expected.combine_chunks().to_batches()[0], id="id", **options)
    found = read(table, snapshot=snapshot, split_bytes=1500, id="id", **options)
    assert found.roles == wanted.roles, found.roles
    found, wanted = (sorted(zip(each.ids, each.labels, each.rows, strict=True)) for each in (found, wanted))
    assert len(found) == expected.num_rows
    assert found == wanted
