"""The storage that Google Cloud Storage and Azure share, over obstore, a binding of Rust's object_store.

pyarrow.fs also reaches both, but it gives no ETags, has no setting for Azure's timeouts, and empties a blob as soon as
it is opened for writing. deltalake uses object_store too, so one set of options serves files and tables alike.
"""

import errno
import html
import io
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import chain
from typing import Any, BinaryIO, ClassVar, NamedTuple, TypeVar, cast

from obstore import exceptions

from terafit.learner.data.storage.base import FileInfo, Storage
from terafit.learner.data.storage.ranges import RANGE_SECONDS, RangeReader, in_background
from terafit.learner.errors import TerafitError

MAX_RETRIES = 8
"""The retries of each request. They span about 10 s of back-off, and none starts after twice `READ_SECONDS`."""
CONNECT_SECONDS = 10
READ_SECONDS = 30
TOKEN_SECONDS = 60
PART_BYTES = 1 << 23
PAGE_OBJECTS = 1000
_MAX_PARTS = 9000
_MAX_FOLDERS_LISTED_APART = 100
_TOKEN_MARGIN = timedelta(minutes=3)
_ERRNOS = {
    FileNotFoundError: errno.ENOENT,
    exceptions.NotFoundError: errno.ENOENT,
    exceptions.PermissionDeniedError: errno.EACCES,
    exceptions.UnauthenticatedError: errno.EACCES,
    exceptions.PreconditionError: errno.ESTALE,
}

T = TypeVar("T")


class Token(NamedTuple):
    """An OAuth access token."""

    text: str
    expires: datetime
    of_machine: bool
    """Whether it is that of the machine's own identity, which every node of a cluster can get for itself."""


class CloudStorage(Storage):
    """The objects of a cloud, among which a key's prefix up to a slash counts as a folder.

    A subclass says how its cloud is reached. A root is a URI up to the end of the bucket's or container's name.
    """

    STORE: ClassVar[Any]
    VARIABLES: ClassVar[tuple[str, ...]]
    """The environment variables that remote workers inherit."""
    TOKEN_VARIABLE: ClassVar[str]
    """The variable that holds a ready access token."""

    def __init__(self) -> None:
        self._forget()
        os.register_at_fork(after_in_child=self._forget)  # A child must not reuse its parent's connections.

    def _forget(self) -> None:
        self._store = cache(self._new_store)
        self._last_token: Token | None = None
        self._lock = threading.Lock()

    def _endpoint(self, root: str) -> dict[str, str]:
        """Returns object_store's options that say where the bucket is."""
        raise NotImplementedError

    def _keys(self, root: str) -> dict[str, str]:
        """Returns object_store's options for the credentials in the environment. If there are none, a token is used."""
        raise NotImplementedError

    def _new_token(self) -> Token:
        """Asks the cloud's own library for a token, and raises `OSError` with advice if it has none."""
        raise NotImplementedError

    def _renewable_credentials(self) -> dict[str, str]:
        """Returns any variables with which workers can get their own tokens, and so outlast this machine's."""
        raise NotImplementedError

    def stat(self, uri: str) -> FileInfo | None:
        root, key = _split(uri)
        try:
            file = self._head(uri) if key else None
        except FileNotFoundError:
            return None
        # Some tools mark a folder with an empty object of the same name.
        return file if file and (file.size or not next(self._pages(root, key), None)) else None

    def walk(self, folder: str, enter: Callable[[str], bool] = bool) -> Iterator[FileInfo]:
        root, key = _split(folder)
        entries = list(self._entries(root, key, enter))
        parents = {key, *(entry["path"].rpartition("/")[0] for entry in entries)}
        for entry in entries:
            if entry["size"] or not (entry["path"] in parents or entry["path"].endswith("_$folder$")):
                yield _file(f"{root}/{entry['path']}", entry)

    def open(self, uri: str) -> BinaryIO:
        file = self._head(uri)
        return io.BufferedReader(_ObjectReader(file, self._store(_split(uri)[0])))

    @contextmanager
    def create(self, uri: str) -> Iterator[BinaryIO]:
        """Uploads only when the `with` body ends. The object appears once all of its parts have arrived."""
        root, key = _split_file(uri)
        with tempfile.TemporaryFile() as spool:
            yield cast(BinaryIO, spool)
            part = max(PART_BYTES, spool.seek(0, io.SEEK_END) // _MAX_PARTS)
            spool.seek(0)
            _call(lambda: self._store(root, writes=True).put(key, spool, chunk_size=part, max_concurrency=4))

    def rename(self, source: str, target: str) -> None:
        """Copies and deletes within one bucket. Azure may finish a copy later, so its size is checked first."""
        if source == target:
            return
        (root, old), (_, new), size = _split_file(source), _split_file(target), self._head(source).size
        _call(lambda: self._store(root, writes=True).copy(old, new))
        if self._head(target).size != size:
            with self.open(source) as original, self.create(target) as copy:
                shutil.copyfileobj(original, copy, PART_BYTES)
        _call(lambda: self._store(root).delete(old))

    def remove(self, uri: str) -> None:
        root, key = _split_file(uri)
        if keys := [_split(file.uri)[1] for file in self.walk(uri)]:
            with suppress(FileNotFoundError):
                _call(lambda: self._store(root).delete(keys))
        # In a hierarchical namespace this is a directory, which cannot go while empty ones lie in it.
        with suppress(FileNotFoundError if self.stat(uri) else OSError):
            _call(lambda: self._store(root).delete(key))

    def object_store_options(self, uri: str) -> dict[str, str]:
        root = _split(uri)[0]
        options = self._endpoint(root) | (self._checked_keys(root) or {"bearer_token": self._token().text})
        return options | ({"allow_http": "true"} if _is_http(options) else {})

    def worker_environment(self, uri: str) -> dict[str, str]:
        variables = {name: os.environ[name] for name in self.VARIABLES if os.environ.get(name)}
        if self._keys(_split(uri)[0]) or self._token().of_machine:
            return variables
        return variables | (self._renewable_credentials() or {self.TOKEN_VARIABLE: self._token().text})

    def _checked_keys(self, root: str) -> dict[str, str]:
        """Returns `_keys` without surrounding whitespace, which a secret from a file may have.

        It refuses a token that cannot go in an HTTP header, since object_store would panic.
        """
        keys = {option: value.strip() for option, value in self._keys(root).items()}
        if not keys.get("bearer_token", "").isprintable():
            raise OSError(errno.EINVAL, f"{self.TOKEN_VARIABLE} must hold only a token, on one line")
        return keys

    def _token(self) -> Token:
        with self._lock:
            if not self._last_token or self._last_token.expires < datetime.now(UTC) + _TOKEN_MARGIN:
                try:
                    self._last_token = in_background(self._new_token).result(TOKEN_SECONDS)
                except TimeoutError:
                    raise OSError(errno.EIO, f"signing in took over {TOKEN_SECONDS} s") from None
            return self._last_token

    def _new_store(self, root: str, writes: bool = False) -> Any:
        """Returns a client. One that `writes` waits longer, since a server answers only once it has a whole part."""
        config = self._endpoint(root) | (keys := self._checked_keys(root))
        client = {"allow_http": _is_http(config), "connect_timeout": timedelta(seconds=CONNECT_SECONDS)}
        client["timeout"] = timedelta(seconds=RANGE_SECONDS)
        client["read_timeout"] = timedelta(seconds=RANGE_SECONDS if writes else READ_SECONDS)
        retry = {"max_retries": MAX_RETRIES, "retry_timeout": timedelta(seconds=2 * READ_SECONDS)}
        retry["backoff"] = {"init_backoff": timedelta(seconds=0.5)}

        def credential() -> dict[str, Any]:
            token = self._token()
            return {"token": token.text, "expires_at": token.expires}

        if not keys:
            self._token()  # Here its error keeps its advice, which obstore would wrap.
        provider = None if keys else credential
        with _as_os_errors():
            return self.STORE(
                config=config, client_options=client, retry_config=retry, credential_provider=provider
            )

    def _head(self, uri: str) -> FileInfo:
        root, key = _split_file(uri)
        return _file(uri, _call(lambda: self._store(root).head(key)))

    def _pages(self, root: str, key: str) -> Iterator[list[dict[str, Any]]]:
        """Yields the pages of one flat listing of all that is below the key."""
        pages = _call(lambda: self._store(root).list(key, chunk_size=PAGE_OBJECTS))
        while page := _call(lambda: next(pages, None)):
            yield page

    def _entries(self, root: str, key: str, enter: Callable[[str], bool]) -> Iterator[dict[str, Any]]:
        """Yields the objects below the key, normally from one recursive listing.

        If the first page ends in a folder that `enter` refuses, and `enter` accepts only a few subfolders, it lists
        those one by one instead.
        """
        pages = self._pages(root, key)
        first = next(pages, [])
        last = first[-1]["path"] if len(first) >= PAGE_OBJECTS else ""
        if not all(enter(f"{root}/{last[:at]}") for at in range(len(key) + 1, len(last)) if last[at] == "/"):
            level = _call(lambda: self._store(root).list_with_delimiter(key))
            folders = [folder for folder in level["common_prefixes"] if enter(f"{root}/{folder}")]
            if len(folders) <= _MAX_FOLDERS_LISTED_APART:
                yield from chain(level["objects"], *(self._entries(root, each, enter) for each in folders))
                return
        yield from chain(first, chain.from_iterable(pages))


class _ObjectReader(RangeReader):
    def __init__(self, file: FileInfo, store: Any) -> None:
        super().__init__(file)
        self._store = store

    def _fetch(self, start: int, end: int) -> memoryview:
        options = {"range": (start, end), "if_match": f'"{self._file.version}"'}
        with _as_os_errors():
            return memoryview(self._store.get(_split(self._file.uri)[1], options=options).bytes())


def _split(uri: str) -> tuple[str, str]:
    """Returns the root and the key. A URL parser would not do, since ?, # and % have no meaning in a key."""
    scheme, _, rest = uri.partition("://")
    bucket, _, key = rest.partition("/")
    return f"{scheme}://{bucket}", key.strip("/")


def _split_file(uri: str) -> tuple[str, str]:
    if not _split(uri)[1]:
        raise OSError(errno.EISDIR, "that is a whole bucket or container; add a name after it")
    return _split(uri)


def _file(uri: str, entry: dict[str, Any]) -> FileInfo:
    return FileInfo(uri, entry["size"], entry["e_tag"].strip('"'))


def _is_http(options: dict[str, str]) -> bool:
    return any(value.startswith("http://") for value in options.values())


def _call(request: Callable[[], T]) -> T:
    """Makes a request on another thread, since obstore does not notice Ctrl-C while it waits."""
    with _as_os_errors():
        return in_background(request).result()


@contextmanager
def _as_os_errors() -> Iterator[None]:
    """Raises obstore's failures as `FileNotFoundError`, `PermissionError` and so on, with a cause of one line."""
    try:
        yield
    except TerafitError:
        raise
    except (exceptions.BaseError, FileNotFoundError, ValueError) as error:
        text = str(error)
        kind = _ERRNOS.get(type(error), errno.EACCES if re.search(r"code: 40[13]", text) else errno.EIO)
        advice = "; check the credentials and their rights" if kind == errno.EACCES else ""
        raise OSError(kind, _cause(text) + advice) from None


def _cause(report: str) -> str:
    """Returns the server's answer or the network's failure from obstore's report, which fills many lines."""
    text, _, details = report.partition("\n\nDebug source:")
    if answer := re.search(r"<Code>(.*?)</Code>\s*<Message>([^<\n]*)", text):
        return f"{html.unescape(answer[2])} ({answer[1]})"
    if status := re.search(r"status code: (\d+[\w ]*)", text):
        return f"the server answered {status[1]}"
    if causes := re.findall(r'(?:message|error): "(.*?)"|(TimedOut)', details):
        server = re.search(r"https?://[^/\s]+", text)
        return f"no answer from {server[0] if server else 'the server'} ({causes[-1][0] or 'timed out'})"
    # A URL's query may hold a signature, and a quotation a malformed key.
    return re.sub(r'\?\S+| string ".*"', "", " ".join(text.split()))
