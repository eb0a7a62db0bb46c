"""The direction of imports, and the package as users install it."""

import ast
import graphlib
import json
import shutil
import subprocess
import sys
import sysconfig

import pytest

from terafit.learner.models.registry import FAMILIES
from tests.conftest import ROOT

LAYERS = ["api", "deploy", "jobs", "learner"]
LEARNER_LAYERS = [
    "tuning",
    "inference",
    "models",
    "metrics",
    "losses",
    "dataset",
    "task",
    "data",
    "runtime",
    "errors",
]
"""Each may import only those that follow it."""


def module_name(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return ".".join(part for part in parts if part != "__init__")


PATHS = {
    module_name(path): path for folder in (*LAYERS, "allreduce") for path in (ROOT / folder).rglob("*.py")
}


def imports_of(path):
    """All that a module imports, in functions and for type checking too. Ours are named by their folders."""
    for node in ast.walk(ast.parse(path.read_text())):
        assert not getattr(node, "level", 0), f"{path} has a relative import"
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            name = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
            if name.split(".")[0] == "terafit":
                inner = name.removeprefix("terafit")
                name = inner[1:] if inner.count(".") and inner.split(".")[1] in PATHS else f"api{inner}"
                name = name if name in PATHS else name.rpartition(".")[0]
            yield name


GRAPH = {name: set(imports_of(path)) for name, path in PATHS.items()}
EDGES = [(name.split("."), other.split(".")) for name in GRAPH for other in GRAPH[name] if other in PATHS]


def test_imports_point_down():
    order = [*LAYERS, "allreduce"]
    assert len(EDGES) > len(PATHS)
    assert not [(a, b) for a, b in EDGES if order.index(a[0]) > order.index(b[0])]
    assert not [(a, b) for a, b in EDGES if (a[0], b[0]) == ("learner", "allreduce")]
    assert not [name for name in GRAPH if name.startswith("learner") and "mrjob" in str(GRAPH[name])]


def test_imports_point_down_inside_the_learner():
    assert {name.split(".")[1] for name in PATHS if name.startswith("learner.")} == set(LEARNER_LAYERS)
    inner = [(a, b) for a, b in EDGES if a[0] == b[0] == "learner"]
    assert not [(a, b) for a, b in inner if LEARNER_LAYERS.index(a[1]) > LEARNER_LAYERS.index(b[1])]


def test_in_the_learner_only_a_family_imports_its_own_modules():
    folders = [["learner", "models", family.folder] for family in FAMILIES.values()]
    assert not [(a, b) for a, b in EDGES if a[0] == "learner" and b[:3] in folders and a[:3] != b[:3]]


def test_there_are_no_import_circles():
    # The package's own imports are only for type checkers: it loads its names when they are used.
    graphlib.TopologicalSorter(GRAPH | {"api": set()}).prepare()


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_install_runs_from_a_folder_with_its_own_jobs_package(tmp_path, clicks, route):
    source, venv, folder = tmp_path / "source", tmp_path / "venv", tmp_path / "project"
    for name in "api", "deploy", "jobs", "learner", "allreduce", "emr_bootstrap":
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, source)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    if route == "wheel":
        run(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
        [package] = tmp_path.glob("*.whl")
    else:
        git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for arguments in ["init"], ["add", "."], ["commit", "-m", "Everything"]:
            run(*git, *arguments)
        package = f"git+file://{source}"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    run(*pip, "--python", venv / "bin/python", "install", "--no-deps", package)
    shutil.rmtree(source)
    [site] = venv.glob("lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))  # Borrowed, to save the download.

    (folder / "jobs").mkdir(parents=True)
    (folder / "jobs/__init__.py").write_text("raise SystemExit('the wrong jobs package')")
    assert str(site) in run(venv / "bin/python", "-c", "import terafit.jobs; print(terafit.jobs)", cwd=folder)
    arguments = "train", clicks / "test.vw", "-o", "model", "--workers", "2", "--l2", "1", "--json"
    summary = json.loads(run(venv / "bin/terafit", *arguments, cwd=folder))
    assert (summary["rows"], summary["converged"]) == (5000, True)
