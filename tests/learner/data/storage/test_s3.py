import http.client
import io
import itertools
import random
import socket
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3.models import s3_backends

from terafit.commands.dispatch import Commands
from terafit.learner.data.splits import cut
from terafit.learner.data.storage import aws, explained, find_files, storage_of
from terafit.learner.data.storage.ranges import MIN_RANGE
from terafit.learner.errors import DataError, StorageError

storage = storage_of("s3://")
CONTENT = random.Random(0).randbytes(3_000_000)


class Relay(BaseHTTPRequestHandler):
    """Passes requests on to moto, or fails them as `server.fault(request)` says."""

    protocol_version = "HTTP/1.1"

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.headers["Range"]))
        fault = self.server.fault(self)
        if isinstance(fault, tuple):
            status, code = fault
            headers, content = {}, f"<Error><Code>{code}</Code><Message>No</Message></Error>".encode()
        else:
            with closing(http.client.HTTPConnection(self.server.moto)) as moto:
                moto.request(self.command, self.path, body, dict(self.headers))
                answer = moto.getresponse()
                status, headers, content = answer.status, dict(answer.headers), answer.read()
        self.send_response_only(status)
        for name, value in {"Content-Length": len(content), **headers, "Connection": "close"}.items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(content[: {"break": 300_000, "empty": 0, "stall": 0}.get(fault)])
        if fault == "stall":
            self.server.done.wait(30)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay


@pytest.fixture
def relay(s3, moto_endpoint, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        server.moto = moto_endpoint.removeprefix("http://")
        server.requests, server.fault, server.done = [], lambda request: None, threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
        yield server
        server.done.set()
        server.shutdown()


def first(method, *faults):
    remaining = list(faults)
    return lambda request: remaining.pop(0) if request.command == method and remaining else None


def read(uri):
    with explained("read", uri), storage.open(uri) as stream:
        return stream.read()


def write(uri, content):
    with explained("write", uri), storage.create(uri) as stream:
        stream.write(content)


def test_seeks_and_reads_agree_with_a_file_in_memory(s3):
    rng, expected = random.Random(1), io.BytesIO(CONTENT)
    with storage.open(s3.put("f", CONTENT)) as stream:
        for _ in range(80):
            if rng.random() < 0.4:
                place = rng.choice([(rng.randrange(3_000_100), 0), (-rng.randrange(999), 2), (300_000, 1)])
                assert stream.seek(*place) == expected.seek(*place)
            buffer = bytearray(rng.choice([0, 1, 5000, 400_000, 1 << 20]))
            assert buffer[: stream.readinto(buffer)] == expected.read(len(buffer))
            assert stream.readline() == expected.readline()
            assert stream.tell() == expected.tell()


def test_a_glance_fetches_little_and_a_scan_reads_ahead_and_each_byte_once(s3, relay):
    uri = s3.put("f", CONTENT * 4)
    with storage.open(uri) as stream:
        stream.seek(1000)
        stream.readline()
    assert relay.requests == [("HEAD", None), ("GET", f"bytes=1000-{999 + MIN_RANGE}")]

    relay.requests.clear()
    ahead = threading.Event()

    def notice_read_ahead(request):
        if request.command == "GET" and int(request.headers["Range"].split("-")[1]) > 7 << 20:
            ahead.set()

    relay.fault = notice_read_ahead
    with storage.open(uri) as stream:
        head = b"".join(stream.read(1 << 20) for _ in range(5))
        assert ahead.wait(30)
        assert head + stream.read() == CONTENT * 4
    ranges = [text.removeprefix("bytes=").split("-") for _, text in relay.requests if text]
    assert sum(int(last) + 1 - int(start) for start, last in ranges) == len(CONTENT) * 4


def test_parquet_reads_through_the_stream(s3):
    table = pa.table({"x": range(200_000)})
    with storage.create(s3.uri("t.parquet")) as stream:
        pq.write_table(table, stream, row_group_size=50_000)
    with storage.open(s3.uri("t.parquet")) as stream:
        assert pq.ParquetFile(stream).read_row_group(2) == table.slice(100_000, 50_000)


def test_a_read_resumes_where_each_connection_broke(s3, relay):
    relay.fault = lambda request: "break"
    assert read(s3.put("f", CONTENT)) == CONTENT
    assert len(relay.requests) > aws.MAX_ATTEMPTS + 1


def test_a_read_outlasts_throttling_errors_and_silence(s3, relay, monkeypatch):
    monkeypatch.setattr(aws, "READ_SECONDS", 1)
    relay.fault = first("GET", (503, "SlowDown"), (500, "InternalError"), "stall", "empty")
    assert read(s3.put("f", CONTENT)) == CONTENT


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ((503, "SlowDown"), "SlowDown"),
        ((403, "AccessDenied"), "AccessDenied.*rights"),
        ("empty", "keeps breaking"),
        ("stall", "took over 2 s"),
    ],
)
def test_a_lasting_fault_is_a_clear_error(s3, relay, monkeypatch, fault, message):
    monkeypatch.setattr("terafit.learner.data.storage.ranges.RANGE_SECONDS", 2 if fault == "stall" else 60)
    monkeypatch.setattr(aws, "MAX_ATTEMPTS", 3)
    relay.fault = lambda request: fault if request.command == "GET" else None
    with pytest.raises(StorageError, match=f"cannot read {s3.uri('f')}: .*{message}"):
        read(s3.put("f", CONTENT))


def test_a_server_that_ignores_ranges_is_not_believed(s3, relay):
    relay.fault = lambda request: request.headers.__delitem__("Range")
    with storage.open(s3.put("f", CONTENT)) as stream, pytest.raises(OSError, match="other bytes"):
        stream.read(10)


@pytest.mark.parametrize("change", ["changed", "vanished"])
def test_an_input_that_changes_is_never_read_half_and_half(s3, change):
    (split,) = cut(find_files([s3.put("f", CONTENT)]), 1, lambda file: True)
    with pytest.raises(DataError, match=f"{change} during the run"), split.open() as stream:
        stream.read(10)
        s3.put("f", CONTENT[::-1]) if change == "changed" else storage.remove(s3.uri("f"))
        stream.read()
        pytest.fail("the rest came from another version")


def test_a_large_write_goes_in_parts_and_retries(s3, relay):
    relay.fault = first("PUT", (503, "SlowDown"), (500, "InternalError"))
    write(s3.uri("big"), CONTENT * 6)
    assert s3.get("big") == CONTENT * 6
    assert storage.stat(s3.uri("big")).version.endswith("-3")


@pytest.mark.parametrize("copies", [1, 6])
def test_a_failed_write_keeps_the_previous_object_and_leaves_no_parts(s3, relay, copies):
    uri = s3.put("model", b"previous")
    relay.fault = lambda request: (500, "InternalError") if request.command == "PUT" else None
    with pytest.raises(StorageError, match=f"cannot write {uri}: .*InternalError"):
        write(uri, CONTENT * copies)
    with pytest.raises(OSError, match="InternalError"):
        storage.rename(s3.put("next", b"next"), uri)
    with pytest.raises(KeyError), storage.create(uri) as stream:
        stream.write(b"half")
        raise KeyError
    assert (s3.get("model"), s3.get("next")) == (b"previous", b"next")
    assert "Uploads" not in s3.client.list_multipart_uploads(Bucket=s3.name)


def test_rename_replaces_the_target_whatever_the_key_holds(s3):
    key = "a b/ü+%20?x=1#y.vw"
    s3.put(key, b"old")
    write(s3.uri("new"), b"new")
    storage.rename(s3.uri("new"), s3.uri(key))
    assert (s3.keys(), read(s3.uri(key))) == ([key], b"new")
    assert list(storage.walk(s3.uri("a b"))) == [storage.stat(s3.uri(key))]


def test_listing_and_removing_go_past_a_thousand_keys_and_spare_the_neighbours(s3):
    keys = [f"day/part-{number:05}" for number in range(1100)]
    for key in keys:
        s3_backends[DEFAULT_ACCOUNT_ID]["aws"].put_object(s3.name, key, b"1")
    s3.put("day2/part", b"1")
    assert [file.uri for file in find_files([s3.uri("day")])] == [s3.uri(key) for key in keys]
    storage.remove(s3.uri("day"))
    storage.remove(s3.uri("absent"))
    with pytest.raises(IsADirectoryError):
        storage.remove(s3.uri(""))
    assert s3.keys() == ["day2/part"]


def test_a_glob_skips_the_folders_that_it_cannot_match(s3, relay, monkeypatch):
    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "5")
    for number in range(50):
        s3.put(f"logs/2026/{number % 7}/part-{number}", b"1")
    wanted = [s3.put(f"logs/20260/part-{number}", b"1") for number in range(8)]
    assert [file.uri for file in find_files([s3.uri("logs/*60")])] == wanted
    assert relay.requests.count(("GET", None)) == 3


@pytest.mark.parametrize("pattern", ["d", "d/", "d/*/*.vw", "*", ""])
def test_folder_markers_and_hidden_files_are_not_data(s3, pattern):
    for marker in ["d", "d/", "d_$folder$", "d/e/", "d/e_$folder$", "d/e/_SUCCESS", "d/e/.x.vw"]:
        s3.put(marker, b"")
    uri = s3.put("d/e/x.vw", b"1 | a\n")
    assert [file.uri for file in find_files([s3.uri(pattern)])] == [uri]


def test_an_empty_object_is_a_file(s3):
    assert storage.stat(s3.put("empty", b"")).size == 0
    assert read(s3.uri("empty")) == b""


def test_wrong_names_are_told_apart(s3):
    with pytest.raises(DataError, match="no such file"):
        find_files([s3.uri("absent")])
    with pytest.raises(StorageError, match="bucket does not exist"):
        find_files(["s3://absent-bucket/x"])
    with pytest.raises(StorageError, match="bucket does not exist"):
        write("s3://absent-bucket/x", b"")
    with pytest.raises(StorageError, match="Invalid bucket name"):
        find_files(["s3://not a bucket/x"])


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "no AWS credentials"),
        ({"AWS_PROFILE": "absent"}, r"profile \(absent\) could not be found"),
        ({"AWS_ENDPOINT_URL": "no scheme"}, "Invalid endpoint"),
    ],
)
def test_wrong_settings_are_named(s3, monkeypatch, variables, message):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(StorageError, match=message):
        find_files([s3.uri("x")])


def test_an_endpoint_that_is_down_is_named(s3, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        with pytest.raises(StorageError, match="Could not connect to the endpoint URL"):
            find_files([s3.uri("x")])


def test_a_profile_gives_keys_and_endpoint_here_and_to_workers(s3, moto_endpoint, monkeypatch, tmp_path):
    config = tmp_path / "config"
    config.write_text(
        f"[profile work]\naws_access_key_id=id\naws_secret_access_key=key\nendpoint_url={moto_endpoint}\n"
    )
    for name in ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(config))
    monkeypatch.setenv("AWS_PROFILE", "work")
    assert aws.worker_environment() == {
        "AWS_ACCESS_KEY_ID": "id",
        "AWS_SECRET_ACCESS_KEY": "key",
        "AWS_ENDPOINT_URL_S3": moto_endpoint,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    assert read(s3.put("f", b"x")) == b"x"


ROWS = b"1 | a\n-1 | b\n" * 30_000


def test_a_run_outlasts_an_s3_that_fails_every_other_request(s3, relay):
    faults = itertools.cycle([(503, "SlowDown"), None, (500, "InternalError"), "break"])
    relay.fault = lambda request: next(faults)
    assert Commands().train(s3.put("rows.vw", ROWS), s3.uri("model"), l2=1).rows == 60_000
    assert s3.keys() == ["model", "rows.vw"]


@pytest.mark.parametrize("method", ["GET", "PUT"])
def test_the_previous_model_survives_an_s3_that_fails_during_the_run(s3, relay, method):
    def fail_once_the_output_was_probed(request):
        is_listing = "list-type" in request.path
        if request.command == method and not is_listing and ("DELETE", None) in relay.requests:
            return 500, "InternalError"

    relay.fault = fail_once_the_output_was_probed
    with pytest.raises(
        StorageError, match=rf"cannot {'read' if method == 'GET' else 'write'} s3://.*InternalError"
    ):
        Commands().train(s3.put("rows.vw", ROWS), s3.put("model", b"previous"), l2=1)
    assert s3.get("model") == b"previous"
