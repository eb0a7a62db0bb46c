"""Ships a task to the workers. For one that is named as `path/to/file.py:Name`, the file's source travels too."""

import importlib.util
import pkgutil
import sys
from pathlib import Path

from terafit.learner.errors import OptionError
from terafit.learner.task import Context, Json, Task, TaskSpec

_MODULE = "terafit_task"


def pack_task(spec: TaskSpec) -> Json:
    module = spec.factory.rpartition(":")[0]
    packed = {"factory": spec.factory, "settings": spec.settings}
    if module == "__main__":
        raise OptionError(f"workers cannot import {spec.factory}: name the task as path/to/file.py:Name")
    if module.endswith(".py"):
        try:
            packed["source"] = Path(module).read_text("utf-8")
        except (OSError, ValueError) as error:
            raise OptionError(f"cannot read the task's file {module}: {error}") from error
    return packed


def build_task(packed: Json, context: Context) -> Task:
    factory = packed["factory"]
    if "source" in packed:
        file, _, name = factory.rpartition(":")
        _import_source(packed["source"], context.scratch / "task" / Path(file).name)
        factory = f"{_MODULE}:{name}"
    try:
        pkgutil.resolve_name(factory)
    except (ImportError, AttributeError, ValueError) as error:
        raise OptionError(f"a worker cannot import the task {packed['factory']}: {error}") from error
    return TaskSpec(factory, packed["settings"]).build(context)


def _import_source(source: str, path: Path) -> None:
    path.parent.mkdir()
    path.write_text(source, "utf-8")
    spec = importlib.util.spec_from_file_location(_MODULE, path)
    assert spec and spec.loader
    module = sys.modules[_MODULE] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
