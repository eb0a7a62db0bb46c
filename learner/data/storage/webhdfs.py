"""An HDFS client on the WebHDFS REST API, which needs no Java. Paths are absolute, without scheme or host.

Neither fsspec's WebHDFS nor the `hdfs` package can rename over a file, report block locations, wait out a NameNode
failover or avoid a dead DataNode, and pyarrow.fs has no WebHDFS.
"""

import contextlib
import errno
import io
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar
from urllib.parse import quote, urlencode, urlsplit

import urllib3

from terafit.learner.data.storage.base import RemoteReader
from terafit.learner.data.storage.hadoop_install import user

T = TypeVar("T")

RETRY_SECONDS = 90.0
"""How long a failing request is retried, which outlasts a failover between NameNodes."""
FIRST_CONTACT_SECONDS = 3.0
"""How long an address is retried that has never answered, and so is more likely wrong than restarting."""

_TIMEOUT = urllib3.Timeout(connect=10, read=60)
_FIRST_WINDOW = 1 << 20
_TRANSIENT = {"StandbyException", "RetriableException", "SafeModeException", "ObserverRetryOnActiveException"}


class Entry(NamedTuple):
    """A file or folder, with its size in bytes and its modification time in milliseconds."""

    path: str
    is_file: bool
    size: int
    modified: int


class _TransientError(OSError):
    """A failure that is worth a retry."""


def namenode_urls(authority: str, settings: Mapping[str, str]) -> list[str]:
    """Returns the web address of each NameNode behind `host:port` or a name service."""
    scheme, port = ("https", 9871) if settings.get("dfs.http.policy") == "HTTPS_ONLY" else ("http", 9870)
    rpc = "dfs.namenode.rpc-address"
    if namenodes := settings.get(f"dfs.ha.namenodes.{authority}"):
        suffixes = [f".{authority}.{name.strip()}" for name in namenodes.split(",")]
    elif f"{rpc}.{authority}" in settings:
        suffixes = [f".{authority}"]
    else:
        matching = (name for name, value in settings.items() if name.startswith(rpc) and value == authority)
        suffixes = [next(matching, rpc).removeprefix(rpc)]
    urls = []
    for suffix in suffixes:
        # The web address often says only 0.0.0.0, so the host is that of the RPC address.
        host = (settings.get(rpc + suffix, authority) if suffix else authority).rsplit(":", 1)[0]
        web_host, _, web_port = settings.get(f"dfs.namenode.{scheme}-address{suffix}", "").rpartition(":")
        if suffix and web_host not in ("", "0.0.0.0"):
            host = web_host
        urls.append(f"{scheme}://{host}:{web_port or port}")
    return urls


class WebHdfs:
    """A client that retries transient failures, and fails over between these NameNodes."""

    def __init__(self, namenodes: list[str]) -> None:
        self._namenodes = namenodes
        self._has_answered = False
        self._http = urllib3.PoolManager(num_pools=32, maxsize=8, timeout=_TIMEOUT, retries=False)

    def entry(self, path: str) -> Entry | None:
        with contextlib.suppress(FileNotFoundError):
            return _entry(path, self.status(path))
        return None

    def status(self, path: str) -> dict[str, Any]:
        status: dict[str, Any] = self._json("GET", path, "GETFILESTATUS")["FileStatus"]
        return status

    def children(self, path: str) -> Iterator[Entry]:
        with contextlib.suppress(FileNotFoundError):
            for status in self._json("GET", path, "LISTSTATUS")["FileStatuses"]["FileStatus"]:
                if name := status["pathSuffix"]:
                    yield _entry(f"{path.rstrip('/')}/{name}", status)

    def open(self, path: str) -> BinaryIO:
        return io.BufferedReader(_Reader(self, path))

    def upload(self, source: Path, path: str) -> None:
        def attempt() -> None:
            with source.open("rb") as body:
                headers = {"Content-Length": str(source.stat().st_size)}
                self.at_datanode("PUT", path, "CREATE", {"overwrite": "true"}, body=body, headers=headers)

        self.retry(attempt)

    def replace(self, source: str, target: str) -> None:
        moved = self.status(source)
        try:
            self._call("PUT", source, "RENAME", destination=target, renameoptions="OVERWRITE")
        except FileNotFoundError:
            # An earlier try may have worked, with only its answer lost.
            if self.entry(target) is None or self.status(target) != moved:
                raise

    def remove(self, path: str) -> None:
        self._call("DELETE", path, "DELETE", recursive="true")

    def block_hosts(self, path: str) -> list[tuple[int, tuple[str, ...]]]:
        # The documented GETFILEBLOCKLOCATIONS is missing from most releases before 3.4.
        blocks = self._json("GET", path, "GET_BLOCK_LOCATIONS")["LocatedBlocks"]["locatedBlocks"]
        return [(b["startOffset"], tuple(node["hostName"] for node in b["locations"])) for b in blocks]

    def retry(self, attempt: Callable[[], T]) -> T:
        """Retries `attempt`, moving to the next NameNode after each failure, and backs off whenever all have failed."""
        started, tries = time.monotonic(), 0
        while True:
            namenode, tries = self._namenodes[0], tries + 1
            try:
                return attempt()
            except (_TransientError, urllib3.exceptions.HTTPError) as error:
                self._namenodes = sorted(self._namenodes, key=lambda other: other == namenode)
                if tries % len(self._namenodes):
                    continue
                waited = time.monotonic() - started
                if waited > (RETRY_SECONDS if self._has_answered else FIRST_CONTACT_SECONDS):
                    where, cause = " or ".join(self._namenodes), error.__cause__ or error
                    raise OSError(f"WebHDFS at {where} kept failing for {waited:.0f} s: {cause}") from error
                time.sleep(min(0.1 + waited / 2, 5))

    def at_datanode(
        self, method: str, path: str, operation: str, query: dict[str, Any], **request: Any
    ) -> urllib3.BaseHTTPResponse:
        """Makes one attempt at an operation that the NameNode redirects to a DataNode."""
        location = self._at_namenode(method, path, operation, query).headers["Location"]
        try:
            return _check(self._http.request(method, location, **request))
        except urllib3.exceptions.HTTPError:
            # The NameNode goes on offering a dead DataNode for half a minute or more.
            excluding = {**query, "excludedatanodes": socket.gethostbyname(urlsplit(location).hostname or "")}
            if "body" in request:
                request["body"].seek(0)
            try:
                location = self._at_namenode(method, path, operation, excluding).headers["Location"]
            except OSError as error:
                raise _TransientError(f"the DataNode {urlsplit(location).netloc} does not answer") from error
            return _check(self._http.request(method, location, **request))

    def _at_namenode(
        self, method: str, path: str, operation: str, query: dict[str, Any]
    ) -> urllib3.BaseHTTPResponse:
        parameters = urlencode({"op": operation, "user.name": user(), **query}, quote_via=quote)
        response = self._http.request(method, f"{self._namenodes[0]}/webhdfs/v1{quote(path)}?{parameters}")
        self._has_answered = True
        return _check(response)

    def _call(self, method: str, path: str, operation: str, **query: Any) -> urllib3.BaseHTTPResponse:
        return self.retry(lambda: self._at_namenode(method, path, operation, query))

    def _json(self, method: str, path: str, operation: str) -> Any:
        try:
            return self._call(method, path, operation).json()
        except ValueError as error:
            raise OSError(f"{self._namenodes[0]} is not a NameNode's web address") from error


def _entry(path: str, status: Mapping[str, Any]) -> Entry:
    return Entry(path, status["type"] == "FILE", status["length"], status["modificationTime"])


def _check(response: urllib3.BaseHTTPResponse) -> urllib3.BaseHTTPResponse:
    """Returns a successful response, and raises the error that any other describes."""
    if response.status < 400:
        return response
    if response.status == 401:
        raise PermissionError("WebHDFS asks for Kerberos, which terafit speaks only through libhdfs")
    try:
        remote = response.json()["RemoteException"]
        kind, message = remote["exception"], (remote["message"] or remote["exception"]).splitlines()[0]
    except (ValueError, KeyError):
        kind, message = "", f"WebHDFS answered {response.status} {response.reason}"
    if kind == "FileNotFoundException":
        raise FileNotFoundError(errno.ENOENT, message)
    # A standby that cannot check the caller reports so inside a SecurityException.
    if response.status >= 500 or kind in _TRANSIENT or "StandbyException" in message:
        raise _TransientError(message)
    raise (PermissionError if kind == "AccessControlException" else OSError)(message)


class _Reader(RemoteReader):
    """Reads in requests that double in length while the reading is sequential, and end with their block.

    So a seek wastes little, and each block is asked of a DataNode that holds it.
    """

    def __init__(self, hdfs: WebHdfs, path: str) -> None:
        self._hdfs, self._path = hdfs, path
        self._response: urllib3.BaseHTTPResponse | None = None
        self._status = hdfs.status(path)
        super().__init__(self._status["length"], _FIRST_WINDOW)
        self._response_position, self._window_end, self._window = 0, 0, _FIRST_WINDOW
        if self._status["type"] != "FILE":
            raise IsADirectoryError(errno.EISDIR, "it is a folder")

    def _read_some(self, limit: int) -> bytes:
        if self._position != self._response_position:  # There was a seek.
            self._close_response()
            self._response_position, self._window = self._position, _FIRST_WINDOW
        data = self._hdfs.retry(lambda: self._read(limit))
        self._response_position += len(data)
        if self._response_position == self._window_end:
            self._close_response()
        return data

    def close(self) -> None:
        self._close_response()
        super().close()

    def _read(self, size: int) -> bytes:
        try:
            self._response = self._response or self._request(size)
            if data := self._response.read(min(size, self._window_end - self._position)):
                return data
            raise _TransientError("a DataNode sent less than was asked for")
        except BaseException:
            self._close_response()
            raise

    def _request(self, size: int) -> urllib3.BaseHTTPResponse:
        block = self._status["blockSize"]
        block_end = min((self._position // block + 1) * block, self._size)
        self._window_end = min(self._position + max(size, self._window), block_end)
        self._window = min(2 * self._window, block)
        query = {"offset": self._position, "length": self._window_end - self._position}
        # Each request finds the file by name anew, and it must still be the one that was opened.
        try:
            return self._hdfs.at_datanode("GET", self._path, "OPEN", query, preload_content=False)
        finally:
            now = self._hdfs.status(self._path)
            if any(now.get(key) != self._status.get(key) for key in ("fileId", "modificationTime")):
                raise OSError("it changed while it was being read")

    def _close_response(self) -> None:
        if self._response:
            self._response.close()
            self._response.release_conn()
        self._response = None
