"""Builds a wheel of the running terafit, however it was installed. Build tools would need a source tree."""

import base64
import hashlib
import io
import zipfile
from collections.abc import Mapping
from importlib import metadata, resources
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

NODE_PYTHON = "3.11"
_PACKAGES = ("", ".allreduce", ".deploy", ".emr_bootstrap", ".jobs", ".learner")
_WHEEL = "Wheel-Version: 1.0\nGenerator: terafit\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def build_wheel() -> tuple[str, bytes]:
    """Returns the wheel's file name and content. The same code always gives the same bytes."""
    distribution = metadata.distribution("terafit")
    stem = f"terafit-{distribution.version}"
    about = {
        "WHEEL": _WHEEL,
        # Run from a checkout, Python finds the egg-info there first.
        "METADATA": distribution.read_text("METADATA") or distribution.read_text("PKG-INFO"),
        "entry_points.txt": distribution.read_text("entry_points.txt"),
    }
    files = {f"{stem}.dist-info/{name}": (text or "").encode() for name, text in about.items()}
    # In an editable install each of these lies in a folder of its own.
    for package in (f"terafit{name}" for name in _PACKAGES):
        root = Path(str(resources.files(package)))
        for path in root.rglob("*"):
            if path.is_file() and path.parent.name != "__pycache__":
                files[Path(*package.split("."), path.relative_to(root)).as_posix()] = path.read_bytes()
    return f"{stem}-py3-none-any.whl", zip_wheel(files, f"{stem}.dist-info/RECORD")


def zip_wheel(files: Mapping[str, bytes], record: str) -> bytes:
    """Returns a wheel of these files, with a RECORD file of their hashes and sizes at the path `record`."""
    lines = []
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as wheel:
        for name, content in sorted(files.items()):
            wheel.writestr(zipfile.ZipInfo(name), content)
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
            lines.append(f'"{name}",sha256={digest},{len(content)}\n')
        wheel.writestr(zipfile.ZipInfo(record), "".join(lines) + f"{record},,\n")
    return archive.getvalue()


def pins(extra: str = "") -> list[str]:
    """Returns the installed versions of terafit's dependencies, so that a new release cannot change tomorrow's run.

    It leaves out those that the nodes could not get: private builds, and versions too new for their Python.
    """
    found = []
    for requirement in map(Requirement, metadata.requires("terafit") or ()):
        is_wanted = not requirement.marker or f'extra == "{extra}"' == str(requirement.marker)
        if is_wanted and any(metadata.distributions(name=requirement.name)):
            fields = metadata.metadata(requirement.name)
            version = Version(fields["Version"])
            fits = SpecifierSet(str(fields.json.get("requires_python", ""))).contains(f"{NODE_PYTHON}.99")
            if fits and not (version.local or version.is_devrelease):
                found.append(f"{requirement.name}=={version}")
    return found
