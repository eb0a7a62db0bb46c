"""Builds the request that starts a run: RunJobFlow for a new cluster, or AddJobFlowSteps for a running one."""

import hashlib
import math
import shlex
from dataclasses import dataclass
from importlib import resources
from typing import Any

from terafit.deploy.emr.folder import BOOTSTRAP_FAILURE, RunFolder
from terafit.deploy.emr.options import EmrOptions
from terafit.deploy.emr.wheel import build_wheel, pins

TERAFIT_TAG = "terafit"
POLICY_TAG = "for-use-with-amazon-emr-managed-policies"
"""The tag without which the v2 service role may not touch the cluster's instances."""
FOLDER_PROPERTY = "terafit.folder"
SETUP_MINUTES = 30
"""How much longer than the run a node may live, which is the time to install Hadoop and to report."""
IDLE_SECONDS = 1800
SCRIPT = "bootstrap.sh"

# Parsed rows take about the space of their text, which compressed input holds several times over.
_CACHE_PER_INPUT_BYTE = 5
_MIN_VOLUME, _MAX_VOLUME = 64, 16384


@dataclass(frozen=True)
class Installer:
    """The wheel and the pinned versions with which bootstrap.sh installs terafit on a node."""

    wheel_name: str
    wheel: bytes
    pins: list[str]
    extra: str = ""

    @classmethod
    def of_this_install(cls, options: EmrOptions, extra: str = "") -> "Installer":
        """Returns the installer of the running terafit. It pins nothing if a wheelhouse decides the versions."""
        return cls(*build_wheel(), [] if options.wheelhouse else pins(extra), extra)

    def stage(self, folder: RunFolder) -> None:
        folder.write(SCRIPT, resources.files("terafit.emr_bootstrap").joinpath(SCRIPT).read_bytes())
        folder.write(self.wheel_name, self.wheel)

    def prefix(self, options: EmrOptions) -> str:
        """Returns the install folder. A shared cluster has one for each version, so that runs cannot clash."""
        version = hashlib.sha256(self.wheel + repr((self.pins, self.extra)).encode()).hexdigest()[:12]
        return f"{options.install_dir}/{version}" if options.cluster_id else options.install_dir

    def python(self, options: EmrOptions) -> str:
        return f"{self.prefix(options)}/venv/bin/python"

    def arguments(self, folder: RunFolder, options: EmrOptions) -> list[str]:
        """Returns the arguments of bootstrap.sh."""
        return [
            folder / self.wheel_name,
            *("--prefix", self.prefix(options)),
            *(("--extra", self.extra) if self.extra else ()),
            *(word for pin in self.pins for word in ("--pin", pin)),
            *(("--wheelhouse", options.wheelhouse) if options.wheelhouse else ()),
        ]


def build_request(
    name: str, folder: RunFolder, installer: Installer, options: EmrOptions, input_bytes: int
) -> dict[str, Any]:
    install = [*installer.arguments(folder, options), "--report", folder / BOOTSTRAP_FAILURE]
    run = [
        # Without a region, boto3 uses an S3 endpoint that a private subnet may not reach.
        *("env", f"AWS_DEFAULT_REGION={options.region}"),
        *(installer.python(options), "-m", "terafit.deploy.emr.step"),
        *(folder.uri, f"{options.deadline:g}"),
    ]
    if options.cluster_id:
        # It is too late for a bootstrap action, so the step installs on the primary node, and the runner ships that.
        fetch = shlex.join(["aws", "s3", "cp", folder / SCRIPT, "-"])
        script = f'set -e; script=$({fetch}); bash -c "$script" {SCRIPT} {shlex.join(install)}'
        step = _step(name, folder, ["bash", "-c", f"{script}; exec {shlex.join(run)}"], "CONTINUE")
        return {"JobFlowId": options.cluster_id, "Steps": [step]}
    install += ["--shutdown-after", str(math.ceil(options.deadline / 60) + SETUP_MINUTES)]
    tags = {**options.tags, TERAFIT_TAG: "transient", POLICY_TAG: "true"}
    return {
        "Name": name,
        "ReleaseLabel": options.release,
        "Applications": [{"Name": "Hadoop"}],
        "LogUri": options.log_uri or folder / "emr-logs/",
        "ServiceRole": options.service_role,
        "JobFlowRole": options.instance_profile,
        "Tags": [{"Key": key, "Value": value} for key, value in tags.items()],
        "Instances": {
            "InstanceGroups": _instance_groups(options, input_bytes),
            **({"Ec2SubnetId": options.subnet} if options.subnet else {}),
            "KeepJobFlowAliveWhenNoSteps": False,
            "TerminationProtected": False,
        },
        "Configurations": _configurations(options),
        "AutoTerminationPolicy": {"IdleTimeout": IDLE_SECONDS},
        "BootstrapActions": [
            {"Name": "Install terafit", "ScriptBootstrapAction": {"Path": folder / SCRIPT, "Args": install}}
        ],
        "Steps": [_step(name, folder, run, "TERMINATE_CLUSTER")],
    }


def _step(name: str, folder: RunFolder, command: list[str], on_failure: str) -> dict[str, Any]:
    return {
        "Name": name,
        "ActionOnFailure": on_failure,
        "HadoopJarStep": {
            "Jar": "command-runner.jar",
            "Args": command,
            "Properties": [{"Key": FOLDER_PROPERTY, "Value": folder.uri}],
        },
    }


def _instance_groups(options: EmrOptions, input_bytes: int) -> list[dict[str, Any]]:
    def group(role: str, market: str, count: int, gigabytes: int) -> dict[str, Any]:
        volume = {"VolumeType": "gp3", "SizeInGB": gigabytes, "Iops": 3000, "Throughput": 500}
        return {
            "InstanceRole": role,
            "Market": market,
            "InstanceType": options.instance_type,
            "InstanceCount": count,
            "EbsConfiguration": {"EbsBlockDeviceConfigs": [{"VolumeSpecification": volume}]},
        }

    cache = math.ceil(input_bytes * _CACHE_PER_INPUT_BYTE / options.instance_count / 2**30)
    size = options.volume_size or min(_MIN_VOLUME + cache, _MAX_VOLUME)
    # A core node holds HDFS, where the job's files are, so spot nodes are task nodes.
    spot = options.instance_count - 1 if options.spot else 0
    return [
        group("MASTER", "ON_DEMAND", 1, _MIN_VOLUME),
        group("CORE", "ON_DEMAND", options.instance_count - spot, size),
        *([group("TASK", "SPOT", spot, size)] if spot else []),
    ]


def _configurations(options: EmrOptions) -> list[dict[str, Any]]:
    # Threads and compiled code reserve far more address space than they use.
    yarn = {"yarn.nodemanager.vmem-check-enabled": "false"}
    if options.spot:
        # The run outlives a worker, but not the application master.
        yarn["yarn.node-labels.enabled"] = "true"
        yarn["yarn.node-labels.am.default-node-label-expression"] = "CORE"
    # Otherwise the first node to report takes all the workers that fit, and the rest stand idle.
    spread = {"yarn.scheduler.capacity.per-node-heartbeat.multiple-assignments-enabled": "false"}
    return [
        {"Classification": "yarn-site", "Properties": yarn},
        {"Classification": "capacity-scheduler", "Properties": spread},
    ]
