"""The architecture's one rule, and the package as users install it."""

import ast
import json
import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.conftest import ROOT

MAY_IMPORT = {
    "deploy": {"deploy", "jobs", "learner", "allreduce", "emr_bootstrap"},
    "jobs": {"jobs", "learner", "allreduce"},
    "learner": {"learner"},
    "allreduce": {"allreduce"},
}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_point_down(folder):
    names = {(path.name, name) for path in (ROOT / folder).rglob("*.py") for name in imported(path)}
    ours = {(file, name.split(".")[1]) for file, name in names if name.startswith("terafit.")}
    assert ours and not {(file, layer) for file, layer in ours if layer not in MAY_IMPORT[folder]}
    if folder == "learner":
        assert not {name for _, name in names if name.split(".")[0] == "mrjob"}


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
