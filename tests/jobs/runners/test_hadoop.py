"""The hadoop runner on the real test cluster, with a toy task whose pace the tests set."""

import json
import os
import re
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from terafit.deploy.packing import pack_environment
from terafit.jobs.driver import run
from terafit.jobs.runners.hadoop.command import streaming_command
from terafit.jobs.runners.hadoop.rest import resource_manager_urls
from terafit.jobs.runners.hadoop.runner import HadoopRunner
from terafit.jobs.where import Where
from terafit.learner.data.storage import hadoop_install, storage_of
from terafit.learner.errors import ClusterError, OptionError, ResourceError
from tests.conftest import ROOT
from tests.jobs import toy

ENDLESS = {"rounds": 10_000, "round_seconds": 0.1}
GREEDY = """
import time
def Task(settings, context):
    held = b"x" * (2100 << 20)
    time.sleep(30)
"""


def run_packed(spec, splits, where, **more):
    return run(spec, splits, pack_environment(where, print), **more)


def on_yarn(numbers, **more):
    finding_toy = [f"mapreduce.map.env.PYTHONPATH={ROOT}"]
    return numbers.run(call=run_packed, runner="hadoop", jobconf=finding_toy, **more)


@pytest.fixture
def numbers(hadoop, tmp_path):
    return toy.Numbers(tmp_path / "numbers")


class Watcher(toy.Recorder):
    def __init__(self, at_first_round=None):
        super().__init__()
        self.at_first_round = at_first_round

    @property
    def text(self):
        return "\n".join(self.notes)

    def round(self, progress):
        if self.at_first_round and not self.rounds:
            self.at_first_round(re.search(r"application_\d+_\d+", self.text)[0])
        super().round(progress)


def workers_of(hadoop, application):
    commands = hadoop.processes(application)
    return [pid for pid, words in commands.items() if "--mapper" in words and "python" in Path(words[0]).name]


def hdfs_leftovers(application):
    """The job's staging files, but for the empty markers that a dying master may still write."""
    job = application["id"].replace("application", "job")
    staging = f"hdfs:///tmp/hadoop-yarn/staging/{hadoop_install.user()}/.staging/{job}"
    return [file for file in storage_of("hdfs://").walk(staging) if file.size]


def others_can_read(path, top):
    folders = [folder for folder in path.parents if folder.is_relative_to(top)]
    return path.stat().st_mode & stat.S_IROTH and all(f.stat().st_mode & stat.S_IXOTH for f in folders)


def test_a_killed_container_is_made_up_for_and_the_secret_stays_private(hadoop, numbers):
    seen = {}

    def look_and_kill(application):
        worker = workers_of(hadoop, application)[0]
        folder = Path(f"/proc/{worker}/cwd").resolve()
        token = (folder / "token.json").resolve()
        seen["secret"] = json.loads(token.read_text())["secret"]
        assert not others_can_read(token, hadoop.home / "data")
        for pid, words in hadoop.processes(application).items():
            assert seen["secret"] not in " ".join(words) + Path(f"/proc/{pid}/environ").read_text()
        assert seen["secret"] not in (folder / "job.xml").read_text()
        staged = f"/tmp/hadoop-yarn/staging/*/.staging/{application.replace('application', 'job')}"
        assert hadoop.hadoop("fs", "-stat", "%a", staged, f"{staged}/files/token.json").split() == [
            "700",
            "600",
        ]
        os.killpg(os.getpgid(worker), signal.SIGKILL)

    watcher = Watcher(look_and_kill)
    result = on_yarn(numbers, workers=2, listener=watcher, settings={"rounds": 40, "round_seconds": 0.2})
    numbers.check(result, rounds=40)
    assert result.recoveries == 1
    assert "lost worker" in watcher.text
    application = hadoop.application(watcher.text)
    assert application["finalStatus"] == "SUCCEEDED"
    assert not hdfs_leftovers(application)
    logs = [*hadoop.logs.glob("*.log"), *hadoop.logs.glob(f"containers/{application['id']}/*/*")]
    assert not [log for log in logs if seen["secret"] in log.read_text(errors="replace")]


def test_a_deadline_kills_the_application(hadoop, numbers):
    watcher = Watcher()
    with pytest.raises(ClusterError, match="deadline of 12 s"):
        on_yarn(numbers, deadline=12, listener=watcher, settings=ENDLESS)
    application = hadoop.application(watcher.text)
    assert application["finalStatus"] == "KILLED"
    assert not hdfs_leftovers(application)


@pytest.mark.parametrize(
    ("number", "final_status"), [(signal.SIGINT, "KILLED"), (signal.SIGKILL, "SUCCEEDED")]
)
def test_nothing_runs_on_without_the_driver(hadoop, tmp_path, number, final_status):
    script = f"""
from tests.jobs.runners.test_hadoop import *
signal.signal(signal.SIGINT, signal.default_int_handler)
watcher = Watcher(lambda application: print(application, flush=True))
on_yarn(toy.Numbers({str(tmp_path / "numbers")!r}), listener=watcher, settings=ENDLESS)
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT, process_group=0, **pipes) as driver:
        name = next((line.strip() for line in driver.stdout if line.startswith("application_")), None)
        assert name, driver.stderr.read()
        running = workers_of(hadoop, name)
        os.killpg(driver.pid, number)
    assert len(running) == 1
    assert driver.returncode == -number
    # With nobody left to kill it, the application ends because its tasks do.
    assert hadoop.application(name)["finalStatus"] == final_status


def test_a_container_that_outgrows_its_memory_ends_the_run(hadoop, numbers, tmp_path):
    (tmp_path / "greedy.py").write_text(GREEDY)
    watcher = Watcher()
    with pytest.raises(ResourceError, match=r"physical memory .* raise --memory"):
        on_yarn(numbers, task=f"{tmp_path / 'greedy.py'}:Task", memory=2048, listener=watcher)
    assert hadoop.application(watcher.text)["finalStatus"] == "KILLED"


def test_a_python_that_the_nodes_lack_is_named(numbers):
    with pytest.raises(ClusterError, match="/no/such python: not found"):
        on_yarn(numbers, python="/no/such python")


def test_a_job_that_yarn_refuses_gives_its_reason(numbers):
    with pytest.raises(ClusterError, match="unknown queue: nightly"):
        on_yarn(numbers, queue="nightly")


def test_containers_are_sized_from_the_task_within_the_clusters_limit(hadoop):
    def memory(**where):
        return HadoopRunner(Where(runner="hadoop", **where)).memory >> 20

    assert memory() < 1024 < memory(task_bytes=1 << 30) < 2048
    assert (
        memory(task_bytes=1 << 40) == memory(memory=3072) == memory(jobconf=["mapreduce.map.memory.mb=3072"])
    )
    with pytest.raises(OptionError, match="limit is 3072 MB"):
        memory(memory=4096)
    with pytest.raises(OptionError, match="too small"):
        memory(memory=256)


def test_flags_override_mrjob_conf_which_overrides_defaults(hadoop, tmp_path, monkeypatch):
    jobconf = {"mapreduce.job.name": "ours", "mapreduce.job.queuename": "a", "mapreduce.map.memory.mb": 2048}
    options = {"jobconf": jobconf, "python_bin": "/opt/py", "cmdenv": {"TZ": "UTC"}, "setup": ["true"]}
    (tmp_path / "mrjob.conf").write_text(json.dumps({"runners": {"hadoop": options}}))
    monkeypatch.setenv("MRJOB_CONF", str(tmp_path / "mrjob.conf"))
    where = pack_environment(Where(runner="hadoop", queue="b"), pytest.fail)
    jobconf = HadoopRunner(where)._jobconf
    command = streaming_command(where, jobconf, tmp_path / "token", None, "hdfs:///in", "hdfs:///out")
    wanted = {
        "mapreduce.job.name=ours",
        "mapreduce.job.queuename=b",
        "mapreduce.map.memory.mb=2048",
        "TZ=UTC",
    }
    assert wanted <= set(command)
    assert re.search(r"setup-wrapper.sh sh task.sh /opt/py job.py", command[-1])

    (tmp_path / "mrjob.conf").write_text("runners: [")
    with pytest.raises(OptionError, match=r"cannot use mrjob\.conf"):
        HadoopRunner(where)


def test_without_hadoop_the_error_says_so(monkeypatch):
    monkeypatch.setattr(hadoop_install, "homes", list)
    with pytest.raises(ClusterError, match="needs the `hadoop` command"):
        HadoopRunner(Where(runner="hadoop"))


def test_resource_managers_follow_from_the_configuration():
    settings = {
        "ha.rm-ids": "a, b",
        "hostname.a": "one",
        "hostname.b": "two",
        "webapp.address.b": "0.0.0.0:80",
    }
    urls = resource_manager_urls({f"yarn.resourcemanager.{name}": value for name, value in settings.items()})
    assert urls == ["http://one:8088", "http://two:80"]
