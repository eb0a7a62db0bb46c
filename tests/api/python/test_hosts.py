"""terafit as a guest in other people's processes."""

import subprocess
import sys

import pytest
from jupyter_client.manager import KernelManager

USE = """
import logging, os, signal, sys, threading
import numpy as np

def surroundings():
    root = logging.getLogger()
    streams = sys.stdin, sys.stdout, sys.stderr, [os.fstat(number).st_ino for number in range(3)]
    handlers = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM), list(root.handlers), root.level
    return os.getcwd(), dict(os.environ), streams, handlers, np.geterr(), np.random.get_state()[1].tolist()

print("started")
with open("rows.vw", "w") as file:
    file.write("1 | a\\n-1 | b\\n" * 20)
before = surroundings()
import terafit
model = terafit.train("rows.vw", l2=1, workers=2)
assert model.evaluate("rows.vw")["accuracy"] == 1
assert terafit.train({"a": ["x", "y"] * 20}, [0, 1] * 20).predict_one({"a": "y"}) > 0.5
assert surroundings() == before
assert os.listdir() == ["rows.vw"]
"""


def python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)


def test_a_script_needs_no_main_guard_and_hears_nothing(tmp_path, monkeypatch):
    (tmp_path / "script.py").write_text(USE)
    for name in "work", "temporary":
        (tmp_path / name).mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    done = python(tmp_path / "script.py", cwd=tmp_path / "work")
    assert (done.returncode, done.stdout, done.stderr) == (0, "started\n", "")
    assert not list((tmp_path / "temporary").iterdir())


@pytest.fixture
def notebook(tmp_path):
    (tmp_path / "work").mkdir()
    manager = KernelManager(transport="ipc", ip=str(tmp_path / "k"), connection_file=str(tmp_path / "k.json"))
    manager.start_kernel(cwd=tmp_path / "work")
    client = manager.client()
    client.start_channels()
    try:
        client.wait_for_ready(60)
        yield manager, client
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def run_cell(client, code, on_text=lambda: None):
    shown = {"stdout": "", "stderr": ""}

    def hear(message):
        if message["msg_type"] == "stream":
            shown[message["content"]["name"]] += message["content"]["text"]
            on_text()

    return client.execute_interactive(code, output_hook=hear, timeout=300, stop_on_error=False)[
        "content"
    ], shown


def test_a_notebook(notebook):
    manager, client = notebook
    reply, shown = run_cell(client, USE.replace(", workers=2", ""))
    assert (reply["status"], shown) == ("ok", {"stdout": "started\n", "stderr": ""}), reply

    interrupted = []

    def interrupt_once():
        if not interrupted:
            interrupted.append(True)
            manager.interrupt_kernel()

    endless = "terafit.train('rows.vw', solver='online', passes=10**9, verbose=True)"
    reply, shown = run_cell(client, endless, interrupt_once)
    assert reply["ename"] == "KeyboardInterrupt"
    assert shown["stderr"]
    reply, _ = run_cell(
        client, "import psutil; assert not psutil.Process().children(); model.predict_one('| a')"
    )
    assert reply["status"] == "ok", reply


def test_heavy_imports_wait_until_they_are_needed():
    script = """
import sys, terafit
assert "train" in dir(terafit) and not hasattr(terafit, "nothing")
assert not {"numpy", "numba"} & sys.modules.keys()
import numpy as np
terafit.train(np.eye(2), np.arange(2)).predict(np.eye(2))
assert not {"sklearn", "pandas", "polars", "mrjob"} & sys.modules.keys()
sys.modules["sklearn"] = None
terafit.LinearClassifier
"""
    assert python("-c", script).stderr.endswith("pip install 'terafit[sklearn]'\n")
