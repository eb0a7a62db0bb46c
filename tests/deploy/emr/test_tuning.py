"""`terafit tune --runner emr`, against moto. A worker in this process stands in for the cluster's."""

import json
import pkgutil

import pandas as pd
import pytest

from terafit.commands.dispatch import Commands
from terafit.deploy.emr import submit
from terafit.learner.data.storage import aws
from terafit.learner.errors import OptionError
from terafit.learner.models.model_file import load_model
from tests.deploy.emr.account import recorded_clusters


def test_a_cluster_searches_and_the_table_and_report_come_home(account, clicks, tmp_path, monkeypatch):
    def run(submission, note):
        aws.client("emr").run_job_flow(**submission.request)
        call = submission.call
        assert call.options["runner"] == "hadoop"
        here = {"runner": "inline", "workers": 1, "threads": None, "python": None}
        value = pkgutil.resolve_name(call.function)(*call.arguments, **call.options | here)
        return json.loads(json.dumps(value))

    monkeypatch.setattr(submit, "run", run)
    source, penalties = account.put("rows.vw", (clicks / "test.vw").read_bytes()), [1, 10, 100, 1000]
    files = {"table": tmp_path / "trials.csv", "report": tmp_path / "page.html"}
    Commands().tune(source, account.uri("model"), l2=penalties, runner="emr", **files)
    local = Commands().tune(clicks / "test.vw", tmp_path / "model", l2=penalties).summary
    assert load_model(account.uri("model")).summary["tuning"] == local["tuning"]
    assert pd.read_csv(tmp_path / "trials.csv")["l2"][0] == local["l2"]
    assert "Trials by --l2" in (tmp_path / "page.html").read_text()
    assert recorded_clusters()[-1].name.startswith("terafit tune ")


@pytest.mark.parametrize("source", ["s3", "hdfs:///rows"])
def test_a_wrong_range_fails_before_anything_is_billed(account, source):
    source = account.put("rows.vw", b"1 | a\n-1 | b\n" * 20) if source == "s3" else source
    with pytest.raises(OptionError, match="--l2 must be"):
        Commands().tune(source, account.uri("model"), l2="-1:1", runner="emr", cluster_id="j-1")
    assert not recorded_clusters()
