"""S3, or any store that speaks its protocol. Objects are named `s3://bucket/key`.

Uploads and copies are boto3's transfer manager's, which cannot seek, so the reader is ours. Against moto behind a
proxy of 10 MB/s a connection, it scanned 25 MB/s, and pyarrow.fs, s3fs and smart_open 9 to 10. When connections kept
breaking, pyarrow.fs and s3fs gave up; when an object was replaced, pyarrow.fs and smart_open mixed its versions.
"""

import errno
import io
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any, BinaryIO, cast

import urllib3
from boto3.s3.transfer import TransferConfig
from botocore.exceptions import BotoCoreError

from terafit.learner.data.storage import aws
from terafit.learner.data.storage.base import FileInfo, Storage
from terafit.learner.data.storage.ranges import MIN_RANGE, RangeReader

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
        return io.BufferedReader(_ObjectReader(_head(uri)))

    @contextmanager
    def create(self, uri: str) -> Iterator[BinaryIO]:
        """Uploads only when the `with` body ends, so that a killed writer leaves no partial upload to pay for."""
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

    def object_store_options(self, uri: str) -> dict[str, str]:
        return aws.object_store_options(_address(uri)["Bucket"])

    def worker_environment(self, uri: str) -> dict[str, str]:
        return aws.worker_environment()


def _address(uri: str) -> dict[str, str]:
    # A URL parser would not do: a key may hold ?, # and %, which have no meaning in it.
    bucket, _, key = uri.partition("://")[2].partition("/")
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
    """Yields the pages of a recursive listing. If a page ends in a folder that `enter` refuses, it skips past it."""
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


class _ObjectReader(RangeReader):
    def _fetch(self, start: int, end: int) -> memoryview:
        with aws.as_os_errors():
            return memoryview(self._fetch_resuming(start, end))

    def _fetch_resuming(self, start: int, end: int) -> bytearray:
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
