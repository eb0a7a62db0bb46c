import gzip
import io
import json
import os
import pty
import resource
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from sklearn import metrics

from terafit.learner.errors import DataError, OptionError
from terafit.learner.models.model_file import load_model, read_model
from tests.running import COMMAND, evaluate, predict, terafit, terafit_json, train, write_lines

ROWS = ["1 'first | a b", "-1 2 | b c", "1 1 0.5 x9|n d:2"] * 5


@pytest.fixture
def rows(tmp_path):
    return write_lines(tmp_path / "rows.vw", ROWS)


def test_the_demo(tmp_path):
    shown = terafit("demo", "--rows", 20_000, "--keep", tmp_path)
    assert "on 2 workers" in shown.stderr and "\x1b" not in shown.stderr and "auc" in shown.stdout
    assert terafit_json("evaluate", tmp_path / "clicks.model", tmp_path / "test.vw")["auc"] > 0.75


def test_help_imports_nothing_heavy():
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "terafit", "train", "--help"],
        capture_output=True,
        text=True,
    )
    assert "--l2" in imports.stdout and " click\n" in imports.stderr
    assert not [
        name for name in ("numpy", "numba", "pyarrow", "mrjob", "boto3") if f" {name}\n" in imports.stderr
    ]


def test_a_terminal_gets_a_progress_bar(tmp_path, clicks):
    ours, theirs = pty.openpty()
    command = [*COMMAND, "train", clicks / "train.vw", "-o", tmp_path / "m", "--workers", "2"]
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=theirs, env=os.environ | {"TERM": "xterm"}
    ) as process:
        os.close(theirs)
        shown = b""
        with os.fdopen(ours, "rb", buffering=0) as terminal, pytest.raises(OSError, match="Input/output"):
            while True:
                shown += terminal.read(4096)
    assert process.returncode == 0 and "━".encode() in shown


def test_predictions_come_in_input_order_with_their_tags(tmp_path, rows, clicks):
    train(rows, tmp_path)
    lines = [line.split(" ") for line in terafit("predict", tmp_path / "model", rows).stdout.splitlines()]
    assert [line[1:] for line in lines] == [["first"], [], ["x9"]] * 5
    train(clicks / "test.vw", tmp_path, l2=1)
    assert np.array_equal(predict(tmp_path, clicks / "*.vw", workers=3), predict(tmp_path, clicks / "*.vw"))


def test_an_initial_score_is_added(tmp_path, rows):
    train(rows, tmp_path)
    scores = predict(
        tmp_path, write_lines(tmp_path / "asked.vw", ["1 1 2.5 | a", "| a", "| a unseen"]), kind="scores"
    )
    assert scores - scores[1] == pytest.approx([2.5, 0, 0])


def test_metrics_are_scikit_learns(tmp_path, clicks):
    lines = (clicks / "test.vw").read_text().splitlines()
    weights, labels = np.arange(len(lines)) % 3, np.loadtxt(clicks / "test.vw", usecols=0)
    test = write_lines(
        tmp_path / "test.vw",
        (line.replace(" |", f" {weight} |", 1) for line, weight in zip(lines, weights, strict=True)),
    )
    train(clicks / "train.vw", tmp_path, l2=10)
    ours, chances = evaluate(tmp_path, test, workers=2), predict(tmp_path, test)
    assert ours["log_loss"] == pytest.approx(
        metrics.log_loss(labels, chances, sample_weight=weights), rel=1e-9
    )
    assert ours["auc"] == pytest.approx(
        metrics.roc_auc_score(labels, chances, sample_weight=weights), abs=1e-5
    )
    assert ours["accuracy"] == pytest.approx(
        metrics.accuracy_score(labels > 0, chances > 0.5, sample_weight=weights)
    )
    train(clicks / "train.vw", tmp_path, l2=10, loss="squared")
    assert evaluate(tmp_path, test)["rmse"] == pytest.approx(
        metrics.root_mean_squared_error(labels, predict(tmp_path, test), sample_weight=weights)
    )


def test_inspect(tmp_path, rows):
    summary = terafit_json("train", rows, "-o", tmp_path / "m", "-b", 10, "--l1", 0.1)
    facts = terafit_json("inspect", tmp_path / "m")
    assert (facts["rows"], facts["converged"], facts["objective"]) == (15, True, summary["objective"])
    assert (
        facts["settings"].items() >= {"bits": 10, "l1": 0.1, "l2": summary["l2"], "scale": "standard"}.items()
    )


def test_libsvm_indices_never_collide(tmp_path):
    rows = write_lines(tmp_path / "rows.libsvm", ["1 5:1", f"-1 {2**24 + 5}:1", "-1 4294967295:1"] * 5)
    assert train(rows, tmp_path, l2=0.1, workers=2).source.features.bits == 32
    assert evaluate(tmp_path, rows)["accuracy"] == 1


def test_a_crowded_table_is_pointed_out(tmp_path, clicks):
    assert (
        "try -b 19" in terafit("train", clicks / "test.vw", "-o", tmp_path / "m", "-b", 15, "--l2", 1).stderr
    )


@pytest.mark.parametrize("workers", [1, 3])
def test_a_bad_line_far_down_names_its_line_and_the_old_model_survives(tmp_path, clicks, workers):
    lines = (clicks / "train.vw").read_text().splitlines()
    lines[17_000] = "1 |i 1:3,5 \x1b[2J"
    rows, model, scratch = (
        write_lines(tmp_path / "rows.vw", lines),
        write_lines(tmp_path / "m", ["old"]),
        tmp_path / "tmp",
    )
    scratch.mkdir()
    arguments = "train", rows, "-o", model, "--workers", workers, "--l2", 10
    done = terafit(*arguments, code=3, env=os.environ | {"TMPDIR": str(scratch)})
    assert f"{rows}, line 17001: the value in '1:3,5' is not a number" in done.stderr
    assert model.read_text() == "old\n" and not list(scratch.iterdir()) and len(list(tmp_path.iterdir())) == 3

    lines[3] = "yes | a"
    write_lines(rows, lines)
    assert "--max-bad-rows 1" in terafit(*arguments, "--max-bad-rows", 1, code=3).stderr
    done = terafit(*arguments, "--max-bad-rows", 2, "--json")
    assert (
        "skipped 2 bad rows" in done.stderr
        and "line 4: the label 'yes'" in done.stderr
        and "line 17001" in done.stderr
    )
    assert json.loads(done.stdout).items() >= {"rows": len(lines) - 2, "bad_rows": 2}.items()


@pytest.mark.parametrize(
    ("lines", "options", "cause"),
    [
        ([], {}, "no rows"),
        (["", ""], {}, "no rows"),
        (["1 | a"] * 3, {}, "every label is 1"),
        (["-1 | a"] * 3, {}, "every label is -1"),
        (["1 0 | a", "-1 0 | b"], {}, "every row has weight 0"),
        (
            ["1 | a", "0 | b", "1 | a", "0 | c", "7 | c"],
            {"loss": "logistic"},
            "line 5: logistic loss takes two classes.*multinomial",
        ),
        ([f"{i} | a" for i in range(5000)], {"loss": "multinomial"}, "more than 4,096 classes"),
        (["1 | a", "-2 | b"], {"loss": "poisson"}, "line 2: Poisson loss needs counts"),
        (["1 | a", "-1 | a:1e30"], {"quadratic": "::"}, "line 2: an interaction's value is beyond"),
        (["1 | a", "-1 | " + "b " * 9000], {"cubic": ":::"}, "line 2: over 16,777,216 features"),
    ],
)
def test_input_that_cannot_be_learnt_from(tmp_path, lines, options, cause):
    with pytest.raises(DataError, match=rf"rows.vw.*{cause}"):
        train(write_lines(tmp_path / "rows.vw", lines), tmp_path, **options)
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"bits": 33}, "-b must be from 1 to 32"),
        ({"l2": "big"}, "--l2 must be auto"),
        ({"l1": float("nan")}, "--l1 must be 0 or more"),
        ({"quadratic": "user"}, "-q takes 2 first letters"),
        ({"ngram": "99"}, "a number up to 16"),
        ({"ngram": "9", "skips": "9"}, "over 1024 features"),
        ({"positive": "2"}, "the classes are -1, 1"),
        ({"label": "y"}, "--label is for tables"),
        ({"worker": 2}, "is it 'workers'"),
    ],
)
def test_bad_options(tmp_path, rows, options, cause):
    with pytest.raises(OptionError, match=cause):
        train(rows, tmp_path, **options)


def test_a_model_too_large_for_memory_is_refused_with_the_remedy(tmp_path):
    rows = write_lines(
        tmp_path / "rows.vw", (f"{i} | {' '.join(f'w{i}_{j}' for j in range(20))}" for i in range(4000))
    )
    cap = lambda: resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30))  # noqa: E731
    done = terafit("train", rows, "-o", tmp_path / "m", "--loss", "multinomial", code=7, preexec_fn=cap)
    assert "classes need" in done.stderr and "lower -b" in done.stderr


def test_inputs_are_never_overwritten_and_formats_need_no_suffix(tmp_path, rows):
    terafit("train", rows, "-o", rows, code=2)
    (tmp_path / "part-00000").write_bytes(gzip.compress(rows.read_bytes()))
    assert train(tmp_path / "part-00000", tmp_path).source.format == "vw"
    assert train(write_lines(tmp_path / "a.txt", ["+1 1:2", "-1 2:1"]), tmp_path).source.format == "libsvm"


def test_damage_anywhere_in_a_model_is_noticed_or_harmless(tmp_path, rows):
    model = train(rows, tmp_path)
    saved, refused = (tmp_path / "model").read_bytes(), 0
    for at in range(len(saved)):
        for damaged in saved[:at], saved[:at] + bytes([saved[at] ^ 0x41]) + saved[at + 1 :]:
            try:
                assert (
                    read_model(io.BytesIO(damaged), "m").to_archive().checksum()
                    == model.to_archive().checksum()
                )
            except DataError:
                refused += 1
    assert refused > 1.8 * len(saved)


def test_a_newer_model_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "m", "w") as archive:
        archive.writestr("model.json", json.dumps({"format_version": 99, "terafit": "9.0"}))
    with pytest.raises(DataError, match=r"saved by a newer terafit \(9.0, format 99\)"):
        load_model(str(tmp_path / "m"))


def test_a_pipe_is_written_to_and_a_private_file_stays_private(tmp_path, rows):
    train(rows, tmp_path)
    (tmp_path / "model").chmod(0o600)
    train(rows, tmp_path)
    assert (tmp_path / "model").stat().st_mode & 0o777 == 0o600
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        terafit("predict", tmp_path / "model", rows, "-o", pipe)
        assert len(reader.read().splitlines()) == len(ROWS) and pipe.is_fifo()
