"""Packs what a Hadoop task needs into archives, which are named by their content and cached."""

import atexit
import compileall
import contextlib
import hashlib
import io
import itertools
import py_compile
import shutil
import sys
import tarfile
import tempfile
import time
import zipfile
from collections.abc import Callable
from dataclasses import replace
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

MAX_KERNEL_BYTES = 32 << 20
"""The limit on the compiled kernels that are shipped with each job. Nodes compile any that are left out."""
MAX_AGE_SECONDS = 14 * 86_400
"""How long an unused archive stays in the cache."""


def pack_environment(where: Where, note: Callable[[str], None]) -> Where:
    """Returns `where` with the archives for the hadoop runner.

    terafit itself is always shipped, so that workers run the driver's very code. Python and the dependencies
    are shipped unless the user has named a Python on the nodes.
    """

    def write_python(stream: BinaryIO) -> None:
        note("packing this Python for the cluster; later runs skip this")
        runtime.write(stream)

    folder = _archive_folder()
    with explained("pack the environment in", str(folder)):
        where = replace(where, code_archive=str(_pack_code(folder)))
        if python_on_nodes(where):
            return where
        archive = _archive(folder, f"python-{runtime.fingerprint()[:16]}", write_python)
        return replace(where, python_archive=str(archive))


def _pack_code(folder: Path) -> Path:
    """Returns an archive of terafit, ready for PYTHONPATH, with this machine's compiled kernels in `kernels/`."""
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
    atexit.register(shutil.rmtree, temporary := tempfile.mkdtemp(prefix="terafit-"), ignore_errors=True)
    return Path(temporary)


def _archive(folder: Path, name: str, write: Callable[[BinaryIO], None]) -> Path:
    """Returns the cached archive of this name, which `write` fills if it is missing, and evicts old ones."""
    path = folder / f"{name}.tar.gz"
    if not path.exists():
        with LocalStorage().create(str(path)) as file, IGzipFile(fileobj=file, mode="wb") as stream:  # type: ignore[no-untyped-call]
            write(cast(BinaryIO, stream))
    path.touch()
    for other in folder.glob("*.tar.gz"):
        with contextlib.suppress(FileNotFoundError):
            if other.stat().st_mtime < time.time() - MAX_AGE_SECONDS:
                other.unlink()
    return path


def _newest_kernels() -> list[Path]:
    """Returns the newest compiled kernels, up to `MAX_KERNEL_BYTES`. Only age shows which ones are outdated."""
    found = (path for folder in kernel_folders() for path in folder.glob("[!.]*"))
    kernels = [path for path in found if path.is_file() and not path.suffix]
    kernels.sort(key=lambda path: -path.stat().st_mtime)
    totals = itertools.accumulate(kernel.stat().st_size for kernel in kernels)
    return [kernel for kernel, total in zip(kernels, totals, strict=True) if total <= MAX_KERNEL_BYTES]
