import http.client
import io
import json
import os
import random
import subprocess
import sys
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from terafit.learner.data.listing import list_input
from terafit.learner.data.storage import find_files, hadoop_install, storage_of, webhdfs
from terafit.learner.data.storage.hdfs import HdfsStorage
from terafit.learner.data.storage.webhdfs import WebHdfs, namenode_urls
from tests.conftest import ROOT
from tests.hadoop_cluster.configuration import NODES, free_addresses, write_xml

BLOCK = 1 << 20
CONTENT = random.Random(0).randbytes(3 * BLOCK + 12_345)


def write(storage, uri, content):
    with storage.create(uri) as stream:
        stream.write(content)


def read(storage, uri):
    with storage.open(uri) as stream:
        return stream.read()


@pytest.fixture(scope="module")
def blocks(hadoop, tmp_path_factory):
    """A file of four blocks, written by Hadoop's own client."""
    local = tmp_path_factory.mktemp("hdfs") / "blocks"
    local.write_bytes(CONTENT)
    hadoop.hadoop("fs", f"-Ddfs.blocksize={BLOCK}", "-put", "-f", local, "/tmp/four-blocks")
    return "hdfs:///tmp/four-blocks"


def check_reading(blocks):
    storage = storage_of(blocks)
    assert read(storage, blocks) == CONTENT
    generator = random.Random(1)
    with storage.open(blocks) as stream:
        for start in [BLOCK - 1, BLOCK, *generator.sample(range(len(CONTENT)), 6), len(CONTENT)]:
            buffer = bytearray(generator.randrange(1, 2 * BLOCK))
            stream.seek(start)
            assert buffer[: stream.readinto(buffer)] == CONTENT[start : start + len(buffer)]
        stream.seek(-5, io.SEEK_END)
        assert stream.read() == CONTENT[-5:]
    starts, hosts = zip(*storage.block_hosts(storage.stat(blocks)), strict=True)
    assert starts == (0, BLOCK, 2 * BLOCK, 3 * BLOCK)
    assert set(hosts) <= {(node,) for node in NODES}
    with pytest.raises(FileNotFoundError):
        storage.open(f"{blocks}-absent")


def check_writing(folder):
    storage = storage_of(folder)
    names = ["a b+c%20d;e&f=g#h?.gz", "deep/er/né", "empty"]
    for name in [*names, "_SUCCESS", ".hidden", "_temporary/part"]:
        write(storage, f"{folder}/{name}", b"" if name == "empty" else name.encode())
    assert [file.uri for file in find_files([folder])] == [f"{folder}/{name}" for name in names]
    assert find_files([f"{folder}/d*/*"]) == [storage.stat(f"{folder}/deep/er/né")]
    assert [read(storage, f"{folder}/{name}").decode() for name in names] == [*names[:2], ""]
    assert storage.block_hosts(storage.stat(f"{folder}/empty")) == []
    assert storage.stat(folder) is storage.stat(f"{folder}/absent") is None

    model = f"{folder}/models/model"
    write(storage, model, b"first")
    write(storage, model, b"second")
    with pytest.raises(ZeroDivisionError), storage.create(model) as stream:
        stream.write(b"half of a third")
        raise ZeroDivisionError
    assert read(storage, model) == b"second"
    storage.rename(f"{folder}/{names[0]}", model)
    assert read(storage, model) == names[0].encode()
    with pytest.raises(OSError, match=r"folder|director"):
        write(storage, f"{folder}/models", b"not over a folder")
    assert [file.uri for file in storage.walk(f"{folder}/models")] == [model]
    assert not [file for file in storage.walk(folder) if ".terafit" in file.uri]

    table, sink = pa.table({"x": range(100_000)}), io.BytesIO()
    pq.write_table(table, sink, row_group_size=30_000)
    write(storage, f"{folder}/table", sink.getvalue())
    with storage.open(f"{folder}/table") as stream:
        assert pq.ParquetFile(stream).read_row_group(2) == table.slice(60_000, 30_000)

    for _ in range(2):
        storage.remove(folder)
    assert list(storage.walk(folder)) == []


def test_reading(blocks):
    check_reading(blocks)


def test_writing(hdfs_folder):
    check_writing(hdfs_folder)


def test_libhdfs_does_everything_where_webhdfs_is_closed(hadoop, libhdfs, blocks, hdfs_folder, tmp_path):
    write_xml(tmp_path / "core-site.xml", {"fs.defaultFS": hadoop.setting("fs.defaultFS")})
    closed = free_addresses("127.0.0.1", ["dfs.namenode.http-address"])
    write_xml(tmp_path / "hdfs-site.xml", {**closed, "dfs.replication": 1})
    script = (
        "from tests.learner.data.storage.test_hdfs import *; webhdfs.FIRST_CONTACT_SECONDS = 0;"
        f"check_reading({blocks!r}); check_writing({hdfs_folder!r});"
        f"print(storage_of('hdfs://').stat({blocks!r}))"
    )
    environment = {**os.environ, **libhdfs, "HADOOP_CONF_DIR": str(tmp_path)}
    seen = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, env=environment, text=True)
    assert seen.strip() == str(storage_of(blocks).stat(blocks))


def test_hadoop_reads_what_was_written_under_the_full_address(hadoop, hdfs_folder):
    uri = hdfs_folder.replace("hdfs://", hadoop.setting("fs.defaultFS")) + "/a b+c"
    write(storage_of(uri), uri, b"hello")
    assert hadoop.hadoop("fs", "-cat", f"{hdfs_folder}/a?b+c") == "hello"


def test_a_file_replaced_in_mid_read_is_not_mixed_with_the_new_one(hdfs_folder):
    storage, uri = storage_of(hdfs_folder), f"{hdfs_folder}/file"
    write(storage, uri, CONTENT)
    with storage.open(uri) as stream:
        stream.read(10)
        write(storage, uri, CONTENT[::-1])
        with pytest.raises(OSError, match="changed while"):
            stream.read()


def test_a_refusal_carries_the_namenodes_reason(hadoop, monkeypatch):
    monkeypatch.setenv("HADOOP_USER_NAME", "guest")
    with pytest.raises(OSError, match="Permission denied: user=guest, access=WRITE"):
        write(HdfsStorage(), "hdfs:///user/model", b"")


def test_the_search_for_table_formats_passes_over_files_and_closed_folders(hadoop, hdfs_folder, monkeypatch):
    storage, uri = storage_of(hdfs_folder), f"{hdfs_folder}/rows.parquet"
    for name in uri, f"{hdfs_folder}/metadata/private":
        write(storage, name, b"x")
    hadoop.hadoop("fs", "-chmod", "700", f"{hdfs_folder}/metadata")
    monkeypatch.setenv("HADOOP_USER_NAME", "guest")
    with pytest.raises(PermissionError):
        list(storage.walk(f"{hdfs_folder}/metadata"))
    assert [file.uri for file in list_input([uri], print)] == [uri]


def test_a_glob_does_not_enter_folders_that_it_cannot_match(hadoop, hdfs_folder, monkeypatch):
    names = [
        f"{hdfs_folder}/{name}/part" for name in ("day-1", "day-2/hour-0", "private", "day-1/_temporary")
    ]
    for name in names:
        write(storage_of(name), name, b"x")
    hadoop.hadoop("fs", "-chmod", "700", *(name.removesuffix("/part") for name in names[2:]))
    monkeypatch.setenv("HADOOP_USER_NAME", "guest")
    assert [file.uri for file in find_files([f"{hdfs_folder}/day-*"])] == names[:2]


class Relay(BaseHTTPRequestHandler):
    """Stands before the real NameNode and DataNodes, and fails as the next of `server.faults` says."""

    def do_GET(self):
        fault = self.server.faults.pop(0) if self.server.faults else None
        if fault == "standby":
            error = {"exception": "StandbyException", "message": "Operation category READ is not supported"}
            status, location, content = 403, None, json.dumps({"RemoteException": error}).encode()
        else:
            target, _, path = self.path.removeprefix("/").partition("/")
            if target == "webhdfs":
                target, path = self.server.namenode, self.path[1:]
            with closing(http.client.HTTPConnection(target)) as real:
                real.request(self.command, f"/{path}")
                answer = real.getresponse()
                status, location, content = answer.status, answer.getheader("Location"), answer.read()
        if fault == "lose the answer":
            return
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(content)))
        if location:
            relay = self.server.dead if fault == "dead datanode" else self.server.url
            self.send_header("Location", location.replace("http:/", relay, 1))
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(content[:300_000] if fault == "break off" else content)

    do_PUT = do_GET


@pytest.fixture
def relay(hadoop):
    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        server.namenode, server.faults = hadoop.setting("dfs.namenode.http-address"), []
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.dead = "http://" + free_addresses("127.0.0.1", ["dead"])["dead"]
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("faults", [["standby"] * 3, ["dead datanode"], [None, "break off"]])
def test_reading_outlasts_faults(relay, blocks, faults):
    with WebHdfs([relay.url]).open(blocks.removeprefix("hdfs://")) as stream:
        relay.faults += faults
        assert stream.read() == CONTENT
    assert not relay.faults


def test_a_rename_whose_answer_is_lost_still_succeeds(relay, hdfs_folder):
    storage, path = storage_of(hdfs_folder), hdfs_folder.removeprefix("hdfs://")
    write(storage, f"{hdfs_folder}/new", b"new")
    relay.faults += [None, "lose the answer"]
    WebHdfs([relay.url]).replace(f"{path}/new", f"{path}/model")
    assert read(storage, f"{hdfs_folder}/model") == b"new"


def test_retries_end(relay, monkeypatch):
    monkeypatch.setattr(webhdfs, "RETRY_SECONDS", 0.3)
    relay.faults += ["standby"] * 1000
    with pytest.raises(OSError, match=r"kept failing .* READ is not supported"):
        WebHdfs([relay.url]).entry("/")


def test_a_name_service_finds_its_active_namenode(hadoop, relay, blocks, tmp_path, monkeypatch):
    relay.faults += ["standby"] * 1000
    namenodes = {
        **free_addresses("127.0.0.1", ["dead"]),
        "standby": relay.url.removeprefix("http://"),
        "active": hadoop.setting("dfs.namenode.http-address"),
    }
    write_xml(tmp_path / "core-site.xml", {"fs.defaultFS": "hdfs://${dfs.nameservices}"})
    addresses = {f"dfs.namenode.http-address.main.{name}": address for name, address in namenodes.items()}
    service = {"dfs.nameservices": "main", "dfs.ha.namenodes.main": ", ".join(namenodes)}
    write_xml(tmp_path / "hdfs-site.xml", {**service, **addresses})
    monkeypatch.setenv("HADOOP_CONF_DIR", str(tmp_path))
    for uri in (blocks, blocks.replace("hdfs://", "hdfs://main")):
        assert read(HdfsStorage(), uri) == CONTENT
    assert len(relay.faults) == 998, "each client asks the standby once"


@pytest.mark.parametrize(
    ("authority", "settings", "urls"),
    [
        ("nn:8020", {}, ["http://nn:9870"]),
        ("nn", {"dfs.namenode.http-address": "0.0.0.0:50070"}, ["http://nn:50070"]),
        ("nn:8020", {"dfs.http.policy": "HTTPS_ONLY"}, ["https://nn:9871"]),
        ("logs", {"dfs.namenode.rpc-address.logs": "b:8020"}, ["http://b:9870"]),
        (
            "b:8020",
            {"dfs.namenode.rpc-address.main.2": "b:8020", "dfs.namenode.http-address.main.2": "web-b:80"},
            ["http://web-b:80"],
        ),
    ],
)
def test_web_addresses_follow_from_the_configuration(authority, settings, urls):
    assert namenode_urls(authority, settings) == urls


def test_configuration_may_include_other_files(tmp_path, monkeypatch):
    write_xml(tmp_path / "more.xml", {"fs.defaultFS": "file:///"})
    include = '<xi:include xmlns:xi="http://www.w3.org/2001/XInclude" href="more.xml"/>'
    (tmp_path / "core-site.xml").write_text(f"<configuration>{include}</configuration>")
    monkeypatch.setenv("HADOOP_CONF_DIR", str(tmp_path))
    with pytest.raises(OSError, match="default file system is file:///, not HDFS"):
        HdfsStorage().stat("hdfs:///data")


def test_without_hadoop_the_error_says_what_to_do(monkeypatch):
    monkeypatch.setattr(hadoop_install, "_configuration_files", list)
    with pytest.raises(OSError, match="put `hadoop` on the PATH"):
        HdfsStorage().stat("hdfs:///data")
