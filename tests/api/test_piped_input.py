"""Rows on standard input and other pipes, for predict and evaluate."""

import gzip
import os
import pty
import signal
import subprocess
import threading

import pandas as pd
import pytest

from terafit.commands.dispatch import Commands
from terafit.learner.errors import DataError, OptionError
from tests.jobs.faulty import wait_until
from tests.running import COMMAND, terafit

TABLE = pd.DataFrame({"label": [0, 1, 1, 0] * 50, "x": range(200), "c": list("abbc") * 50})
CSV = TABLE.to_csv(index=False).encode()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A folder with the rows, a model of them, and its predictions."""
    folder = tmp_path_factory.mktemp("piped")
    (folder / "rows.csv").write_bytes(CSV)
    Commands().train(folder / "rows.csv", folder / "model", l2=1)
    Commands().predict(folder / "model", folder / "rows.csv", folder / "expected")
    return folder


@pytest.fixture
def piped():
    """Gives the path of a pipe with this content, as a shell's process substitution does."""
    opened = []

    def pipe(content):
        reading, writing = os.pipe()
        os.write(writing, content)
        os.close(writing)
        opened.append(reading)
        return f"/dev/fd/{reading}"

    yield pipe
    for descriptor in opened:
        os.close(descriptor)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CSV, {}),
        (gzip.compress(CSV), {}),
        (TABLE.to_parquet(), {}),
        (TABLE.to_json(orient="records", lines=True).encode(), {"format": "jsonl"}),
    ],
    ids=["csv", "gzip", "parquet", "jsonl"],
)
def test_a_pipe_gives_what_a_file_gives(trained, piped, tmp_path, content, options):
    Commands().predict(trained / "model", piped(content), tmp_path / "out", **options)
    assert (tmp_path / "out").read_text() == (trained / "expected").read_text()


def test_a_named_pipes_extension_tells_its_format_and_evaluate_reads_it_for_both_models(trained, tmp_path):
    os.mkfifo(pipe := tmp_path / "rows.jsonl")
    threading.Thread(target=pipe.write_text, args=[TABLE.to_json(orient="records", lines=True)]).start()
    model = trained / "model"
    found = Commands().evaluate(model, pipe, baseline=model).summary
    assert found["log_loss"] == Commands().evaluate(model, trained / "rows.csv").summary["log_loss"]
    assert found["rows"] == 200 and all(gate["passed"] for gate in found["gates"])


def test_standard_input_is_read_by_workers_and_named_in_errors(trained, tmp_path):
    model, private = trained / "model", {"env": os.environ | {"TMPDIR": str(tmp_path)}}
    done = terafit("predict", model, "-", "--workers", 2, input=f"a title\n{CSV.decode()}", **private)
    assert done.stdout == (trained / "expected").read_text()
    assert "standard input, line 2 is the header" in done.stderr
    done = terafit("predict", model, "/dev/stdin", input=f"{CSV.decode()}1,oops,a\n", code=3, **private)
    assert "standard input, line 202" in done.stderr and not done.stdout
    assert not list(tmp_path.iterdir())


def test_the_copy_is_private_and_ctrl_c_removes_it(trained, tmp_path):
    command, variables = [*COMMAND, "predict", trained / "model", "-"], os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=variables) as process:
        process.stdin.write(CSV)
        process.stdin.flush()
        wait_until(lambda: list(tmp_path.glob("terafit-run-*/0")))
        assert [folder.stat().st_mode & 0o777 for folder in tmp_path.iterdir()] == [0o700]
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    assert not list(tmp_path.iterdir())


def test_what_cannot_work_is_refused_clearly(trained, piped, tmp_path):
    commands, model = Commands(), trained / "model"
    with pytest.raises(DataError, match=r"/dev/fd/\d+ is empty"):
        commands.predict(model, piped(b""))
    terminal = pty.openpty()
    with pytest.raises(OptionError, match="is a terminal: pipe the rows in"):
        commands.predict(model, os.ttyname(terminal[1]))
    for descriptor in terminal:
        os.close(descriptor)
    for runner in "hadoop", "emr":
        with pytest.raises(OptionError, match=f"cannot read standard input, since .* --runner {runner}"):
            commands.predict(model, "-", "s3://bucket/out", runner=runner)
    with pytest.raises(OptionError, match=r"cannot read standard input, since training .*: save the rows"):
        commands.train("-", tmp_path / "model")


def test_the_output_may_not_be_the_file_that_is_redirected(trained):
    with (trained / "rows.csv").open() as rows:
        done = terafit("predict", trained / "model", "-", "-o", rows.name, stdin=rows, code=2)
    assert "is also the input" in done.stderr and (trained / "rows.csv").read_bytes() == CSV
