"""HDFS, as `hdfs:///path` on the configured cluster, or with a host or a name service."""

import contextlib
import posixpath
import secrets
import threading
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import BinaryIO

from terafit.learner.data.storage import hadoop_install
from terafit.learner.data.storage.base import FileInfo, Storage
from terafit.learner.data.storage.libhdfs import LibHdfs
from terafit.learner.data.storage.temporary import run_folder
from terafit.learner.data.storage.webhdfs import Entry, WebHdfs, namenode_urls


class _Cluster:
    """The two clients of one HDFS. Each stands in for the other where that one is unavailable."""

    def __init__(self, authority: str) -> None:
        settings = hadoop_install.settings()
        self._authority = authority or default_authority(settings)
        self._web = WebHdfs(namenode_urls(self._authority, settings))

    @cached_property
    def content(self) -> LibHdfs | WebHdfs:
        """The client for file content, by preference libhdfs, which reads a local block straight from the disk."""
        try:
            return LibHdfs(self._authority)
        except OSError:
            return self._web

    @cached_property
    def metadata(self) -> LibHdfs | WebHdfs:
        """The client for metadata, by preference WebHDFS, which starts no JVM and can replace a file atomically."""
        try:
            self._web.status("/")
        except OSError:
            if self.content is self._web:
                raise
            return self.content
        return self._web


def default_authority(settings: dict[str, str]) -> str:
    """Returns the `host:port` or name service of Hadoop's default file system."""
    default = settings.get("fs.defaultFS") or settings.get("fs.default.name")
    if not default:
        remedy = "put `hadoop` on the PATH, or write hdfs://HOST/path"
        raise OSError(f"no Hadoop configuration names the cluster: {remedy}")
    if not default.startswith("hdfs://"):
        raise OSError(f"Hadoop's default file system is {default}, not HDFS: write hdfs://HOST/path")
    return default.split("/")[2]


class HdfsStorage(Storage):
    """Files on any number of HDFS clusters. A new file is uploaded under a hidden name and then renamed."""

    def __init__(self) -> None:
        self._clusters: dict[str, _Cluster] = {}
        self._lock = threading.Lock()

    def stat(self, uri: str) -> FileInfo | None:
        cluster, path = self._locate(uri)
        entry = cluster.metadata.entry(path)
        return _file(uri, entry) if entry and entry.is_file else None

    def walk(self, folder: str, enter: Callable[[str], bool] = bool) -> Iterator[FileInfo]:
        cluster, path = self._locate(folder)
        parent = folder if folder == "hdfs://" else folder.removesuffix("/")
        for entry in cluster.metadata.children(path):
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
        # The file is spooled to local disk, so that a failed upload can be repeated.
        with run_folder() as folder:
            spool = folder / "upload"
            with spool.open("wb") as stream:
                yield stream
            try:
                cluster.content.upload(spool, partial)
                cluster.metadata.replace(partial, path)
            except BaseException:
                with contextlib.suppress(OSError):
                    cluster.metadata.remove(partial)
                raise

    def rename(self, source: str, target: str) -> None:
        cluster, path = self._locate(source)
        cluster.metadata.replace(path, self._locate(target)[1])

    def remove(self, uri: str) -> None:
        cluster, path = self._locate(uri)
        cluster.metadata.remove(path)

    def block_hosts(self, file: FileInfo) -> list[tuple[int, tuple[str, ...]]]:
        cluster, path = self._locate(file.uri)
        return cluster.metadata.block_hosts(path)

    def object_store_options(self, uri: str) -> dict[str, str]:
        return hadoop_install.settings()

    def _locate(self, uri: str) -> tuple[_Cluster, str]:
        authority, _, path = uri.removeprefix("hdfs://").partition("/")
        with self._lock:
            if authority not in self._clusters:
                self._clusters[authority] = _Cluster(authority)
        return self._clusters[authority], posixpath.normpath("/" + path.lstrip("/"))


def _file(uri: str, entry: Entry) -> FileInfo:
    # libhdfs reports only whole seconds, and hosts with either client must see the same version.
    return FileInfo(uri, entry.size, str(entry.modified // 1000))
