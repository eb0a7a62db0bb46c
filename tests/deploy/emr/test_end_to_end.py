"""`--runner emr` as a user types it. What moto records is run here, against the real test Hadoop."""

import gzip
import json
import os
import subprocess
import sys

import numpy as np
import pytest

from terafit.deploy.emr.wheel import zip_wheel
from terafit.deploy.runtime import dependencies
from tests.deploy.emr.account import TOOLS, recorded_clusters, someone_elses_cluster, wait_for
from tests.jobs.survey import ROWS, survey_lines


def start(*arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([TOOLS / "terafit", *map(str, arguments)], **pipes)


def finish(process, status=0):
    output, messages = process.communicate(timeout=300)
    assert process.returncode == status, messages
    return output, messages


def cluster_of(submitter):
    wait_for(lambda: submitter.poll() is not None or any(cluster.steps for cluster in recorded_clusters()))
    assert submitter.poll() is None, submitter.stderr.read()
    return recorded_clusters()[-1]


def fill_index(folder):
    """Makes wheels of the installed dependencies again, so that pip installs them with no network."""
    for distribution in dependencies():
        (record,) = (
            str(file)
            for file in distribution.files
            if file.match("*.dist-info/RECORD") and len(file.parts) == 2
        )
        files = {
            str(file): file.read_binary()
            for file in distribution.files
            if file.parts[0] != ".." and file.suffix not in (".pyc", ".h") and "tests" not in file.parts
        }
        del files[record]
        name = record.removesuffix(".dist-info/RECORD")
        (folder / f"{name}-py3-none-any.whl").write_bytes(zip_wheel(files, record))


@pytest.fixture
def primary_node(node, hadoop):
    node.variables["PATH"] = os.pathsep.join([str(node.folder / "bin"), str(hadoop.home / "bin"), os.defpath])
    return node


@pytest.fixture
def survey(account):
    return account.put("survey.libsvm.gz", gzip.compress(b"".join(survey_lines())))


def test_a_transient_cluster_trains_the_model_of_a_local_run(account, primary_node, survey, tmp_path):
    node, model = primary_node, account.uri("models/survey")
    emr = ["--runner", "emr", "--instance-type", "m6g.xlarge", "--install-dir", node.prefix]
    submitter = start("train", survey, "-o", model, "--l2", 1, "--json", *emr)
    local = start("train", survey, "-o", tmp_path / "local", "--l2", 1, "--json")
    fill_index(node.index)
    cluster = cluster_of(submitter)
    for done in (node.bootstrap(cluster), node.step(cluster)):
        assert done.returncode == 0, done.stdout
    output, messages = finish(submitter)

    expected = json.loads(finish(local)[0])
    saved = json.loads(finish(start("inspect", model, "--json"))[0])
    for summary in (json.loads(output), saved):
        assert summary["objective"] == pytest.approx(expected["objective"], rel=1e-4)
        assert summary["rows"] == ROWS
    assert cluster.state == "TERMINATED"
    assert node.sudo_calls()[0].startswith("shutdown -h +390 ")
    log = finish(start("emr", "logs", cluster.id))[0]
    assert log
    assert set(log.splitlines()) <= set(messages.splitlines())
    assert "packing" not in log


def test_a_running_cluster_predicts_and_stays_up(account, primary_node, survey, tmp_path):
    node, model, cluster = primary_node, account.uri("model"), someone_elses_cluster()
    finish(start("train", survey, "-o", model, "--l2", 1))
    folder = account.uri("it's $(here)/predictions")
    emr = ["--runner", "emr", "--cluster-id", cluster.id, "--install-dir", node.prefix]
    # Packing a Python for the other nodes is slow, and the hadoop runner's tests cover it.
    submitter = start("predict", model, survey, "-o", folder, "--python", sys.executable, *emr)
    fill_index(node.index)
    done = node.step(cluster_of(submitter))
    assert done.returncode == 0, done.stdout
    assert f"wrote {ROWS:,} predictions" in finish(submitter)[1]
    parts = [account.get(key) for key in account.keys("it's $(here)/predictions/part-")]
    expected = finish(start("predict", model, survey))[0]
    np.testing.assert_allclose(
        np.loadtxt(b"".join(parts).splitlines()), np.loadtxt(expected.splitlines()), atol=1e-6
    )
    assert (cluster.state, node.sudo_calls()) == ("RUNNING", [])
