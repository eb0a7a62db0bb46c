"""The cache of compiled kernels."""

import os
import subprocess
import sys

import pytest

from terafit.learner.runtime.compiled import kernel_folder, kernel_folders

MODULE = """
from terafit.learner.runtime import compiled

compiled.on_compile = lambda note: print("compiled", end=" ")

@compiled.kernel
def double(number):
    return 2 * number
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "doubling.py").write_text(MODULE)

    def run(cache):
        environment = os.environ | {"TERAFIT_KERNELS": str(cache), "TMPDIR": str(tmp_path)}
        line = [sys.executable, "-c", "import doubling; print(doubling.double(21), end='')"]
        return subprocess.check_output(line, cwd=tmp_path, env=environment, text=True, timeout=120)

    return run


def test_a_damaged_kernel_is_compiled_again_once(run, tmp_path):
    assert run(tmp_path / "cache") == "compiled 42"
    [file] = (tmp_path / "cache").iterdir()
    content = bytearray(file.read_bytes())
    code = content.index(b"\x7fELF" if sys.platform == "linux" else b"double")
    content[code + 64 : code + 512] = bytes(448)
    file.write_bytes(content)
    assert [run(tmp_path / "cache") for _ in range(2)] == ["compiled 42", "42"]


def test_without_a_writable_cache_kernels_are_kept_in_a_private_folder(run, tmp_path):
    assert [run("/dev/null/cache") for _ in range(2)] == ["compiled 42", "42"]
    assert (tmp_path / f"terafit-kernels-{os.getuid()}").stat().st_mode & 0o777 == 0o700


def test_code_is_never_taken_from_a_folder_that_others_control(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    spare = tmp_path / f"terafit-kernels-{os.getuid()}"
    assert list(kernel_folders(create=True))[1:] == [spare]
    spare.chmod(0o777)
    assert list(kernel_folders(create=True))[1:] == []
    spare.chmod(0o700)
    spare.symlink_to(spare.rename(tmp_path / "elsewhere"))
    assert list(kernel_folders(create=True))[1:] == []
    stranger = os.getuid() + 1
    monkeypatch.setattr("os.getuid", lambda: stranger)
    assert list(kernel_folders(create=True))[1:] == []

    monkeypatch.delenv("TERAFIT_KERNELS", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    assert kernel_folder().is_absolute()
