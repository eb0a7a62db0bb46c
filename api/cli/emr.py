"""`terafit emr`. boto3 loads only when a command runs."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from terafit.cli.display import display, printable
from terafit.cli.emr_options import region_flag
from terafit.cli.flags import overwrite_flag
from terafit.deploy.emr.options import EmrOptions
from terafit.learner.errors import ClusterError, OptionError

if TYPE_CHECKING:
    from terafit.deploy.emr.cluster import Cluster, Step


def on_cluster(command: str, **options: Any) -> dict[str, Any]:
    """What the step of `--runner emr` calls. Its standard error reaches the submitter."""
    from terafit.commands.base import Commands

    with display() as listener:
        return asdict(getattr(Commands(listener), command)(**options))


@click.group()
def emr() -> None:
    """Look at and end runs on EMR."""


@emr.command()
@click.argument("cluster_id", required=False)
@region_flag
def status(cluster_id: str | None, region: str | None) -> None:
    """Show how a cluster's runs are going, and why any failed.

    With no CLUSTER_ID, shows every cluster that terafit started and that is still up.
    """
    from terafit.deploy.emr.cluster import Cluster, asking, live_clusters

    with asking(f"describe {cluster_id or 'the clusters'}"):
        clusters = [Cluster.describe(cluster_id, region)] if cluster_id else live_clusters(region)
        for cluster in clusters:
            click.echo(f"{cluster.id}  {cluster.state}  {printable(cluster.fields['Name'])}")
            for step in cluster.steps():
                click.echo(f"  {step.id}  {step.state}  {step.folder.uri}")
                for line in printable(_outcome(cluster, step)).splitlines():
                    click.echo(f"    {line}")
    if not clusters:
        click.echo("no cluster that terafit started is up in this region", err=True)


def _outcome(cluster: "Cluster", step: "Step") -> str:
    if result := step.folder.result():
        return (
            f"failed: {result.error['text']}"
            if result.error
            else f"finished: {json.dumps(result.value['summary'])}"
        )
    return f"failed: {cluster.cause(step)}" if cluster.has_ended(step) else ""


@emr.command()
@click.argument("cluster_id")
@click.option("--step", "step_id", help="Which run. By default, the newest.")
@region_flag
def logs(cluster_id: str, step_id: str | None, region: str | None) -> None:
    """Print a run's output so far, or that of the bootstrap action that failed."""
    from terafit.deploy.emr.cluster import Cluster, asking

    with asking(f"read the logs of {cluster_id}"):
        cluster = Cluster.describe(cluster_id, region)
        step = next((step for step in cluster.steps() if step_id in (None, step.id)), None)
        if step is None:
            raise ClusterError(
                f"cluster {cluster_id} has no step {f'{step_id} ' if step_id else ''}from terafit"
            )
        text = cluster.log(step)
    click.echo(printable(text), nl=False)
    if not text:
        click.echo(f"no output yet: the cluster is {cluster.state} and the step is {step.state}", err=True)


@emr.command()
@click.argument("cluster_id")
@click.option("--force", is_flag=True, help="End it even though terafit did not start it.")
@region_flag
def terminate(cluster_id: str, force: bool, region: str | None) -> None:
    """End a cluster, and whatever runs on it."""
    from terafit.deploy.emr.cluster import Cluster, asking

    with asking(f"terminate {cluster_id}"):
        cluster = Cluster.describe(cluster_id, region)
        if not (cluster.is_ours or force):
            raise OptionError(
                f"terafit did not start {cluster_id} ({cluster.fields['Name']}); --force ends it"
            )
        cluster.terminate()
    click.echo(f"cluster {cluster_id} is shutting down", err=True)


@emr.command()
@click.argument("folder")
@overwrite_flag
def stage(folder: str, overwrite: bool) -> None:
    """Copy the bootstrap action and this terafit to an s3:// FOLDER, for a pipeline of your own.

    Prints the value for the AWS CLI's --bootstrap-actions.
    """
    from terafit.deploy.emr.folder import RunFolder
    from terafit.deploy.emr.request import SCRIPT, Installer
    from terafit.outputs.guard import Destination, check_outputs

    options, target = EmrOptions(staging=folder), RunFolder(folder.rstrip("/"))
    script = Destination("the action", target / SCRIPT, [], lambda head: b"that installs terafit" in head)
    check_outputs([script], overwrite=overwrite)
    installer = Installer.of_this_install(options)
    installer.stage(target)
    action = {
        "Name": "Install terafit",
        "Path": target / SCRIPT,
        "Args": installer.arguments(target, options),
    }
    click.echo(json.dumps([action]))
