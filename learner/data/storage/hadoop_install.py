"""Finds this machine's Hadoop, and reads its configuration as Hadoop's own client would."""

import getpass
import os
import re
import shutil
from pathlib import Path
from xml.etree import ElementInclude, ElementTree

Settings = dict[str, str]

_HOME_VARIABLES = ("HADOOP_HOME", "HADOOP_PREFIX", "HADOOP_COMMON_HOME")
_SITE_FILES = ("core-site.xml", "hdfs-site.xml", "yarn-site.xml", "mapred-site.xml")
_MAX_SUBSTITUTIONS = 20  # This is Hadoop's own limit.


def homes() -> list[Path]:
    """Returns the folders in which Hadoop may be installed, the likeliest first."""
    found = [Path(os.environ[name]) for name in _HOME_VARIABLES if os.environ.get(name)]
    if on_path := shutil.which("hadoop"):
        found.append(Path(on_path).resolve().parent.parent)
    return [*found, Path("/usr/lib/hadoop")]  # EMR and Bigtop install it there.


def launcher() -> str | None:
    """Returns the path of the `hadoop` command, if there is one."""
    return next(filter(None, (shutil.which(f"{home}/bin/hadoop") for home in homes())), None)


def user() -> str:
    return os.environ.get("HADOOP_USER_NAME") or getpass.getuser()


def settings() -> dict[str, str]:
    """Returns the site's settings, without Hadoop's built-in defaults. They are empty where there is no Hadoop."""
    raw: dict[str, str] = {}
    for path in _configuration_files():
        try:
            root = ElementTree.parse(path).getroot()
            ElementInclude.include(root, base_url=str(path))
        except SyntaxError as error:
            raise OSError(f"Hadoop's {path} is malformed: {error}") from error
        for entry in root.iter("property"):
            if value := entry.findtext("value", "").strip():
                raw[entry.findtext("name", "").strip()] = value
    known = {"user.name": user(), **{f"env.{name}": value for name, value in os.environ.items()}, **raw}
    return {name: _expand(value, known) for name, value in raw.items()}


def _configuration_files() -> list[Path]:
    # YARN gives each task the submitter's whole configuration.
    if "CONTAINER_ID" in os.environ and Path("job.xml").exists():
        return [Path("job.xml")]
    chosen = [Path(folder)] if (folder := os.environ.get("HADOOP_CONF_DIR")) else []
    for candidate in (*chosen, *(home / "etc" / "hadoop" for home in homes()), Path("/etc/hadoop/conf")):
        if (candidate / "core-site.xml").exists():
            return [candidate / name for name in _SITE_FILES if (candidate / name).exists()]
    return []


def _expand(value: str, known: dict[str, str]) -> str:
    for _ in range(_MAX_SUBSTITUTIONS):
        expanded = re.sub(r"\$\{([^${}\s]+)\}", lambda match: known.get(match[1], match[0]), value)
        if expanded == value:
            break
        value = expanded
    return value
