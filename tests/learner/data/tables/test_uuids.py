"""A UUID is its text, whichever way a file stores it."""

from dataclasses import replace
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq

from tests.learner.data.tables.reading import encode, read

KEYS = [UUID(int=0xCD613E30D8F14ADF91B7584A2265B1F5 >> shift) for shift in range(4)]


def table(kind, spell):
    keys = pa.array([*map(spell, KEYS), None], kind)
    return pa.table(
        {
            "label": [0, 1, 0, 1, 0],
            "id": keys,
            "shop": keys,
            "user": pa.StructArray.from_arrays([keys], ["key"]),
            "items": pa.ListArray.from_arrays([0, 2, 2, 3, 4, 5], keys),
            "prices": pa.MapArray.from_arrays([0, 1, 1, 2, 3, 4], keys[:4], [1.5, 2, 3, 4]),
        }
    )


def test_files_and_frames_read_as_the_text_does(tmp_path):
    typed, text = table(pa.uuid(), lambda key: key.bytes), table(pa.string(), str)
    pq.write_table(typed, tmp_path / "t.parquet")
    wanted = encode(text.to_batches()[0], id="id")
    for found in read(tmp_path / "t.parquet", id="id"), encode(typed.to_batches()[0], id="id"):
        assert (found.roles, found.content) == (wanted.roles, wanted.content)
        assert found.ids == [*map(str, KEYS), ""]
    assert encode(typed.to_batches()[0][2:], id="id", trained=wanted).rows == wanted.rows[2:]


def test_a_model_of_format_1_still_hashes_the_bytes():
    typed, raw = (
        table(kind, lambda key: key.bytes).select(["label", "shop", "user"]).to_batches()[0]
        for kind in (pa.uuid(), pa.binary(16))
    )
    new = encode(raw)
    old = replace(new, source=replace(new.source, layout=new.source.layout | {"version": 1}))
    assert encode(typed, trained=old).rows == new.rows != encode(typed, trained=new).rows
