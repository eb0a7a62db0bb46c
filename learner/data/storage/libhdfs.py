"""An HDFS client on pyarrow.fs and libhdfs, which run Hadoop's Java client in a JVM inside this process."""

import ctypes
import itertools
import os
import shutil
import subprocess
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

from terafit.learner.data.storage import hadoop_install
from terafit.learner.data.storage.webhdfs import Entry

SMALL_JVM = "-Xmx128m -XX:+UseSerialGC -XX:CompressedClassSpaceSize=64m -XX:ReservedCodeCacheSize=32m"
"""Options for a small JVM. YARN may limit address space as well as memory, and a JVM reserves gigabytes by default."""


class _PathInfo(ctypes.Structure):
    """The first fields of `hdfsFileInfo` in hdfs.h."""

    _fields_ = (
        ("kind", ctypes.c_int),
        ("name", ctypes.c_char_p),
        ("modified", ctypes.c_long),
        ("size", ctypes.c_int64),
        ("replication", ctypes.c_short),
        ("block_size", ctypes.c_int64),
    )


def find_library() -> Path | None:
    chosen = [Path(folder)] if (folder := os.environ.get("ARROW_LIBHDFS_DIR")) else []
    folders = [*chosen, *(home / "lib" / "native" for home in hadoop_install.homes())]
    return next((folder / "libhdfs.so" for folder in folders if (folder / "libhdfs.so").exists()), None)


@cache
def _load() -> ctypes.CDLL:
    """Loads libhdfs, and sets the variables that it and pyarrow would otherwise ask of the user."""
    library, launcher, java = find_library(), hadoop_install.launcher(), shutil.which("java")
    java_home = os.environ.get("JAVA_HOME") or (java and Path(java).resolve().parent.parent)
    jvm = java_home and next(Path(java_home).glob("**/server/libjvm.so"), None)
    if not (library and launcher and jvm):
        raise OSError("libhdfs, Hadoop or Java is not installed")
    ctypes.CDLL(str(jvm), ctypes.RTLD_GLOBAL)
    loaded = ctypes.CDLL(str(library))
    try:
        classpath = subprocess.check_output([launcher, "classpath", "--glob"], text=True, timeout=120)
    except subprocess.SubprocessError as error:
        raise OSError(error) from error
    os.environ["CLASSPATH"] = classpath.strip()
    os.environ["JAVA_HOME"] = str(java_home)
    os.environ["ARROW_LIBHDFS_DIR"] = str(library.parent)
    # -Xrs leaves Ctrl-C to Python.
    os.environ["LIBHDFS_OPTS"] = f"{SMALL_JVM} -Xrs {os.environ.get('LIBHDFS_OPTS', '')}".strip()
    loaded.hdfsConnect.restype = ctypes.c_void_p
    loaded.hdfsGetPathInfo.restype = ctypes.POINTER(_PathInfo)
    loaded.hdfsGetHosts.restype = ctypes.POINTER(ctypes.POINTER(ctypes.c_char_p))
    return loaded


class LibHdfs:
    """A client with the methods of `WebHdfs`. Creating one raises `OSError` where libhdfs does not load."""

    def __init__(self, authority: str) -> None:
        self._library = _load()
        from pyarrow import fs

        self._address = f"hdfs://{authority}"
        replication = int(hadoop_install.settings().get("dfs.replication", 3))
        self._hdfs = fs.HadoopFileSystem(self._address, port=0, replication=replication)

    def entry(self, path: str) -> Entry | None:
        info = self._hdfs.get_file_info(path)
        return None if info.type.name == "NotFound" else _entry(info)

    def children(self, path: str) -> Iterator[Entry]:
        from pyarrow import fs

        if (folder := self.entry(path)) and not folder.is_file:
            yield from map(_entry, self._hdfs.get_file_info(fs.FileSelector(path, allow_not_found=True)))

    def open(self, path: str) -> BinaryIO:
        stream: BinaryIO = self._hdfs.open_input_file(path)
        return stream

    def upload(self, source: Path, path: str) -> None:
        with source.open("rb") as content, self._hdfs.open_output_stream(path, compression=None) as stream:
            shutil.copyfileobj(content, stream, 1 << 20)

    def replace(self, source: str, target: str) -> None:
        """Renames over the target in two steps, as libhdfs must. If the second fails, the old file is put back."""
        old = self.entry(target)
        if old is None:
            self._hdfs.move(source, target)
            return
        if not old.is_file:
            raise IsADirectoryError("it is a folder")
        aside = f"{source}.old"
        self._hdfs.move(target, aside)
        try:
            self._hdfs.move(source, target)
        except BaseException:
            self._hdfs.move(aside, target)
            raise
        self._hdfs.delete_file(aside)

    def remove(self, path: str) -> None:
        if entry := self.entry(path):
            (self._hdfs.delete_file if entry.is_file else self._hdfs.delete_dir)(path)

    def block_hosts(self, path: str) -> list[tuple[int, tuple[str, ...]]]:
        """Calls libhdfs directly, since pyarrow does not offer block locations."""
        library, name = self._library, path.encode()
        hdfs = ctypes.c_void_p(library.hdfsConnect(self._address.encode(), 0))
        if not hdfs or not (info := library.hdfsGetPathInfo(hdfs, name)):
            raise OSError("libhdfs cannot tell where its blocks are")
        size, block_size = info.contents.size, info.contents.block_size
        library.hdfsFreeFileInfo(info, 1)
        if not (blocks := library.hdfsGetHosts(hdfs, name, ctypes.c_int64(0), ctypes.c_int64(size))):
            return []
        hosts = [tuple(host.decode() for host in _until_null(block)) for block in _until_null(blocks)]
        library.hdfsFreeHosts(blocks)
        return list(zip(itertools.count(0, block_size), hosts, strict=False))


def _until_null(array: Any) -> Iterator[Any]:
    return itertools.takewhile(bool, map(array.__getitem__, itertools.count()))


def _entry(info: Any) -> Entry:
    return Entry(info.path, info.is_file, info.size or 0, info.mtime_ns // 1_000_000)
