"""Fetches the jars that a Maven project names."""

import os
import shutil
import subprocess
from hashlib import sha256
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "terafit-tests"


def missing_tools():
    return [tool for tool in ("java", "javac", "mvn") if not shutil.which(tool)]


def fetch_jars(pom, *sources, build=lambda folder: None):
    """Returns the folder of the jars, which is filled once. `build` adds to it what it compiles from `sources`."""
    folder = CACHE / sha256(b"".join(path.read_bytes() for path in (pom, *sources))).hexdigest()[:12]
    if not folder.exists():
        partial = folder.with_suffix(f".{os.getpid()}")
        goal = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"
        options = [f"-DoutputDirectory={partial}", "-DincludeScope=runtime"]
        subprocess.run(["mvn", "--batch-mode", "--quiet", "-f", pom, goal, *options], check=True, timeout=900)
        build(partial)
        partial.rename(folder)
    return folder
