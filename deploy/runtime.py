"""Packs the running Python and terafit's dependencies into an archive that works wherever it is unpacked.

The interpreter and its shared libraries come too, so the nodes supply only glibc. No packing tool does that: venv-pack
stores a link to the interpreter, conda-pack refuses a venv, and pex needs a Python on the nodes or downloads one.
"""

import hashlib
import importlib.util
import io
import platform
import re
import subprocess
import sys
import sysconfig
import tarfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import BinaryIO

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from terafit.learner.errors import OptionError

_STANDARD = f"{sys.platlibdir}/python{sysconfig.get_python_version()}"
_LAUNCHER = b"""#!/bin/sh
here=$(cd "$(dirname "$0")" && pwd -P)
export PYTHONHOME="$here" PYTHONPATH="${PYTHONPATH:+$PYTHONPATH:}$here/packages"
export LD_LIBRARY_PATH="$here/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
exec "$here/bin/python" -s "$@"
"""
# A node unpacks the archive file by file, so what no worker loads stays out.
_UNUSED = re.compile(
    r"""/(site-packages|dist-packages|tests?|idlelib|tkinter|turtledemo|ensurepip|lib2to3)$
    | \.(a|h|hpp|pxd|pyx|pyi|opt-\d\.pyc)$
    | /(_tkinter|sitecustomize)\.
    | /pyarrow/\w*_flight\.
    | /botocore/data/(?!(s3|signin|sso|sso-oidc|sts)$)[^/.]+$  # S3 and the credential services""",
    re.VERBOSE,
)
_CLOUDS = ("obstore", ""), ("google-auth", ""), ("requests", ""), ("azure-identity", "")
_GLIBC = re.compile(r"(ld-linux.*|ld64|lib(c|m|mvec|dl|rt|util|pthread|resolv|anl))\.so")


def dependencies() -> list[metadata.Distribution]:
    """Returns the distributions that terafit needs to run, and those of the extra `clouds` that are installed."""
    found: dict[str, metadata.Distribution] = {}
    seen: set[tuple[str, str]] = set()
    waiting = {("terafit", "")}
    waiting |= {(name, extra) for name, extra in _CLOUDS if any(metadata.distributions(name=name))}
    while waiting := waiting - seen:
        name, extra = waiting.pop()
        seen.add((name, extra))
        try:
            found[name] = metadata.distribution(name)
        except metadata.PackageNotFoundError:
            raise OptionError(f"cannot pack this Python: {name} is not installed; see --python") from None
        for needed in map(Requirement, found[name].requires or ()):
            if not needed.marker or needed.marker.evaluate({"extra": extra}):
                waiting |= {(canonicalize_name(needed.name), each) for each in ("", *needed.extras)}
    return [found[name] for name in sorted(found) if name != "terafit"]


def fingerprint() -> str:
    """Returns a hash of all that `write` packs. It reads little, since a RECORD file holds a hash of each file."""
    digest = hashlib.sha256(Path(__file__).read_bytes())
    digest.update(f"{sys.version} {platform.machine()} {platform.libc_ver()}".encode())
    for distribution in dependencies():
        digest.update(f"{distribution.name} {distribution.version}".encode())
        if _is_recorded(distribution):
            # Scripts and compiled files hold the environment's own path.
            lines = (distribution.read_text("RECORD") or "").splitlines()
            digest.update("".join(x for x in lines if not x.startswith("..") and ".pyc," not in x).encode())
        else:
            for name, path in _distribution_files(distribution):
                digest.update(b"" if name.endswith(".pyc") else path.read_bytes())
    return digest.hexdigest()


def write(stream: BinaryIO) -> None:
    """Writes a tar archive of Python and the dependencies, with a launcher called `python` at its top level."""
    if sys.platform != "linux":
        raise OptionError("only a Linux Python can be packed for the nodes: name one there with --python")
    files = {"bin/python": Path(sys.executable).resolve()}
    for kind in ("stdlib", "platstdlib"):
        base = {"base": sys.base_prefix, "platbase": sys.base_exec_prefix}
        files.update(_below(Path(sysconfig.get_path(kind, vars=base)), _STANDARD))
    for distribution in dependencies():
        files.update(_distribution_files(distribution))
    files.update(_shared_libraries(files))
    with tarfile.open(fileobj=stream, mode="w|", dereference=True, bufsize=1 << 20) as archive:
        for name, path in sorted(files.items()):
            archive.add(path, name, filter=for_any_user)
        launcher = tarfile.TarInfo("python")
        launcher.size, launcher.mode = len(_LAUNCHER), 0o755
        archive.addfile(launcher, io.BytesIO(_LAUNCHER))


def for_any_user(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """Resets the owner and mode, so that the nodes can read and remove files of a private or read-only install."""
    member.mode = 0o755 if member.mode & 0o100 else 0o644
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


def _is_recorded(distribution: metadata.Distribution) -> bool:
    """Returns whether RECORD lists the files, which it does not in editable installs and some Linux distributions."""
    editable = re.search(r'"editable":\s*true', distribution.read_text("direct_url.json") or "")
    return bool(distribution.read_text("RECORD")) and not editable


def _distribution_files(distribution: metadata.Distribution) -> Iterator[tuple[str, Path]]:
    """Yields the name in the archive and the path of each file of the distribution."""
    if _is_recorded(distribution):
        tops = {file.parts[0] for file in distribution.files or ()} - {"..", "__pycache__"}
        roots = [Path(str(distribution.locate_file(top))) for top in tops]
    else:
        names = (distribution.read_text("top_level.txt") or distribution.name.replace("-", "_")).split()
        specs = filter(None, map(importlib.util.find_spec, names))
        roots = [Path(next(iter(spec.submodule_search_locations or [str(spec.origin)]))) for spec in specs]
    for root in sorted(roots):
        yield from _below(root, f"packages/{root.name}")


def _below(path: Path, name: str) -> Iterator[tuple[str, Path]]:
    if _UNUSED.search(name):
        return
    if path.is_dir():
        for child in sorted(path.iterdir()):
            yield from _below(child, f"{name}/{child.name}")
    elif path.is_file():
        yield name, path


def _shared_libraries(files: dict[str, Path]) -> Iterator[tuple[str, Path]]:
    """Yields the libraries that these files load from elsewhere, such as libpython, or all of Arrow under conda."""
    binaries = [path for name, path in files.items() if name == "bin/python" or name.endswith(".so")]
    packed = {path.resolve() for path in files.values()}
    listing = subprocess.run(["ldd", *binaries], capture_output=True, text=True, timeout=600).stdout
    # A library that is linked by its path has no "=>" in the output of ldd.
    for name, found in re.findall(r"^\t(?:(\S+) => )?(/.*) \(0x", listing, re.MULTILINE):
        library = Path(name or found).name
        if not _GLIBC.match(library) and Path(found).resolve() not in packed:
            yield f"lib/{library}", Path(found)
