"""The submitter, the step and `terafit emr` together, with calls that stand for each way a run can end."""

import gzip
import json
import signal
from dataclasses import asdict
from pathlib import Path

import pytest
from botocore.awsrequest import AWSResponse
from botocore.exceptions import ClientError, EndpointConnectionError
from click.testing import CliRunner

from terafit.cli.emr import emr
from terafit.deploy.emr import submit
from terafit.deploy.emr.cluster import Cluster, Step
from terafit.deploy.emr.folder import CALL, OUTPUT, Call, RunFolder
from terafit.deploy.emr.options import EmrOptions
from terafit.learner.data.storage import aws
from terafit.learner.errors import ClusterError, DataError, OptionError, TerafitError
from tests.aws import REGION
from tests.deploy.emr.account import (
    in_background,
    recorded_clusters,
    someone_elses_cluster,
    submitted_cluster,
    wait_for,
)


@pytest.fixture
def said():
    return []


@pytest.fixture
def prepare(account, node, monkeypatch):
    monkeypatch.setattr(submit, "MAX_POLL_SECONDS", 0.1)

    def prepare(name, *arguments, **options):
        call = Call(f"tests.deploy.emr.calls:{name}", list(arguments), {"bits": 18})
        options = EmrOptions(install_dir=str(node.prefix), **options)
        return submit.prepare(call, name, [], [account.uri("model")], options)

    node.skip_installing()
    return prepare


@pytest.fixture
def start(prepare, said):
    def start(*arguments, **options):
        return in_background(submit.run, prepare(*arguments, **options), said.append), submitted_cluster()

    return start


def command(*arguments):
    return CliRunner().invoke(emr, arguments, catch_exceptions=False).output


def test_a_run_returns_its_summary_relays_its_output_and_ends_its_cluster(start, node, said):
    run, cluster = start("echo", "it's $HOME", instance_count=3)
    assert cluster.id in command("status")
    assert "no output yet" in command("logs", cluster.id)
    assert "pass 1" in node.step(cluster).stdout
    options = {"bits": 18, "workers": 3, "threads": 8, "python": f"{node.prefix}/venv/bin/python"}
    assert run.result(30)["options"] == options
    assert run.result()["arguments"] == ["it's $HOME"]
    assert (said.count("reading"), said.count("pass 1"), cluster.state) == (1, 1, "TERMINATED")
    assert 'finished: {"rows": 5}' in command("status", cluster.id)
    assert command("logs", cluster.id) == "reading\npass 1\n"
    assert "no cluster" in command("status")


@pytest.mark.parametrize(
    ("name", "kind", "message"),
    [
        ("reject", DataError, "line 7: the label is not a number"),
        ("crash", ClusterError, "signal 9 (Killed), as when the primary node runs out of memory"),
        ("slip", TerafitError, "the driver failed: KeyError"),
    ],
)
def test_a_failure_comes_back_with_its_kind_and_cause(start, node, name, kind, message):
    run, cluster = start(name)
    assert node.step(cluster).returncode == kind.exit_code
    assert type(run.exception(30)) is kind
    assert message in str(run.exception())
    assert message in command("status", cluster.id)
    assert cluster.state == "TERMINATED"


def test_the_result_outranks_the_step_state_of_emr_which_fails_a_step_for_any_failed_job(
    start, node, monkeypatch
):
    monkeypatch.setattr(submit, "STEP_END_SECONDS", 60)
    run, cluster = start("echo")
    node.run(*cluster.steps[0].args)
    cluster.steps[0].state = "FAILED"
    assert run.result(30)["arguments"] == []


def test_the_deadline_ends_the_step_with_no_submitter_there(prepare, node):
    def close_the_laptop(_):
        raise SystemExit

    with pytest.raises(SystemExit):
        submit.run(prepare("hang", deadline=4), close_the_laptop)
    cluster = submitted_cluster()
    assert cluster.state != "TERMINATED"
    assert node.step(cluster).returncode == ClusterError.exit_code
    assert "stopped at its --deadline of 4 s" in command("status", cluster.id)
    assert command("logs", cluster.id) == "waiting\nending the application\n"


def staged(s3, name, *arguments):
    folder = RunFolder(s3.uri("run"))
    folder.write(
        CALL, json.dumps(asdict(Call(f"tests.deploy.emr.calls:{name}", list(arguments), {}))).encode()
    )
    return folder


def test_a_driver_that_will_not_stop_is_killed_with_its_children(s3, node, tmp_path):
    node.skip_installing()
    folder, pid_file = staged(s3, "freeze", str(tmp_path / "pid")), tmp_path / "pid"
    program = "import sys, terafit.deploy.emr.step as s; s.GRACE_SECONDS = 0.2; s.main(*sys.argv[1:])"
    step = node.start(node.prefix / "venv/bin/python", "-c", program, folder.uri, "300")
    status = Path("/proc", wait_for(lambda: pid_file.exists() and pid_file.read_text()), "stat")
    step.send_signal(signal.SIGTERM)
    assert "the step was cancelled" in step.communicate(timeout=60)[0]
    assert folder.result().error["text"] == "the step was cancelled"
    wait_for(lambda: not status.exists() or ") Z" in status.read_text(), 10)


def test_a_failed_bootstrap_shows_what_pip_said(start, node):
    run, cluster = start("echo")
    assert node.bootstrap(cluster).returncode == 1  # The node's index is empty.
    with pytest.raises(ClusterError, match=r"(?s)TERMINATED_WITH_ERRORS.*boto3.*need --wheelhouse"):
        run.result(30)
    assert "need --wheelhouse" in command("logs", cluster.id)


def test_a_step_that_never_reported_shows_the_reason_and_log_that_emr_kept(start, account):
    run, cluster = start("echo", log_uri=account.uri("logs"))
    step = cluster.steps[0]
    account.put(f"logs/{cluster.id}/steps/{step.id}/stderr.gz", gzip.compress(b"python: not found\n"))
    step.last_state_change_reason, step.state = "exit code 127", "FAILED"
    with pytest.raises(ClusterError, match=r"exit code 127\n  python: not found"):
        run.result(30)
    assert cluster.state == "TERMINATED"


def test_a_dead_node_shows_the_reason_of_the_cluster_and_the_log_of_that_node(account):
    reason = "On the master instance (i-0a1b), bootstrap action 1 returned a non-zero return code"
    status = {"State": "TERMINATED_WITH_ERRORS", "StateChangeReason": {"Message": reason}}
    cluster = Cluster("j-1", None, {"Status": status, "LogUri": f"s3n://{account.name}/logs/"})
    account.put("logs/j-1/node/i-0a1b/bootstrap-actions/1/stderr.gz", gzip.compress(b"Access Denied\n"))
    cause = cluster.cause(Step("s-1", {"State": "CANCELLED"}, RunFolder(account.uri("run"))))
    assert cause.endswith(f"{reason}\n  Access Denied")


def fail_describing(*errors):
    remaining = list(errors)

    def fail(**_):
        if remaining:
            raise remaining.pop(0)

    aws.client("emr", REGION).meta.events.register("before-call.emr.DescribeCluster", fail)


def test_following_outlasts_a_lost_connection_and_shows_output_as_it_comes(start, said):
    fail_describing(*[EndpointConnectionError(endpoint_url="emr")] * 3)
    run, cluster = start("echo")
    folder = RunFolder(cluster.steps[0].args[-2])
    folder.write(OUTPUT, b"pass 1\npass")
    wait_for(lambda: "pass 1" in said)
    folder.write(OUTPUT, b"pass 1\npass 2\n")
    wait_for(lambda: "pass 2" in said)
    assert sum("still trying to reach AWS" in line for line in said) == 1
    assert "shutting down" in command("terminate", cluster.id)
    with pytest.raises(ClusterError, match="is TERMINATED"):
        run.result(30)


def test_expired_credentials_leave_the_run_going(start):
    fail_describing(ClientError({"Error": {"Code": "ExpiredToken", "Message": "expired"}}, "DescribeCluster"))
    run, cluster = start("echo")
    with pytest.raises(ClusterError, match=f"expired.*It goes on: see `terafit emr status {cluster.id}"):
        run.result(30)
    assert cluster.state != "TERMINATED"


def test_a_cluster_that_never_answers_is_ended(start, monkeypatch):
    monkeypatch.setattr(submit, "SETUP_MINUTES", 0)
    run, cluster = start("echo", deadline=0.3)
    with pytest.raises(ClusterError, match="no result"):
        run.result(30)
    assert cluster.state == "TERMINATED"


def test_ctrl_c_ends_a_new_cluster(prepare, said):
    submission = prepare("echo")
    fail_describing(KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        submit.run(submission, said.append)
    assert submitted_cluster().state == "TERMINATED"


def test_ctrl_c_on_a_running_cluster_cancels_only_the_step(prepare, said):
    cluster = someone_elses_cluster()
    submission = prepare("echo", cluster_id=cluster.id)
    fail_describing(KeyboardInterrupt())
    cancelled = []

    def cancel(params, **_):  # moto lacks CancelSteps.
        cancelled.append(json.loads(params["body"]))
        return AWSResponse("", 200, {}, None), {}

    aws.client("emr", REGION).meta.events.register("before-call.emr.CancelSteps", cancel)
    with pytest.raises(KeyboardInterrupt):
        submit.run(submission, said.append)
    assert cancelled == [{"ClusterId": cluster.id, "StepIds": [cluster.steps[0].id]}]
    assert cluster.state == "RUNNING"


def test_a_start_whose_answer_is_lost_is_not_repeated(prepare, said, monkeypatch):
    submission = prepare("echo")

    def lose_the_answer(*_):
        raise RuntimeError("moto answers 500, with the cluster already started")

    monkeypatch.setattr("moto.emr.models.ElasticMapReduceBackend.add_tags", lose_the_answer)
    with pytest.raises(ClusterError, match="may have started all the same"):
        submit.run(submission, said.append)
    assert len(recorded_clusters()) == 1


def test_terminate_spares_a_strangers_cluster_unless_forced(account):
    cluster = someone_elses_cluster()
    assert cluster.id not in command("status")
    with pytest.raises(ClusterError, match="has no step from terafit"):
        command("logs", cluster.id)
    with pytest.raises(OptionError, match="--force"):
        command("terminate", cluster.id)
    assert cluster.state != "TERMINATED"
    command("terminate", cluster.id, "--force")
    assert cluster.state == "TERMINATED"


def test_stage_prints_an_action_whose_files_are_there(account):
    (action,) = json.loads(command("stage", account.uri("tools/")))
    assert [action["Path"], action["Args"][0]] == [account.uri(key) for key in account.keys("tools/")]
