import pytest

from tests.api.vw.both import generate_rows, write


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "TERAFIT_SECRET", "TERAFIT_SECRET_FILE":
        monkeypatch.delenv(name, raising=False)
    write("two.vw", generate_rows())
    write("three.vw", generate_rows(classes=3))
