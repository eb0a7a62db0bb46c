"""Nothing is staged or started by a dry run, or by a command that is wrong."""

import json

import pyarrow as pa
import pytest
from click.testing import CliRunner
from deltalake import write_deltalake

from terafit.cli import terafit
from terafit.commands.dispatch import Commands
from terafit.deploy.emr.cluster import Cluster
from terafit.learner.data.storage import aws
from terafit.learner.errors import DataError, OptionError
from tests.deploy.emr.account import recorded_clusters
from tests.learner.data.lakes.lake_rows import copy_to


@pytest.fixture
def command(account):
    account.put("rows.vw", b"1 | a\n-1 | b\n" * 20)
    account.put("bad.vw", b"1 | a\nwhat is | b:c\n")
    account.put("precious/notes.txt", b"keep")
    Commands().train(account.uri("rows.vw"), account.uri("model"), l2=1)
    before = account.keys()

    def command(line):
        arguments = line.replace("@", account.uri("")).split()
        result = CliRunner().invoke(terafit, arguments)
        assert (account.keys(), recorded_clusters()) == (before, [])
        if result.exception:
            raise result.exception
        return result.stdout

    return command


def test_s3a_and_s3n_reach_emr_as_s3(command, account):
    a, n = f"s3a://{account.name}", f"s3n://{account.name}"
    for flags in "", f"--staging {a}/runs --log-uri {n}/logs":
        request = command(f"train {a}/rows.vw -o {n}/new --prior {a}/model --runner emr --dry-run {flags}")
        assert json.loads(request)["LogUri"].startswith(account.uri("logs" if flags else "_terafit/"))
        assert "s3a:" not in request and "s3n:" not in request
    with pytest.raises(OptionError, match="is also the input"):
        command(f"train {a}/rows.vw -o {n}/rows.vw --runner emr")


@pytest.mark.parametrize(
    "line", ["train @rows.vw -o @new", "predict @model @rows.vw -o @new", "evaluate @model @rows.vw"]
)
def test_a_dry_run_prints_a_request_that_emr_takes(command, line):
    flags = (
        "--runner emr --dry-run --spot --instance-count 3 --tag team=ads --deadline 600 --region us-east-1"
    )
    request = json.loads(command(f"{line} {flags}"))
    assert request["Name"].startswith(f"terafit {line.split()[0]} ")
    assert request["Steps"][0]["HadoopJarStep"]["Args"][-1] == "600"
    started = aws.client("emr").run_job_flow(**request)
    assert {"Key": "team", "Value": "ads"} in Cluster.describe(started["JobFlowId"], None).fields["Tags"]


@pytest.mark.parametrize(
    ("line", "kind", "message"),
    [
        ("train @absent.vw -o @new", DataError, "no such file"),
        ("train @bad.vw -o @new", DataError, "line 2"),
        ("train @rows.vw -o @new --l2 -1", OptionError, "--l2"),
        ("train @rows.vw -o @new --workers 0", OptionError, "--workers"),
        ("train @rows.vw -o @new --instance-count 0", OptionError, "--instance-count"),
        ("train @rows.vw -o here", OptionError, "here: .* must be on s3://"),
        ("train @rows.vw -o @new --init here", OptionError, "here: .* must be on s3://"),
        ("train hdfs:///rows -o @new --cluster-id j-1 --l2 -1", OptionError, "--l2"),
        ("predict @model @rows.vw", OptionError, "give -o"),
        ("predict @model @rows.vw -o @precious", OptionError, "holds more than"),
        ("evaluate @rows.vw @rows.vw", DataError, "model"),
    ],
)
def test_a_wrong_command_fails_before_anything_is_billed(command, line, kind, message):
    with pytest.raises(kind, match=message):
        command(f"{line} --runner emr")


def test_disks_are_sized_for_the_selected_partitions(account, monkeypatch):
    monkeypatch.setattr("terafit.deploy.emr.request._CACHE_PER_INPUT_BYTE", 2**30)
    for day, rows in (1, 100), (2, 5):
        account.put(f"logs/day={day}/rows.vw", b"1 | a\n0 | b\n" * rows)
    line = f"train {account.uri('logs')} -o {account.uri('new')} --runner emr --dry-run --instance-count 1"
    printed = CliRunner().invoke(terafit, [*line.split(), "--where", "day = 2"]).stdout
    assert f'"SizeInGB": {64 + 5 * 12}' in printed


def test_the_nodes_install_the_libraries_of_tables_only_for_a_table(account, tmp_path):
    write_deltalake(tmp_path, pa.table({"label": [0, 1] * 20, "x": [0.5, 2.5] * 20}))
    copy_to(tmp_path, account.uri("table"))
    account.put("rows.vw", b"1 | a\n0 | b\n" * 20)
    for name in "table", "rows.vw":
        line = f"train {account.uri(name)} -o {account.uri('new')} --runner emr --dry-run"
        [action] = json.loads(CliRunner().invoke(terafit, line).stdout)["BootstrapActions"]
        arguments = " ".join(action["ScriptBootstrapAction"]["Args"])
        assert ("--extra lakes" in arguments) == ("--pin deltalake==" in arguments) == (name == "table")


@pytest.mark.parametrize("flag", ["--dry-run", "--spot", "--cluster-id j-1"])
def test_the_flags_need_the_runner(command, flag):
    with pytest.raises(OptionError, match=f"{flag.split()[0]} needs --runner emr"):
        command(f"train @rows.vw -o @new {flag}")
