"""What a user can say about the cluster."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from terafit.jobs.runners.registry import RunnerOption
from terafit.learner.errors import OptionError

LONGEST_DEADLINE = 7 * 24 * 3600
_FOR_ANY_CLUSTER = {"region", "cluster_id", "staging", "deadline", "wheelhouse", "install_dir"}


@dataclass(frozen=True)
class EmrOptions:
    region: str | None = None
    cluster_id: str | None = None
    release: str = "emr-7.14.0"
    instance_type: str = "m6i.2xlarge"
    instance_count: int = 2
    """Nodes that run workers. The primary node, which runs the driver, is one more."""
    spot: bool = False
    volume_size: int | None = None
    """Gigabytes of disk on each node; by default, enough for its share of the input's cache."""
    subnet: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    service_role: str = "EMR_DefaultRole_V2"
    instance_profile: str = "EMR_EC2_DefaultRole"
    staging: str | None = None
    log_uri: str | None = None
    wheelhouse: str | None = None
    install_dir: str = "/opt/terafit"
    deadline: float = 6 * 3600
    """Seconds from the step's start. There always is one, since a cluster is billed until it ends."""

    def __post_init__(self) -> None:
        _require(
            0 < self.deadline <= LONGEST_DEADLINE,
            f"on EMR, --deadline is at most {LONGEST_DEADLINE} s (a week), and above 0",
        )
        _require(self.instance_count >= 1, "--instance-count must be at least 1")
        _require(
            self.instance_count > 1 or not self.spot,
            "--spot needs an --instance-count of 2 or more, since one node stays on demand",
        )
        _require(
            self.volume_size is None or 10 <= self.volume_size <= 16384,
            "--volume-size must be from 10 to 16384 gigabytes",
        )
        _require(re.match("/[^/]", self.install_dir), "--install-dir must be an absolute path")
        require_python(self.release)
        for name in ("staging", "log_uri", "wheelhouse"):
            value = getattr(self, name)
            _require(value is None or re.match("s3://[^/]", value), f"{flag(name)} must be an s3:// folder")
        _require(len(self.tags) <= 40, "a cluster takes at most 40 tags besides its own")
        for key, value in self.tags.items():
            _require(
                0 < len(key) <= 128 and len(value) <= 256 and not key.lower().startswith("aws:"),
                f"--tag {key}: a key has 1 to 128 characters and no aws: prefix, and a value at most 256",
            )
        if self.cluster_id is not None:
            _require(self.cluster_id, "--cluster-id is empty")
            defaults = EmrOptions()
            for name in (option.name for option in fields(self)):
                _require(
                    name in _FOR_ANY_CLUSTER or getattr(self, name) == getattr(defaults, name),
                    f"{flag(name)} describes a new cluster, so it does not go with --cluster-id",
                )


def _option(name: str, metavar: str | None, help: str, **settings: Any) -> RunnerOption:
    default = getattr(EmrOptions, name, None)
    return RunnerOption(name, metavar, f"{help} Default: {default}." if default else help, **settings)


def _parse_tags(texts: Sequence[str]) -> dict[str, str]:
    return {key: value for key, _, value in (text.partition("=") for text in texts)}


OPTIONS = (
    _option("region", "NAME", "The AWS region. Default: from your AWS settings."),
    _option("cluster_id", "ID", "Use this running cluster, and leave it running."),
    _option("release", "LABEL", "The release."),
    _option("instance_type", "TYPE", "The kind of node, x86 or Graviton."),
    _option("instance_count", "N", "The nodes for workers, besides the primary one.", type=int),
    _option("spot", None, "All of those but one are spot instances.", type=bool),
    _option("volume_size", "GB", "Each node's disk. Default: by the input's size.", type=int),
    _option("subnet", "ID", "The cluster's subnet."),
    _option(
        "tags",
        "KEY=VALUE",
        "A tag for the cluster. May be repeated.",
        multiple=True,
        convert=_parse_tags,
        alias="--tag",
    ),
    _option("service_role", "NAME", "The role of EMR itself."),
    _option("instance_profile", "NAME", "The role of the nodes."),
    _option("staging", "URI", "Where runs keep their files. Default: _terafit beside the output."),
    _option("log_uri", "URI", "Where EMR keeps its own logs. Default: with the run's files."),
    _option("wheelhouse", "URI", "The dependencies' wheels, for nodes that reach no package index."),
    _option("install_dir", "PATH", "Where terafit goes on the nodes."),
    _option("dry_run", None, "Make the checks, print the request and start nothing.", type=bool),
)
"""Each option but `dry_run`, which only the command line acts on, sets the `EmrOptions` field of its name."""


def flag(name: str) -> str:
    return "--tag" if name == "tags" else "--" + name.replace("_", "-")


def require_python(release: str) -> None:
    match = re.fullmatch(r"emr-(\d+)\.(\d+)\.\d+", release)
    _require(
        match and (int(match[1]), int(match[2])) >= (7, 1),
        f"the release is {release}, but terafit needs emr-7.1.0 or later, for its Python 3.11",
    )


def _require(condition: object, message: str) -> None:
    if not condition:
        raise OptionError(message)
