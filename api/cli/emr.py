"""The `emr` commands, which show runs, terminate clusters and upload the bootstrap action, and a step's entry point.

boto3 loads only when one of them runs.
"""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from terafit.cli.options.common import overwrite_flag, single
from terafit.deploy.emr.options import EmrOptions
from terafit.learner.errors import ClusterError, OptionError
from terafit.outputs.progress import progress_display
from terafit.outputs.text import printable

if TYPE_CHECKING:
    from terafit.deploy.emr.cluster import Cluster, Step

region_flag = single("--region", "NAME", "The AWS region. Default: from your AWS settings.")


def on_cluster(command: str, **options: Any) -> dict[str, Any]:
    """Runs a command as the EMR step that `--runner emr` submits. Its standard error reaches the submitter."""
    from terafit.commands.dispatch import Commands

    with progress_display() as listener:
        return asdict(getattr(Commands(listener), command)(**options))


@click.group()
def emr() -> None:
    """Show runs on EMR, end them, and upload the bootstrap action."""


@emr.command()
@click.argument("cluster_id", required=False)
@region_flag
def status(cluster_id: str | None, region: str | None) -> None:
    """Show how a cluster's runs are going, and why any failed.

    With no CLUSTER_ID, shows every cluster that terafit started and that is still up.
    """
    from terafit.deploy.emr.cluster import Cluster, aws_errors, live_clusters

    with aws_errors(f"describe {cluster_id or 'the clusters'}"):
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
    """Returns a step's summary or the cause of its failure, or nothing while it runs."""
    if result := step.folder.result():
        error = result.error
        return f"failed: {error['text']}" if error else f"finished: {json.dumps(result.value['summary'])}"
    return f"failed: {cluster.cause(step)}" if cluster.has_ended(step) else ""


@emr.command()
@click.argument("cluster_id")
@click.option("--step", "step_id", help="The ID of the run's step. Default: the newest.")
@region_flag
def logs(cluster_id: str, step_id: str | None, region: str | None) -> None:
    """Print a run's output so far, or that of the bootstrap action that failed."""
    from terafit.deploy.emr.cluster import Cluster, aws_errors

    with aws_errors(f"read the logs of {cluster_id}"):
        cluster = Cluster.describe(cluster_id, region)
        step = next((step for step in cluster.steps() if step_id in (None, step.id)), None)
        if step is None:
            which = f"{step_id} " if step_id else ""
            raise ClusterError(f"cluster {cluster_id} has no step {which}from terafit")
        text = cluster.log(step)
    click.echo(printable(text), nl=False)
    if not text:
        click.echo(f"no output yet: the cluster is {cluster.state} and the step is {step.state}", err=True)


@emr.command()
@click.argument("cluster_id")
@click.option("--force", is_flag=True, help="End the cluster even if terafit did not start it.")
@region_flag
def terminate(cluster_id: str, force: bool, region: str | None) -> None:
    """End a cluster, and whatever runs on it."""
    from terafit.deploy.emr.cluster import Cluster, aws_errors

    with aws_errors(f"terminate {cluster_id}"):
        cluster = Cluster.describe(cluster_id, region)
        if not (cluster.is_ours or force):
            name = cluster.fields["Name"]
            raise OptionError(f"terafit did not start {cluster_id} ({name}); --force ends it")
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
    arguments = installer.arguments(target, options)
    click.echo(json.dumps([{"Name": "Install terafit", "Path": target / SCRIPT, "Args": arguments}]))
