import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from terafit.deploy import packing, runtime
from terafit.jobs.where import Where


@pytest.fixture
def kernels(tmp_path, monkeypatch):
    monkeypatch.setenv("TERAFIT_KERNELS", str(tmp_path / "kernels"))
    (tmp_path / "kernels").mkdir()
    return tmp_path / "kernels"


def test_the_packed_python_needs_nothing_of_this_one(tmp_path):
    where = packing.pack_environment(Where(runner="hadoop"), print)
    for name, archive in {"python": where.python_archive, "code": where.code_archive}.items():
        (tmp_path / name).mkdir()
        subprocess.run(["tar", "-xf", archive, "-C", tmp_path / name], check=True)
    script = """
import importlib.util, ssl, sys, boto3, numba, pyarrow.parquet
import terafit.jobs.job, terafit.learner.data.storage.hdfs
import terafit.learner.data.storage.gcs, terafit.learner.data.storage.azure, azure.identity
assert not any(map(importlib.util.find_spec, ["pytest", "sklearn", "moto", "pip"]))
print(*filter(None, (getattr(module, "__file__", None) for module in sys.modules.values())), sep="\\n")
print(*(line.split()[-1] for line in open("/proc/self/maps") if ".so" in line), sep="\\n")
"""
    command = [tmp_path / "python" / "python", "-c", script]
    used = subprocess.check_output(command, cwd=tmp_path, env={"PYTHONPATH": "code"}, text=True).split("\n")
    outside = {Path(path).name for path in used if path and not path.startswith(str(tmp_path))}
    assert {name for name in outside if not runtime._GLIBC.match(name)} == set()
    assert len(used) > 500


def test_archives_are_made_once_and_again_when_their_content_changes(kernels):
    where = Where(runner="hadoop", python=sys.executable)
    first = packing.pack_environment(where, pytest.fail)
    assert first.python_archive is None
    inode = Path(first.code_archive).stat().st_ino
    assert packing.pack_environment(where, pytest.fail) == first
    assert Path(first.code_archive).stat().st_ino == inode

    (kernels / "parse-0123").write_bytes(b"machine code")
    (kernels / "parse-0123").chmod(0o400)
    (kernels / "parse-4567.lock").touch()
    with tarfile.open(packing.pack_environment(where, pytest.fail).code_archive) as archive:
        assert [name for name in archive.getnames() if name.startswith("kernels/")] == ["kernels/parse-0123"]
        assert archive.getmember("kernels/parse-0123").mode == 0o644
        assert "terafit/jobs/runners/hadoop/task.sh" in archive.getnames()


def test_an_editable_dependency_is_packed_from_its_source(tmp_path, monkeypatch):
    source, info = tmp_path / "checkout" / "mmh3_helper", tmp_path / "site" / "mmh3-9.dist-info"
    for folder in (source, info):
        folder.mkdir(parents=True)
        monkeypatch.syspath_prepend(folder.parent)
    files = {
        "METADATA": "Name: mmh3\nVersion: 9",
        "RECORD": "__editable__.mmh3.pth,,",
        "top_level.txt": "mmh3_helper",
        "direct_url.json": '{"dir_info": {"editable": true}}',
    }
    for name, content in files.items():
        (info / name).write_text(content)
    (source / "__init__.py").write_text("x = 1")
    [editable] = [each for each in runtime.dependencies() if each.name == "mmh3"]
    packed = dict(runtime._distribution_files(editable))
    assert packed == {"packages/mmh3_helper/__init__.py": source / "__init__.py"}
    before = runtime.fingerprint()
    (source / "__init__.py").write_text("x = 2")
    assert runtime.fingerprint() != before


def test_packing_works_without_a_home_to_write_in(monkeypatch):
    monkeypatch.setenv("TERAFIT_KERNELS", "/dev/null/cache/kernels")
    where = packing.pack_environment(Where(runner="hadoop", python=sys.executable), pytest.fail)
    assert tarfile.is_tarfile(where.code_archive)
