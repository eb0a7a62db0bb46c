"""The tests that every storage passes. A subclass supplies `folder`, the URI of a place with nothing in it."""

import io
import os
import random

import pyarrow as pa
import pytest

from terafit.commands.dispatch import Commands
from terafit.learner.data.storage import find_files, is_local, storage_of
from terafit.learner.errors import OptionError
from tests.running import write_lines

ROWS = [f"{i % 3 == 0:d},{i % 7},{'abc'[i % 5 % 3]}" for i in range(300)]


def write(uri, content=b"x"):
    with storage_of(uri).create(uri) as stream:
        stream.write(content)
    return uri


def read(uri):
    with storage_of(uri).open(uri) as stream:
        return stream.read()


def names(folder):
    return sorted(file.uri.removeprefix(f"{folder}/") for file in storage_of(folder).walk(folder))


class StorageContract:
    def test_a_file_of_several_parts_reads_as_one_in_memory(self, folder):
        rng = random.Random(0)
        expected = io.BytesIO(content := rng.randbytes(9_000_000))
        with storage_of(folder).open(write(f"{folder}/large", content)) as stream:
            for place in (8_388_000, 0), (-5, 2), (77, 0), (300_000, 1), (9_000_001, 0), (6_000_000, 0):
                assert stream.seek(*place) == expected.seek(*place)
                assert stream.read(1000) == expected.read(1000)
            assert stream.read() == expected.read()

    def test_a_listing_agrees_with_stat_and_names_stay_as_they_are(self, folder):
        storage, given = storage_of(folder), ["a b/c+d#e?.txt", "at=00%3A00/é", "empty"]
        for name in given:
            write(f"{folder}/in/{name}", name.encode() * (name != "empty"))
        write(f"{folder}/inner")
        assert names(f"{folder}/in") == given and read(f"{folder}/in/empty") == b""
        for file in storage.walk(f"{folder}/in"):
            assert storage.stat(file.uri) == file and file.uri.endswith(read(file.uri).decode())
        assert storage.stat(f"{folder}/in") is storage.stat(f"{folder}/absent") is None
        assert names(f"{folder}/absent") == []
        with pytest.raises(FileNotFoundError):
            storage.open(f"{folder}/absent")

    def test_globs_and_folders_leave_out_hidden_files(self, folder):
        for name in "dt=1/a.csv", "dt=1/_SUCCESS", "dt=2/b.csv", "dt=2/c.txt", "_temporary/d.csv":
            write(f"{folder}/{name}")
        for pattern, wanted in ("", "abc"), ("/*/*.csv", "ab"), ("/dt=2/", "bc"):
            assert "".join(file.uri[-5] for file in find_files([folder + pattern])) == wanted

    def test_a_failed_write_leaves_the_old_file_and_no_other(self, folder):
        storage, uri = storage_of(folder), write(f"{folder}/file", b"old")
        before = storage.stat(uri)
        for target in uri, f"{folder}/new":
            with pytest.raises(KeyboardInterrupt), storage.create(target) as stream:
                stream.write(bytes(9_000_000))
                raise KeyboardInterrupt
        assert (names(folder), read(uri), storage.stat(uri)) == (["file"], b"old", before)
        assert storage.stat(write(uri, b"new")) != before

    def test_rename_replaces_and_remove_takes_a_file_or_a_folder(self, folder):
        storage = storage_of(folder)
        for name in "a", "b", "sub/c", "sub/d/e", "subway":
            write(f"{folder}/{name}", name.encode())
        storage.rename(f"{folder}/a", f"{folder}/b")
        assert read(f"{folder}/b") == b"a" and not storage.stat(f"{folder}/a")
        for name in "b", "sub", "absent":
            storage.remove(f"{folder}/{name}")
        assert names(folder) == ["subway"]

    def test_commands_give_what_one_local_file_gives(self, folder, tmp_path):
        commands, local = Commands(), write_lines(tmp_path / "rows.csv", ["label,x,c", *ROWS[:200]])
        for day in range(3):
            lines = ["label,x,c", *ROWS[100 * day :][:100]]
            part = write(f"{folder}/rows/dt={day}/part.csv", "\n".join(lines).encode())
        expected = commands.train(local, tmp_path / "model", l2=1).summary
        found = commands.train(f"{folder}/rows", f"{folder}/model", l2=1, where="dt < 2").summary
        assert (found["rows"], found["objective"]) == (200, pytest.approx(expected["objective"]))
        commands.predict(f"{folder}/model", local, tmp_path / "scores")
        commands.predict(f"{folder}/model", f"{folder}/rows/dt=[01]", f"{folder}/scores")
        assert read(f"{folder}/scores") == (tmp_path / "scores").read_bytes()
        with pytest.raises(OptionError, match="is also the input"):
            commands.train(f"{folder}/rows", part)

    def test_deltalake_reaches_the_same_place(self, folder, monkeypatch):
        from deltalake import DeltaTable, write_deltalake

        options, table = storage_of(folder).object_store_options(folder), f"{folder}/table"
        assert bool(options) != is_local(folder)
        with monkeypatch.context() as patch:  # The options must be enough by themselves.
            for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]:
                if name != "AWS_EC2_METADATA_DISABLED":
                    patch.delenv(name)
            write_deltalake(table, pa.table({"x": [1, 2, 3]}), storage_options=options)
            [file] = DeltaTable(table, storage_options=options).file_uris()
        assert read(file).startswith(b"PAR1")
