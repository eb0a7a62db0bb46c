"""The command line on the real test cluster, compared with the same commands run locally."""

import contextlib
import gzip
import json
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from terafit.learner.data.storage import find_files, storage_of
from tests.hadoop_cluster.configuration import free_addresses
from tests.jobs.survey import ROWS, survey_lines

TERAFIT = Path(sys.executable).with_name("terafit")


def terafit(*arguments, status=0):
    done = subprocess.run([TERAFIT, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def on_yarn(*arguments, **expected):
    return terafit(*arguments, "--runner", "hadoop", **expected)


def put(uri, content):
    with storage_of(uri).create(uri) as stream:
        stream.write(content)


def get(uri):
    with storage_of(uri).open(uri) as stream:
        return stream.read()


@pytest.fixture(scope="module")
def survey(hadoop, tmp_path_factory):
    """Returns an HDFS folder with the same rows in three layouts and a local run's model, and that run's summary."""
    local, lines = tmp_path_factory.mktemp("survey"), survey_lines()
    (local / "data" / "small").mkdir(parents=True)
    (local / "data" / "large.libsvm").write_bytes(b"".join(lines))
    packed = local / "data" / "large.libsvm.gz"
    packed.write_bytes(gzip.compress(b"".join(lines)))
    for number in range(500):
        (local / "data" / "small" / f"{number:03}.libsvm").write_bytes(b"".join(lines[number::500]))
    for skipped in ("_SUCCESS", ".hidden.libsvm"):
        (local / "data" / "small" / skipped).write_text("not a row\n")
    folder = f"hdfs:///tmp/survey-{np.random.default_rng().integers(1 << 40)}"
    hadoop.hadoop("fs", "-Ddfs.blocksize=131072", "-put", "-d", local / "data", folder)
    put(f"{folder}/model", b"an older model")
    summary = json.loads(terafit("train", packed, "-o", local / "model", "--l2", 1, "--json").stdout)
    put(f"{folder}/local-model", (local / "model").read_bytes())
    return folder, summary


def same_fit(done, expected):
    summary = json.loads(done.stdout)
    assert summary["rows"] == expected["rows"] == ROWS
    assert summary["objective"] == pytest.approx(expected["objective"], rel=1e-4)
    return summary["run"]


def test_three_workers_train_on_500_files_to_the_local_objective(hadoop, survey, tmp_path, monkeypatch):
    folder, expected = survey
    conf = {"runners": {"hadoop": {"jobconf": {"mapreduce.job.name": "nightly"}, "setup": ["true"]}}}
    (tmp_path / "mrjob.conf").write_text(json.dumps(conf))
    monkeypatch.setenv("MRJOB_CONF", str(tmp_path / "mrjob.conf"))
    flags = ["--workers", 3, "--queue", "research", "--jobconf", "mapreduce.job.tags=ctr", "--json"]
    done = on_yarn("train", f"{folder}/small", "-o", f"{folder}/model", "--l2", 1, *flags)
    run = same_fit(done, expected)
    assert (run["workers"], run["recoveries"]) == (3, 0)
    assert 0 < run["read_locally"] <= 1
    saved = json.loads(terafit("inspect", f"{folder}/model", "--json").stdout)
    assert saved["objective"] == json.loads(done.stdout)["objective"]
    assert "compiling" not in done.stderr, "the local run's kernels were shipped"

    application = hadoop.application(done.stderr)
    facts = [application[name] for name in ("finalStatus", "name", "queue", "applicationTags")]
    assert facts == ["SUCCEEDED", "nightly", "root.research", "ctr"]
    [history] = find_files(
        [f"hdfs:///tmp/hadoop-yarn/staging/history/*/*/job{application['id'][11:]}*.jhist"]
    )
    assert b"rows read" in get(history.uri)


def test_fifty_workers_are_asked_for_and_those_that_fit_train(hadoop, survey):
    folder, expected = survey
    flags = ["--l2", 1, "--workers", 50, "--memory", "1.25g", "--json"]
    done = on_yarn("train", f"{folder}/large.libsvm", "-o", f"{folder}/model", *flags)
    run = same_fit(done, expected)
    assert "running on 4 of the 50 workers asked for" in done.stderr
    # Two on each node. Blocks assigned blindly would be local half the time.
    assert run["read_locally"] > 0.6
    hadoop.application(done.stderr)


def test_predictions_are_part_files_in_input_order(survey):
    folder, _ = survey
    inputs = [f"{folder}/local-model", f"{folder}/large.libsvm", f"{folder}/small/00*"]
    expected = terafit("predict", *inputs).stdout
    on_yarn("predict", *inputs, "-o", f"{folder}/predictions", "--workers", 2)
    parts = find_files([f"{folder}/predictions"])
    assert len(parts) > 10
    assert b"".join(get(part.uri) for part in parts).decode() == expected
    assert storage_of(folder).stat(f"{folder}/predictions/_SUCCESS")


def test_metrics_are_merged_on_the_nodes_own_python_and_through_libhdfs(
    survey, libhdfs, tmp_path, monkeypatch
):
    folder, _ = survey
    inputs = [f"{folder}/local-model", f"{folder}/large.libsvm.gz", f"{folder}/large.libsvm", "--json"]
    expected = json.loads(terafit("evaluate", *inputs).stdout)
    home = Path(shutil.which("hadoop")).parent.parent
    # With no WebHDFS to fall back on, a worker that reads anything has loaded libhdfs.
    [unused] = free_addresses("127.0.0.1", ["port"]).values()
    closed = ["--jobconf", "dfs.http.policy=HTTPS_ONLY", "--jobconf", f"dfs.namenode.https-address={unused}"]
    conf = {"runners": {"hadoop": {"cmdenv": {**libhdfs, "HADOOP_HOME": str(home)}}}}
    (tmp_path / "mrjob.conf").write_text(json.dumps(conf))
    monkeypatch.setenv("MRJOB_CONF", str(tmp_path / "mrjob.conf"))
    flags = ["--workers", 2, "--python", sys.executable, "--memory", "1.25g", *closed]
    done = on_yarn("evaluate", *inputs, *flags)
    merged = json.loads(done.stdout)
    assert "workers asked for" not in done.stderr, "both took part"
    for metric in ("rows", "log_loss", "auc", "accuracy"):
        assert merged[metric] == pytest.approx(expected[metric], rel=1e-9)


def test_a_workers_error_reaches_the_terminal(hadoop, hdfs_folder):
    good = b"1 1:1\n0 2:1\n" * 200_000
    put(f"{hdfs_folder}/rows.libsvm", good + b"1 7:seven\n" + good)
    put(f"{hdfs_folder}/model", b"an older model")
    done = on_yarn("train", f"{hdfs_folder}/rows.libsvm", "-o", f"{hdfs_folder}/model", status=3)
    assert f"{hdfs_folder}/rows.libsvm" in done.stderr
    assert "400001" in done.stderr.replace(",", "")
    assert get(f"{hdfs_folder}/model") == b"an older model"
    hadoop.application(done.stderr)


def test_one_large_gzip_file_whose_cache_is_three_times_the_container(hadoop, hdfs_folder):
    container_mb, copies = 640, 950
    generator = np.random.default_rng(0)
    labels = generator.integers(2, size=1000)
    words = generator.choice([f"{letter}:{n}" for letter in "abcdefghij" for n in (2, 3)], (1000, 250))
    # The date needs float64, so the cache grows by nine bytes for every four of text.
    rows = "".join(
        f"{label} |f day:20240131 {' '.join(row)}\n" for label, row in zip(labels, words, strict=True)
    )
    put(f"{hdfs_folder}/rows.vw.gz", gzip.compress(rows.encode()) * copies)

    largest, ended = [0], threading.Event()

    def watch_disk():
        while not ended.wait(0.5):
            for pid in hadoop.processes("appcache"):
                with contextlib.suppress(OSError):  # The cache's files have no names.
                    files = [file.stat() for file in Path(f"/proc/{pid}/fd").iterdir()]
                    largest.append(sum(file.st_size for file in files if not file.st_nlink))

    threading.Thread(target=watch_disk).start()
    try:
        flags = ["--l2", 1, "--memory", container_mb, "--json"]
        done = on_yarn("train", f"{hdfs_folder}/rows.vw.gz", "-o", f"{hdfs_folder}/model", *flags)
    finally:
        ended.set()
        storage_of(hdfs_folder).remove(hdfs_folder)
    summary = json.loads(done.stdout)
    assert (summary["rows"], summary["converged"], summary["run"]["recoveries"]) == (1000 * copies, True, 0)
    assert max(largest) >= 3 * container_mb << 20


@pytest.mark.parametrize(
    ("command", "metric", "within"),
    [
        ("train --model boosting --trees 10", "log_loss", 1e-9),
        ("train --model kernel-svm", "hinge_loss", 1e-2),
        ("cluster -k 4 --tol 0", "inertia", 1e-6),
        ("topics -k 4 --passes 200", "perplexity", 0.01),
        ("tune --model forest --trees 9 --trials 4", "log_loss", 1e-9),
    ],
    ids=["boosting", "kernel-svm", "kmeans", "lda", "tune"],
)
def test_every_family_fits_as_it_does_locally(survey, hdfs_folder, tmp_path, command, metric, within):
    rows = f"{survey[0]}/small/0[0-4]*"
    terafit(*command.split(), rows, "-o", tmp_path / "model")
    flags = ["--workers", 2, "--memory", "1.25g", "--json"]  # Of the trees' default size, only one would fit.
    done = on_yarn(*command.split(), rows, "-o", f"{hdfs_folder}/model", *flags)
    assert json.loads(done.stdout)["run"]["workers"] == 2
    local, remote = (
        json.loads(terafit("evaluate", f"{folder}/model", rows, "--json").stdout)[metric]
        for folder in (tmp_path, hdfs_folder)
    )
    assert remote == pytest.approx(local, rel=within)
