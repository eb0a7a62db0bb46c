"""S3, or any store that speaks its protocol. Objects are named `s3://bucket/key`.

Uploads and copies are boto3's transfer manager's, which cannot seek, so the reader is ours. Against moto behind a
proxy of 10 MB/s a connection, it scanned 25 MB/s, and pyarrow.fs, s3fs and smart_open 9 to 10. When connections kept
breaking, pyarrow.fs and s3fs gave up; when an object was replaced, pyarrow.fs and smart_open mixed its versions.
"""

import errno
import io
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager
from typing import Any, BinaryIO, NamedTuple, cast

import urllib3
from boto3.s3.transfer import TransferConfig
from botocore.exceptions import BotoCoreError

from terafit.learner.data.storage import aws
from terafit.learner.data.storage.base import FileInfo, RemoteReader, Storage

MIN_RANGE = 1 << 18
MAX_RANGE = 1 << 22
READ_AHEAD = 4 * MAX_RANGE
"""The bytes in flight during a scan: several ranges, since one connection is several times slower than the parser."""
RANGE_SECONDS = 300
"""The deadline for one range, retries included. Only a server that trickles reaches it."""
PART_BYTES = 1 << 23
_MAX_CHARACTER = "\U0010ffff"
_TRANSFER = TransferConfig(multipart_threshold=PART_BYTES, multipart_chunksize=PART_BYTES, max_concurrency=4)


class S3Storage(Storage):
    """S3 objects, among which a key's prefix up to a slash counts as a folder."""

    def stat(self, uri: str) -> FileInfo | None:
        if _is_folder_name(_address(uri)["Key"]):
            return None
        try:
            file = _head(uri)
        except FileNotFoundError:
            return None
        # Some tools mark a folder with an empty object of the same name.
        return file if file.size or not next(_pages_below(uri), None) else None

    def walk(self, folder: str, enter: Callable[[str], bool] = bool) -> Iterator[FileInfo]:
        bucket = _address(folder)["Bucket"]
        entries = [entry for page in _pages_below(folder, enter) for entry in page]
        parents = {entry["Key"].rpartition("/")[0] for entry in entries}
        for entry in entries:
            if not _is_folder_name(entry["Key"]) and (entry["Size"] or entry["Key"] not in parents):
                yield FileInfo(f"s3://{bucket}/{entry['Key']}", entry["Size"], entry["ETag"].strip('"'))

    def open(self, uri: str) -> BinaryIO:
        return io.BufferedReader(_RangeReader(_head(uri)))

    @contextmanager
    def create(self, uri: str) -> Iterator[BinaryIO]:
        """Uploads only when the block ends, so that a killed writer leaves no partial upload to pay for."""
        address = _file_address(uri)
        with tempfile.SpooledTemporaryFile(PART_BYTES) as spool:
            yield cast(BinaryIO, spool)
            spool.seek(0)
            with aws.as_os_errors():
                aws.client("s3").upload_fileobj(spool, **address, Config=_TRANSFER)

    def rename(self, source: str, target: str) -> None:
        """Copies and deletes, since S3 has no rename. The copy replaces the target only once it is whole."""
        if source == target:
            return
        with aws.as_os_errors():
            aws.client("s3").copy(_file_address(source), **_file_address(target))
            aws.client("s3").delete_object(**_address(source))

    def remove(self, uri: str) -> None:
        address = _file_address(uri.rstrip("/"))
        with aws.as_os_errors():
            aws.client("s3").delete_object(**address)
            for page in _pages_below(uri):
                objects = {"Objects": [{"Key": entry["Key"]} for entry in page], "Quiet": True}
                answer = aws.client("s3").delete_objects(Bucket=address["Bucket"], Delete=objects)
                for failure in answer.get("Errors", ()):
                    raise OSError(errno.EIO, f"{failure['Key']}: {failure['Message']}")


def _address(uri: str) -> dict[str, str]:
    # A URL parser would not do: a key may hold ?, # and %, which have no meaning in it.
    bucket, _, key = uri.removeprefix("s3://").partition("/")
    return {"Bucket": bucket, "Key": key}


def _file_address(uri: str) -> dict[str, str]:
    address = _address(uri)
    if not address["Key"]:
        raise OSError(errno.EISDIR, "that is a whole bucket; add a name after it")
    return address


def _is_folder_name(key: str) -> bool:
    """Returns whether the key marks a folder, as the S3 console's `name/` and EMR's `name_$folder$` do."""
    return not key or key.endswith(("/", "_$folder$"))


def _head(uri: str) -> FileInfo:
    with aws.as_os_errors():
        head = aws.client("s3").head_object(**_file_address(uri))
    return FileInfo(uri, head["ContentLength"], head["ETag"].strip('"'))


def _pages_below(folder: str, enter: Callable[[str], bool] = bool) -> Iterator[list[dict[str, Any]]]:
    """Yields the pages of one flat listing. Where a page ends in a folder that `enter` refuses, its rest is skipped."""
    bucket, prefix = _address(folder.rstrip("/") + "/").values()
    next_page: dict[str, str] = {}
    while True:
        with aws.as_os_errors():
            page = aws.client("s3").list_objects_v2(Bucket=bucket, Prefix=prefix, **next_page)
        if entries := page.get("Contents"):
            yield entries
        if not page["IsTruncated"]:
            return
        next_page = {"ContinuationToken": page["NextContinuationToken"]}
        last = entries[-1]["Key"] if entries else ""
        for above in (last[:at] for at in range(len(prefix), len(last)) if last[at] == "/"):
            if not enter(f"s3://{bucket}/{above}"):
                next_page = {"StartAfter": max(last, f"{above}/{_MAX_CHARACTER}")}
                break


class _Range(NamedTuple):
    start: int
    end: int
    content: Future[bytearray]


class _RangeReader(RemoteReader):
    """Reads one version of an object, in ranges that are fetched ahead of the position.

    The read-ahead grows with the bytes read since the last seek, so a look at a header or a Parquet footer
    costs one small request, and a scan keeps several connections busy.
    """

    def __init__(self, file: FileInfo) -> None:
        super().__init__(file.size, READ_AHEAD)
        self._file, self._scan_start = file, 0
        self._ranges: deque[_Range] = deque()

    def _read_some(self, limit: int) -> memoryview:
        self._request_ranges(limit)
        start, end, content = self._ranges[0]
        try:
            return memoryview(content.result(RANGE_SECONDS))[self._position - start :][:limit]
        except TimeoutError:
            cause = f"S3 took over {RANGE_SECONDS} s for {end - start} bytes"
            raise OSError(errno.ETIMEDOUT, cause) from None

    def close(self) -> None:
        self._ranges.clear()
        super().close()

    def _request_ranges(self, wanted: int) -> None:
        ranges, position = self._ranges, self._position
        if not (ranges and ranges[0].start <= position <= ranges[-1].end):
            ranges.clear()
            self._scan_start = position
        while ranges and ranges[0].end <= position:
            ranges.popleft()
        ahead = min(max(wanted, position - self._scan_start), READ_AHEAD)
        start = ranges[-1].end if ranges else position
        while start < min(position + ahead, self._file.size):
            end = min(start + min(max(ahead, MIN_RANGE), MAX_RANGE), self._file.size)
            ranges.append(_Range(start, end, Future()))
            # Unlike a pool's threads, a daemon does not hold up Ctrl-C while S3 is silent.
            threading.Thread(target=self._fetch_into, args=ranges[-1], daemon=True).start()
            start = end

    def _fetch_into(self, start: int, end: int, content: Future[bytearray]) -> None:
        try:
            with aws.as_os_errors():
                content.set_result(self._fetch(start, end))
        except Exception as error:
            content.set_exception(error)

    def _fetch(self, start: int, end: int) -> bytearray:
        """Returns the range, and resumes a broken answer. botocore retries only until an answer begins."""
        content = bytearray()
        failures = 0
        while len(content) < end - start and not self.closed:
            resumed_at = len(content)
            wanted = {"Range": f"bytes={start + resumed_at}-{end - 1}", "IfMatch": f'"{self._file.version}"'}
            answer = aws.client("s3").get_object(**_address(self._file.uri), **wanted)
            if answer["ContentLength"] != end - start - resumed_at:
                raise OSError(errno.EIO, "the server answered with other bytes than the range asked for")
            try:
                with closing(answer["Body"]) as body:
                    for chunk in body.iter_chunks(MIN_RANGE):
                        content += chunk
            except (BotoCoreError, urllib3.exceptions.HTTPError) as error:
                failures = 0 if len(content) > resumed_at else failures + 1
                if failures >= aws.MAX_ATTEMPTS:
                    raise OSError(errno.EIO, f"the connection to S3 keeps breaking: {error}") from error
                time.sleep(0.05 * 2**failures)
        return content
