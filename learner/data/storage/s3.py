"""Objects in S3, or in any store that speaks its protocol, named `s3://bucket/key`."""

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
from terafit.learner.data.storage.base import FileInfo

SMALLEST_RANGE = 1 << 18
LARGEST_RANGE = 1 << 22
READ_AHEAD = 4 * LARGEST_RANGE
"""One connection to S3 is several times slower than the parser, so several ranges are in flight."""
RANGE_SECONDS = 300
"""The deadline for one range, retries included; only a server that trickles reaches it."""
PART_BYTES = 1 << 23
_LAST_LETTER = "\U0010ffff"
_TRANSFER = TransferConfig(multipart_threshold=PART_BYTES, multipart_chunksize=PART_BYTES, max_concurrency=4)


class S3Storage:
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
        """Nothing is sent until the block ends, so a killed writer leaves no half upload to pay for."""
        address = _file_address(uri)
        with tempfile.SpooledTemporaryFile(PART_BYTES) as spool:
            yield cast(BinaryIO, spool)
            spool.seek(0)
            with aws.as_os_errors():
                aws.client("s3").upload_fileobj(spool, **address, Config=_TRANSFER)

    def rename(self, source: str, target: str) -> None:
        """S3 has no rename, but a copy takes the target's place only once it is whole."""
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
                doomed = {"Objects": [{"Key": entry["Key"]} for entry in page], "Quiet": True}
                answer = aws.client("s3").delete_objects(Bucket=address["Bucket"], Delete=doomed)
                for failure in answer.get("Errors", ()):
                    raise OSError(errno.EIO, f"{failure['Key']}: {failure['Message']}")

    def block_hosts(self, file: FileInfo) -> list[tuple[int, tuple[str, ...]]]:
        return []


def _address(uri: str) -> dict[str, str]:
    # Not a URL parser's work: a key may hold ?, # and %, and they mean nothing.
    bucket, _, key = uri.removeprefix("s3://").partition("/")
    return {"Bucket": bucket, "Key": key}


def _file_address(uri: str) -> dict[str, str]:
    address = _address(uri)
    if not address["Key"]:
        raise OSError(errno.EISDIR, "that is a whole bucket; add a name after it")
    return address


def _is_folder_name(key: str) -> bool:
    """The S3 console marks a folder with `name/`, and EMR with `name_$folder$`."""
    return not key or key.endswith(("/", "_$folder$"))


def _head(uri: str) -> FileInfo:
    with aws.as_os_errors():
        head = aws.client("s3").head_object(**_file_address(uri))
    return FileInfo(uri, head["ContentLength"], head["ETag"].strip('"'))


def _pages_below(folder: str, enter: Callable[[str], bool] = bool) -> Iterator[list[dict[str, Any]]]:
    """One flat listing, however deep the folders. A page that ends in an unwanted one skips its rest."""
    bucket, prefix = _address(folder.rstrip("/") + "/").values()
    onward: dict[str, str] = {}
    while True:
        with aws.as_os_errors():
            page = aws.client("s3").list_objects_v2(Bucket=bucket, Prefix=prefix, **onward)
        if entries := page.get("Contents"):
            yield entries
        if not page["IsTruncated"]:
            return
        onward = {"ContinuationToken": page["NextContinuationToken"]}
        last = entries[-1]["Key"] if entries else ""
        for above in (last[:at] for at in range(len(prefix), len(last)) if last[at] == "/"):
            if not enter(f"s3://{bucket}/{above}"):
                onward = {"StartAfter": max(last, f"{above}/{_LAST_LETTER}")}
                break


class _Range(NamedTuple):
    start: int
    end: int
    content: Future[bytearray]


class _RangeReader(io.RawIOBase):
    """One version of an object, fetched in ranges ahead of the reader.

    The read-ahead grows with the bytes read since the last jump, so a look at a header or a Parquet footer
    costs one small request, and a scan keeps several connections busy.
    """

    def __init__(self, file: FileInfo) -> None:
        self._file = file
        self._position = 0
        self._scan_start = 0
        self._ranges: deque[_Range] = deque()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._file.size)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, "a position before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        if self._position >= self._file.size or not target:
            return 0
        self._request_ranges(len(target))
        start, end, content = self._ranges[0]
        try:
            fetched = memoryview(content.result(RANGE_SECONDS))
        except TimeoutError:
            raise OSError(
                errno.ETIMEDOUT, f"S3 took over {RANGE_SECONDS} s for {end - start} bytes"
            ) from None
        count = min(len(target), end - self._position)
        target[:count] = fetched[self._position - start :][:count]
        self._position += count
        return count

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self.read(READ_AHEAD), b""))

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
            end = min(start + min(max(ahead, SMALLEST_RANGE), LARGEST_RANGE), self._file.size)
            ranges.append(_Range(start, end, Future()))
            # Unlike a pool's threads, a daemon does not hold up Ctrl-C while S3 is silent.
            threading.Thread(target=self._fulfil, args=ranges[-1], daemon=True).start()
            start = end

    def _fulfil(self, start: int, end: int, content: Future[bytearray]) -> None:
        try:
            with aws.as_os_errors():
                content.set_result(self._fetch(start, end))
        except Exception as error:
            content.set_exception(error)

    def _fetch(self, start: int, end: int) -> bytearray:
        """botocore retries a request until its answer begins; one that breaks later is resumed here."""
        content = bytearray()
        fruitless = 0
        while len(content) < end - start and not self.closed:
            resumed_at = len(content)
            answer = aws.client("s3").get_object(
                **_address(self._file.uri),
                Range=f"bytes={start + resumed_at}-{end - 1}",
                IfMatch=f'"{self._file.version}"',
            )
            if answer["ContentLength"] != end - start - resumed_at:
                raise OSError(errno.EIO, "the server answered with other bytes than the range asked for")
            try:
                with closing(answer["Body"]) as body:
                    for chunk in body.iter_chunks(SMALLEST_RANGE):
                        content += chunk
            except (BotoCoreError, urllib3.exceptions.HTTPError) as error:
                fruitless = 0 if len(content) > resumed_at else fruitless + 1
                if fruitless >= aws.ATTEMPTS:
                    raise OSError(errno.EIO, f"the connection to S3 keeps breaking: {error}") from error
                time.sleep(0.05 * 2**fruitless)
        return content
