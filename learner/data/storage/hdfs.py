"""Files on HDFS: `hdfs:///path` on the configured cluster, or with a host or name service."""

import contextlib
import posixpath
import secrets
import threading
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import BinaryIO

from terafit.learner.data.storage import hadoop_install
from terafit.learner.data.storage.base import FileInfo
from terafit.learner.data.storage.libhdfs import LibHdfs
from terafit.learner.data.storage.temporary import run_folder
from terafit.learner.data.storage.webhdfs import Entry, WebHdfs, namenode_urls


class _Cluster:
    """The two ways into one HDFS. Each stands in for the other where that one is not to be had."""

    def __init__(self, authority: str) -> None:
        settings = hadoop_install.settings()
        self._authority = authority or default_authority(settings)
        self._web = WebHdfs(namenode_urls(self._authority, settings))

    @cached_property
    def content(self) -> LibHdfs | WebHdfs:
        """libhdfs reads a local block straight from the disk."""
        try:
            return LibHdfs(self._authority)
        except OSError:
            return self._web

    @cached_property
    def names(self) -> LibHdfs | WebHdfs:
        """WebHDFS answers without starting a JVM, and only it can replace a file at one stroke."""
        try:
            self._web.status("/")
        except OSError:
            if self.content is self._web:
                raise
            return self.content
        return self._web


def default_authority(settings: dict[str, str]) -> str:
    default = settings.get("fs.defaultFS") or settings.get("fs.default.name")
    if not default:
        raise OSError(
            "no Hadoop configuration names the cluster: put `hadoop` on the PATH, or write hdfs://HOST/path"
        )
    if not default.startswith("hdfs://"):
        raise OSError(f"Hadoop's default file system is {default}, not HDFS: write hdfs://HOST/path")
    return default.split("/")[2]


class HdfsStorage:
    def __init__(self) -> None:
        self._clusters: dict[str, _Cluster] = {}
        self._lock = threading.Lock()

    def stat(self, uri: str) -> FileInfo | None:
        cluster, path = self._locate(uri)
        entry = cluster.names.entry(path)
        return _file(uri, entry) if entry and entry.is_file else None

    def walk(self, folder: str, enter: Callable[[str], bool] = bool) -> Iterator[FileInfo]:
        cluster, path = self._locate(folder)
        parent = folder if folder == "hdfs://" else folder.removesuffix("/")
        for entry in cluster.names.children(path):
            uri = f"{parent}/{posixpath.basename(entry.path)}"
            if entry.is_file:
                yield _file(uri, entry)
            elif enter(uri):
                yield from self.walk(uri, enter)

    def open(self, uri: str) -> BinaryIO:
        cluster, path = self._locate(uri)
        return cluster.content.open(path)

    @contextlib.contextmanager
    def create(self, uri: str) -> Iterator[BinaryIO]:
        cluster, path = self._locate(uri)
        partial = posixpath.join(posixpath.dirname(path), f".terafit-{secrets.token_hex(6)}")
        # Spooled to local disk, so that a failed upload can be repeated.
        with run_folder() as folder:
            spool = folder / "upload"
            with spool.open("wb") as stream:
                yield stream
            try:
                cluster.content.upload(spool, partial)
                cluster.names.replace(partial, path)
            except BaseException:
                with contextlib.suppress(OSError):
                    cluster.names.remove(partial)
                raise

    def rename(self, source: str, target: str) -> None:
        cluster, path = self._locate(source)
        cluster.names.replace(path, self._locate(target)[1])

    def remove(self, uri: str) -> None:
        cluster, path = self._locate(uri)
        cluster.names.remove(path)

    def block_hosts(self, file: FileInfo) -> list[tuple[int, tuple[str, ...]]]:
        cluster, path = self._locate(file.uri)
        return cluster.names.block_hosts(path)

    def _locate(self, uri: str) -> tuple[_Cluster, str]:
        authority, _, path = uri.removeprefix("hdfs://").partition("/")
        with self._lock:
            if authority not in self._clusters:
                self._clusters[authority] = _Cluster(authority)
        return self._clusters[authority], posixpath.normpath("/" + path.lstrip("/"))


def _file(uri: str, entry: Entry) -> FileInfo:
    # In whole seconds, which is all that libhdfs tells: two hosts must see the same version.
    return FileInfo(uri, entry.size, str(entry.modified // 1000))
