"""Checks that are made before a cluster is started, and so before anything is billed."""

import difflib
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from terafit.deploy.emr.cluster import LIVE_STATES, Cluster, aws_errors, list_all
from terafit.deploy.emr.options import EmrOptions, require_python
from terafit.deploy.emr.request import POLICY_TAG
from terafit.learner.data.lakes.detection import CATALOG_SCHEME
from terafit.learner.data.storage import absolute, aws
from terafit.learner.errors import ClusterError, OptionError


def check_reachable(uris: Iterable[str], options: EmrOptions) -> None:
    """Refuses files that the cluster cannot reach. A new cluster's HDFS starts empty and ends with it."""
    schemes = ("s3://", "hdfs://") if options.cluster_id else ("s3://",)
    for uri in uris:
        if not absolute(uri).startswith((*schemes, CATALOG_SCHEME)):
            raise OptionError(f"{uri}: with --runner emr, every file must be on {' or '.join(schemes)}")


def check_running_cluster(cluster_id: str, region: str | None) -> None:
    with aws_errors(f"find cluster {cluster_id}"):
        cluster = Cluster.describe(cluster_id, region)
    if cluster.state not in LIVE_STATES:
        raise ClusterError(f"cluster {cluster_id} is {cluster.state}, so it takes no more steps")
    require_python(cluster.fields.get("ReleaseLabel", "unknown"))


def check_new_cluster(options: EmrOptions) -> int:
    """Checks the release, roles, subnet and instance type, and returns the number of cores on each node."""
    with aws_errors("check the cluster's options"):
        for check in (_check_release, _check_roles, _check_subnet):
            # What the user has no right to look at is left to EMR, which also refuses before it bills.
            with suppress(PermissionError), aws.as_os_errors():
                check(options)
        return _cores(options)


def _check_release(options: EmrOptions) -> None:
    emr = aws.client("emr", options.region)
    _require_among("--release", options.release, list_all(emr.list_release_labels, "ReleaseLabels"), emr)


def _cores(options: EmrOptions) -> int:
    emr = aws.client("emr", options.region)
    release = options.release
    types = list_all(emr.list_supported_instance_types, "SupportedInstanceTypes", ReleaseLabel=release)
    cores = {entry["Type"]: int(entry["VCPU"]) for entry in types}
    _require_among("--instance-type", options.instance_type, list(cores), emr)
    return cores[options.instance_type]


def _require_among(flag: str, value: str, offered: list[str], emr: Any) -> None:
    if value not in offered:
        near = ", ".join(difflib.get_close_matches(value, offered, cutoff=0))
        raise OptionError(f"{flag} {value}: EMR does not offer it in {emr.meta.region_name}; it has {near}")


def _check_roles(options: EmrOptions) -> None:
    iam = aws.client("iam", options.region)
    for flag, value, find, field in (
        ("--service-role", options.service_role, iam.get_role, "RoleName"),
        ("--instance-profile", options.instance_profile, iam.get_instance_profile, "InstanceProfileName"),
    ):
        try:
            find(**{field: value.rpartition("/")[2]})  # An ARN ends in the name.
        except iam.exceptions.NoSuchEntityException:
            raise OptionError(
                f"{flag} {value}: IAM has none of that name; docs/guides/emr.md makes one"
            ) from None


def _check_subnet(options: EmrOptions) -> None:
    if not options.subnet:
        return
    wanted = [{"Name": "subnet-id", "Values": [options.subnet]}]
    subnets = aws.client("ec2", options.region).describe_subnets(Filters=wanted)["Subnets"]
    if not subnets:
        raise OptionError(f"--subnet {options.subnet}: this account has no such subnet in the region")
    tagged = {"Key": POLICY_TAG, "Value": "true"} in subnets[0].get("Tags", ())
    if options.service_role == EmrOptions.service_role and not tagged:
        tag = f"{POLICY_TAG}=true"
        raise OptionError(f"--subnet {options.subnet}: {options.service_role} needs it tagged {tag}")
