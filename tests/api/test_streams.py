"""Standard streams that fail or lose their reader, and runs that are killed."""

import os
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from terafit.learner.models.model_file import load_model
from tests.running import COMMAND, terafit, train, write_lines

FULL = Path("/dev/full")
needs_full = pytest.mark.skipif(not FULL.exists(), reason="this system has no /dev/full")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train(write_lines(tmp_path / "rows.vw", ["1 | a", "-1 | b"] * 5000), tmp_path, l2=1)


@contextmanager
def without_reader():
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "wb") as pipe:
        yield pipe


def run(line, **streams):
    return subprocess.run([*COMMAND, *line.split()], timeout=120, **{"stderr": subprocess.PIPE} | streams)


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("predict model rows.vw", 0),
        ("predict model rows.vw -o /dev/stdout", 0),
        ("features rows.vw", 0),
        ("evaluate model rows.vw --require auc>1", 8),
    ],
)
def test_a_reader_that_leaves_does_not_change_the_exit_code(line, code):
    with without_reader() as pipe:
        done = run(line, stdout=pipe)
    assert done.returncode == code and b"Traceback" not in done.stderr and b"pipe" not in done.stderr


@pytest.mark.parametrize("line", ["train rows.vw --l2 1 -o new", "vw rows.vw -p /dev/stdout -f new"])
def test_the_model_is_saved_when_nobody_reads(line):
    with without_reader() as pipe:
        assert run(line, stdout=pipe, stderr=pipe).returncode == 0
    assert load_model("new").summary["rows"] == 10_000


def test_an_endless_stream_of_predictions_ends_with_its_reader():
    with subprocess.Popen(["yes", "1 | a"], stdout=subprocess.PIPE) as rows, without_reader() as pipe:
        assert run("vw -p - --quiet", stdin=rows.stdout, stdout=pipe).returncode == 0


@needs_full
@pytest.mark.parametrize("line", ["predict model rows.vw", "--help", "train rows.vw --l2 1 -o new --json"])
def test_a_full_disk_is_an_error_in_words(line):
    with FULL.open("wb") as full:
        done = run(line, stdout=full)
    assert done.returncode == 6 and b"Traceback" not in done.stderr
    assert done.stderr.endswith(b"terafit: cannot write standard output: No space left on device\n")
    assert Path("new").exists() == line.startswith("train")


def test_closed_streams_spoil_no_file():
    closed = subprocess.run(["sh", "-c", '"$@" >&- 2>&-', "sh", *COMMAND, "vw", "rows.vw", "-p", "p.txt"])
    terafit("vw", "rows.vw", "-p", "wanted.txt")
    assert closed.returncode == 0 and Path("p.txt").read_text() == Path("wanted.txt").read_text()


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_prediction_leaves_nothing(tmp_path, ending):
    """The run cannot finish, since nobody reads its pipe."""
    (temporary := tmp_path / "tmp").mkdir()
    environment = os.environ | {"TMPDIR": str(temporary)}
    line = [*COMMAND, "predict", "model", "rows.vw", "--scores"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, env=environment) as process:
        assert process.stdout.read(1) and any(temporary.iterdir())
        process.send_signal(ending)
        process.stdout.close()
    if ending == signal.SIGKILL:
        terafit("predict", "model", "rows.vw", env=environment)
    assert process.returncode in (128 + ending, -ending) and not any(temporary.iterdir())


@pytest.mark.skipif(not hasattr(os, "O_TMPFILE"), reason="this system has no nameless files")
def test_a_killed_writer_leaves_no_partial_file(tmp_path):
    line = [*COMMAND, "vw", "-p", "out/p.txt"]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdin.write(b"1 | a\n")
        process.stdin.flush()
        assert any(line.startswith(b"average") for line in process.stderr)
        time.sleep(0.1)
        process.kill()
    assert list((tmp_path / "out").iterdir()) == []
