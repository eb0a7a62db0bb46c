import os
import signal
from pathlib import Path

import pytest

pytest_plugins = ["tests.aws", "tests.hadoop_cluster.fixture"]

ROOT = Path(__file__).parent.parent


def pytest_configure():
    """A shell's background job ignores Ctrl-C, and passes that on. Several tests send it."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "hadoop" in item.fixturenames:
            item.add_marker(pytest.mark.hadoop)


def unavailable(reason):
    """Skips on a developer's machine; CI installs what is needed, so there it fails."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def outside_folder(name):
    """Public data sets carry research-only terms, so they lie outside the repository and even CI may lack them."""
    folder = Path(os.environ.get("TERAFIT_TEST_FILES", ROOT.parent / "shared")) / name
    if not folder.is_dir():
        pytest.skip(f"no {name}/ folder of test files: set TERAFIT_TEST_FILES to the folder that holds it")
    return folder


@pytest.fixture(scope="session")
def data():
    return outside_folder("data")


@pytest.fixture(scope="session")
def clicks(tmp_path_factory):
    """A folder with a generated click log: `train.vw` and `test.vw`."""
    from terafit.clicks import write_clicks

    folder = tmp_path_factory.mktemp("clicks")
    for seed, (name, rows) in enumerate([("train.vw", 20_000), ("test.vw", 5000)]):
        with (folder / name).open("wb") as stream:
            write_clicks(stream, rows, seed)
    return folder
