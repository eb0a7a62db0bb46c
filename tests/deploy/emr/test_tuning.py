"""`terafit tune --runner emr`: what moto records is run here, against the real test Hadoop."""

import json
import sys

import pandas as pd
import pytest

from terafit.commands import Commands
from terafit.learner.errors import OptionError
from tests.deploy.emr.account import recorded_clusters, someone_elses_cluster
from tests.deploy.emr.test_end_to_end import cluster_of, finish, primary_node, start  # noqa: F401


def test_a_cluster_searches_and_the_table_and_report_come_home(account, primary_node, clicks, tmp_path):  # noqa: F811
    data, cluster = account.put("rows.vw", (clicks / "test.vw").read_bytes()), someone_elses_cluster()
    primary_node.skip_installing()
    emr = "--runner", "emr", "--cluster-id", cluster.id, "--install-dir", primary_node.prefix, "--workers", 2
    files = "-o", account.uri("model"), "--table", tmp_path / "trials.csv", "--report", tmp_path / "page.html"
    search = "--l2", "1,10,100,1000", "--parallel", "trials", "--python", sys.executable, "--json"
    submitter = start("tune", data, *files, *search, *emr)
    done = primary_node.step(cluster_of(submitter))
    assert done.returncode == 0, done.stdout
    summary = json.loads(finish(submitter)[0])
    local = Commands().tune(clicks / "test.vw", tmp_path / "model", l2=[1, 10, 100, 1000]).summary
    assert summary["tuning"]["best"] == local["tuning"]["best"]
    assert summary["objective"] == pytest.approx(local["objective"], rel=1e-4)
    assert pd.read_csv(tmp_path / "trials.csv")["l2"][0] == local["l2"]
    assert "Trials by --l2" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("data", ["s3", "hdfs:///rows"])
def test_a_wrong_range_fails_before_anything_is_billed(account, data):
    data = account.put("rows.vw", b"1 | a\n-1 | b\n" * 20) if data == "s3" else data
    with pytest.raises(OptionError, match="--l2 must be"):
        Commands().tune(data, account.uri("model"), l2="-1:1", runner="emr", cluster_id="j-1")
    assert not recorded_clusters()
