"""An AWS account in moto, and the part of EMR that moto leaves out: a node that runs what it has recorded."""

import os
import shlex
import subprocess
import sys
import time
from concurrent.futures import Future
from pathlib import Path
from threading import Thread

from moto.core import DEFAULT_ACCOUNT_ID
from moto.emr.models import emr_backends

from terafit.learner.data.storage import aws, storage_of
from terafit.learner.runtime.compiled import FOLDER_VARIABLE, kernel_folder
from tests.aws import REGION
from tests.conftest import ROOT

TOOLS = Path(sys.executable).parent


def recorded_clusters():
    return list(emr_backends[DEFAULT_ACCOUNT_ID][REGION].clusters.values())


def someone_elses_cluster(release="emr-7.14.0"):
    aws.client("emr").run_job_flow(
        Name="warehouse", ReleaseLabel=release, Instances={"KeepJobFlowAliveWhenNoSteps": True}
    )
    return recorded_clusters()[-1]


def in_background(function, *arguments):
    future = Future()

    def run():
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return future


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value


def submitted_cluster():
    return wait_for(lambda: [cluster for cluster in recorded_clusters() if cluster.steps])[-1]


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


class Node:
    """A machine whose home, temporary files and package index are in one folder, and whose sudo only logs."""

    def __init__(self, folder):
        self.folder = folder
        self.prefix = folder / "opt" / "terafit"
        self.index = folder / "index"
        self.variables = {}
        for name in ("home", "tmp", "index"):
            (folder / name).mkdir(parents=True)
        write_script(folder / "bin" / "sudo", f'echo "$@" >> {shlex.quote(str(folder / "sudo.log"))}')
        write_script(folder / "bin" / "python3.11", f'exec {shlex.quote(sys.executable)} "$@"')
        (folder / "bin" / "aws").symlink_to(TOOLS / "aws")

    def environment(self):
        return {
            **{name: value for name, value in os.environ.items() if not name.startswith(("PIP_", "PYTHON"))},
            "PATH": f"{self.folder / 'bin'}{os.pathsep}{os.defpath}",
            "HOME": str(self.folder / "home"),
            "TMPDIR": str(self.folder / "tmp"),
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": self.index.as_uri(),
            "PIP_COMPILE": "0",
            FOLDER_VARIABLE: str(kernel_folder()),
            **self.variables,
        }

    def start(self, *command):
        place = {"env": self.environment(), "cwd": self.folder / "home"}
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **place)

    def run(self, *command):
        process = self.start(*command)
        output, _ = process.communicate(timeout=400)
        return subprocess.CompletedProcess(command, process.returncode, output)

    def sudo_calls(self):
        log = self.folder / "sudo.log"
        return log.read_text().splitlines() if log.exists() else []

    def skip_installing(self):
        """Stands this environment, with the tests' modules, in for the one that the action would make."""
        python = shlex.join(["env", f"PYTHONPATH={ROOT}", sys.executable])
        write_script(self.prefix / "venv" / "bin" / "python", f'exec {python} "$@"')

    def bootstrap(self, cluster):
        (action,) = aws.client("emr").list_bootstrap_actions(ClusterId=cluster.id)["BootstrapActions"]
        script = self.folder / "action"
        with storage_of("s3://").open(action["ScriptPath"]) as stream:
            script.write_bytes(stream.read())
        script.chmod(0o755)
        done = self.run(script, *action["Args"])
        if done.returncode:
            cluster.state, cluster.steps[-1].state = "TERMINATED_WITH_ERRORS", "CANCELLED"
        return done

    def step(self, cluster):
        step = cluster.steps[-1]
        config = aws.client("emr").describe_step(ClusterId=cluster.id, StepId=step.id)["Step"]["Config"]
        assert config["Jar"] == "command-runner.jar"
        done = self.run(*config["Args"])
        step.state = "FAILED" if done.returncode else "COMPLETED"
        return done
