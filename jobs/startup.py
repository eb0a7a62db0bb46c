"""What terafit's own processes need in order to start quickly and to import the same code."""

import importlib
import os
import sys
import warnings
from pathlib import Path


def import_mrjob() -> None:
    """Imports mrjob without setuptools' replacement for distutils, which would cost each process 0.1 s.

    setuptools reads its own switch, SETUPTOOLS_USE_DISTUTILS, only as Python starts, so its import hook is taken out
    here.
    """
    if "mrjob.job" in sys.modules:
        return
    substitution = None if "distutils" in sys.modules else sys.modules.get("_distutils_hack")
    finders = sys.meta_path[:]
    sys.meta_path[:] = [finder for finder in finders if type(finder).__module__ != "_distutils_hack"]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            importlib.import_module("mrjob.job")
    finally:
        sys.meta_path[:] = finders
        if substitution:  # It warns if it later finds another distutils in its place.
            for name in [name for name in sys.modules if name.partition(".")[0] == "distutils"]:
                del sys.modules[name]


def python_environment() -> dict[str, str]:
    """Returns the variables under which `python -P`, in any folder, imports what this process would."""
    return {"PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)}
