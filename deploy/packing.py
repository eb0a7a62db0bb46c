"""Packing what a Hadoop task needs to run, in archives that are named by their content and made once."""

import compileall
import contextlib
import dataclasses
import hashlib
import io
import py_compile
import shutil
import sys
import tarfile
import tempfile
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, cast

from isal.igzip import IGzipFile

from terafit.deploy import runtime
from terafit.deploy.emr.wheel import build_wheel
from terafit.jobs.runners.hadoop.command import python_on_nodes
from terafit.jobs.where import Where
from terafit.learner.data.storage import explained
from terafit.learner.data.storage.local import LocalStorage
from terafit.learner.runtime.compiled import kernel_folder, kernel_folders

KERNEL_BYTES = 32 << 20
KEPT_SECONDS = 14 * 86_400


def with_environment(where: Where, note: Callable[[str], None]) -> Where:
    """Adds the archives for the hadoop runner.

    terafit itself always travels, so that workers run the driver's very code. Python and the dependencies
    do unless the user has named a Python on the nodes.
    """
    folder = _archive_folder()
    with explained("pack the environment in", str(folder)):
        where = dataclasses.replace(where, code_archive=str(pack_code(folder)))
        if python_on_nodes(where):
            return where
        return dataclasses.replace(where, python_archive=str(pack_python(folder, note)))


def pack_python(folder: Path, note: Callable[[str], None]) -> Path:
    def write(stream: BinaryIO) -> None:
        note("packing this Python for the cluster; later runs skip this")
        runtime.write(stream)

    return _archive(folder, f"python-{runtime.fingerprint()[:16]}", write)


def pack_code(folder: Path) -> Path:
    """terafit, ready for PYTHONPATH, and in `kernels/` what this machine has compiled of it."""
    _, wheel = build_wheel()
    kernels = _newest_kernels()
    key = hashlib.sha256(wheel + repr((sys.version_info[:2], sorted(k.name for k in kernels))).encode())

    def write(stream: BinaryIO) -> None:
        with tempfile.TemporaryDirectory() as staged, zipfile.ZipFile(io.BytesIO(wheel)) as files:
            files.extractall(staged)
            # Tasks cannot write their own .pyc files: YARN unpacks archives read-only.
            unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
            compileall.compile_dir(staged, quiet=2, invalidation_mode=unchecked)
            Path(staged, "kernels").mkdir()
            for kernel in kernels:
                shutil.copy(kernel, Path(staged, "kernels"))
            with tarfile.open(fileobj=stream, mode="w|") as archive:
                for path in Path(staged).iterdir():
                    archive.add(path, path.name, filter=runtime.for_any_user)

    return _archive(folder, f"code-{key.hexdigest()[:16]}", write)


def _archive_folder() -> Path:
    folder = kernel_folder().parent / "archives"
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        return folder
    # Service accounts often have no home to write in. This one is removed when the process ends.
    _borrowed.append(tempfile.TemporaryDirectory(prefix="terafit-"))
    return Path(_borrowed[-1].name)


_borrowed: list[tempfile.TemporaryDirectory[str]] = []


def _archive(folder: Path, name: str, write: Callable[[BinaryIO], None]) -> Path:
    path = folder / f"{name}.tar.gz"
    if not path.exists():
        with (
            LocalStorage().create(str(path)) as file,
            IGzipFile(fileobj=file, mode="wb") as stream,  # type: ignore[no-untyped-call]
        ):
            write(cast(BinaryIO, stream))
    path.touch()
    for other in folder.glob("*.tar.gz"):
        with contextlib.suppress(FileNotFoundError):
            if other.stat().st_mtime < time.time() - KEPT_SECONDS:
                other.unlink()
    return path


def _newest_kernels() -> list[Path]:
    """The folder also holds the kernels of earlier versions, which only their age tells apart."""
    found = (path for folder in kernel_folders() for path in folder.glob("[!.]*"))
    kernels = [path for path in found if path.is_file() and not path.suffix]
    chosen, size = [], 0
    for kernel in sorted(kernels, key=lambda path: -path.stat().st_mtime):
        size += kernel.stat().st_size
        if size <= KERNEL_BYTES:
            chosen.append(kernel)
    return chosen
