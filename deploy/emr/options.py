"""The options of `--runner emr`, which describe the cluster."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from terafit.jobs.runners.registry import RunnerOption
from terafit.learner.errors import OptionError

MAX_DEADLINE = 7 * 24 * 3600
_FOR_ANY_CLUSTER = {"region", "cluster_id", "staging", "deadline", "wheelhouse", "install_dir"}


def _option(default: Any, metavar: str | None, help: str, **settings: Any) -> Any:
    help = f"{help} Default: {default}." if default else help
    return field(default=default, metadata={"metavar": metavar, "help": help, **settings})


def _parse_tags(texts: Sequence[str]) -> dict[str, str]:
    return {key: value for key, _, value in (text.partition("=") for text in texts)}


_TAG_FLAG: dict[str, Any] = {"metavar": "KEY=VALUE", "help": "A tag for the cluster. May be repeated."}
_TAG_FLAG |= {"alias": "--tag", "multiple": True, "convert": _parse_tags}


@dataclass(frozen=True)
class EmrOptions:
    """The cluster to start or to use. Each field but `deadline` is also a flag, with the help given here."""

    region: str | None = _option(None, "NAME", "The AWS region. Default: from your AWS settings.")
    cluster_id: str | None = _option(None, "ID", "Use this running cluster, and leave it running.")
    release: str = _option("emr-7.14.0", "LABEL", "The release.")
    instance_type: str = _option("m6i.2xlarge", "TYPE", "The kind of node, x86 or Graviton.")
    instance_count: int = _option(2, "N", "The nodes for workers, besides the primary one.", type=int)
    spot: bool = _option(False, None, "All of those but one are spot instances.", type=bool)
    volume_size: int | None = _option(None, "GB", "Each node's disk. Default: by the input's size.", type=int)
    subnet: str | None = _option(None, "ID", "The cluster's subnet.")
    tags: Mapping[str, str] = field(default_factory=dict, metadata=_TAG_FLAG)
    service_role: str = _option("EMR_DefaultRole_V2", "NAME", "The role of EMR itself.")
    instance_profile: str = _option("EMR_EC2_DefaultRole", "NAME", "The role of the nodes.")
    staging: str | None = _option(None, "URI", "Where runs keep files. Default: _terafit beside the output.")
    log_uri: str | None = _option(None, "URI", "Where EMR keeps its own logs. Default: with the run's files.")
    wheelhouse: str | None = _option(
        None, "URI", "The dependencies' wheels, for nodes that reach no package index."
    )
    install_dir: str = _option("/opt/terafit", "PATH", "Where terafit goes on the nodes.")
    deadline: float = 6 * 3600
    """The seconds from the step's start. There always is a deadline, since a cluster is billed until it ends."""

    def __post_init__(self) -> None:
        if not 0 < self.deadline <= MAX_DEADLINE:
            raise OptionError(f"on EMR, --deadline is at most {MAX_DEADLINE} s (a week), and above 0")
        if self.instance_count < 1:
            raise OptionError("--instance-count must be at least 1")
        if self.spot and self.instance_count < 2:
            raise OptionError("--spot needs an --instance-count of 2 or more, since one node stays on demand")
        if self.volume_size is not None and not 10 <= self.volume_size <= 16384:
            raise OptionError("--volume-size must be from 10 to 16384 gigabytes")
        if not re.match("/[^/]", self.install_dir):
            raise OptionError("--install-dir must be an absolute path")
        require_python(self.release)
        for name in ("staging", "log_uri", "wheelhouse"):
            if (uri := getattr(self, name)) is not None:
                if not (match := re.match("s3[an]?(://[^/].*)", uri)):
                    raise OptionError(f"{_flag(name)} must be an s3:// folder")
                object.__setattr__(
                    self, name, f"s3{match[1]}"
                )  # EMR and the AWS CLI know only this spelling.
        if len(self.tags) > 40:
            raise OptionError("a cluster takes at most 40 tags besides its own")
        for key, value in self.tags.items():
            if not 0 < len(key) <= 128 or len(value) > 256 or key.lower().startswith("aws:"):
                rule = "a key has 1 to 128 characters and no aws: prefix, and a value at most 256"
                raise OptionError(f"--tag {key}: {rule}")
        if self.cluster_id == "":
            raise OptionError("--cluster-id is empty")
        for name, default in vars(EmrOptions()).items() if self.cluster_id else ():
            if name not in _FOR_ANY_CLUSTER and getattr(self, name) != default:
                raise OptionError(f"{_flag(name)} describes a new cluster, and does not go with --cluster-id")


OPTIONS = (
    *(RunnerOption(option.name, **option.metadata) for option in fields(EmrOptions) if option.metadata),
    RunnerOption("dry_run", None, "Make the checks, print the request and start nothing.", type=bool),
)


def _flag(name: str) -> str:
    return "--tag" if name == "tags" else "--" + name.replace("_", "-")


def require_python(release: str) -> None:
    """Refuses an EMR release whose Python is too old."""
    match = re.fullmatch(r"emr-(\d+)\.(\d+)\.\d+", release)
    if not match or (int(match[1]), int(match[2])) < (7, 1):
        needed = "emr-7.1.0 or later, for its Python 3.11"
        raise OptionError(f"the release is {release}, but terafit needs {needed}")
