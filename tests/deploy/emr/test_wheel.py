import hashlib
import io
import subprocess
import sys
import zipfile
from importlib import metadata

from terafit.deploy.emr import wheel
from tests.conftest import ROOT


def test_the_wheel_holds_every_source_file():
    sources = {
        f"terafit/{path.relative_to(ROOT).as_posix().removeprefix('api/')}"
        for folder in ("api", "allreduce", "deploy", "emr_bootstrap", "jobs", "learner")
        for pattern in ("*.py", "*.sh")
        for path in (ROOT / folder).rglob(pattern)
    }
    names = zipfile.ZipFile(io.BytesIO(wheel.build_wheel()[1])).namelist()
    assert sources <= set(names)
    assert not [name for name in names if name.endswith(".pyc")]


def test_an_install_from_the_wheel_gives_the_same_wheel_with_no_source_tree(tmp_path):
    name, content = wheel.build_wheel()
    (tmp_path / name).write_bytes(content)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps"]
    subprocess.run([*pip, "--target", tmp_path / "site", tmp_path / name], check=True)
    program = (
        "import hashlib; from terafit.deploy.emr import wheel;"
        "print(wheel.__file__, hashlib.sha256(wheel.build_wheel()[1]).hexdigest())"
    )
    answer = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path / "site", text=True)
    assert answer == f"{tmp_path}/site/terafit/deploy/emr/wheel.py {hashlib.sha256(content).hexdigest()}\n"


def test_pins_are_the_versions_here_unless_the_nodes_python_is_too_old_for_them(monkeypatch):
    assert f"boto3=={metadata.version('boto3')}" in wheel.pins()
    monkeypatch.setattr(wheel, "NODE_PYTHON", "3.6")
    assert "mrjob==0.7.4" in wheel.pins()
    assert not [pin for pin in wheel.pins() if pin.startswith("numpy")]
