import tempfile

import pytest

from tests.jobs.faulty import processes_under
from tests.jobs.toy import Numbers


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The temporary folder of runs. None may leave a file in it, or a process."""
    folder = tmp_path / "scratch"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield folder
    assert processes_under(folder) == []
    assert list(folder.iterdir()) == []


@pytest.fixture
def numbers(tmp_path, scratch):
    return Numbers(tmp_path / "numbers")


@pytest.fixture
def model(tmp_path):
    """An earlier model, alone in its folder."""
    path = tmp_path / "models" / "model"
    path.parent.mkdir()
    path.write_bytes(b"earlier")
    return path
