"""The flags of `--runner emr`. Each but --dry-run sets the field of `EmrOptions` that has its name."""

import inspect
import json
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import click

from terafit.cli.decorators import Command, together
from terafit.deploy.emr.options import EmrOptions, flag
from terafit.jobs.listener import Listener
from terafit.learner.errors import OptionError


def _tags(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str] | None:
    return {key: value for key, _, value in (text.partition("=") for text in texts)} or None


def _flag(name: str, metavar: str | None, help: str, **settings: Any) -> Callable[[Command], Command]:
    default = getattr(EmrOptions, name, None)
    help += f" Default: {default}." if default else ""
    return click.option(
        flag(name), name, metavar=metavar, help=help[0].upper() + help[1:], default=None, **settings
    )


region_flag = click.option(
    "--region", metavar="NAME", help="The AWS region. Default: from your AWS settings."
)

_FLAGS = (
    region_flag,
    _flag("cluster_id", "ID", "use this running cluster, and leave it running."),
    _flag("release", "LABEL", "the release."),
    _flag("instance_type", "TYPE", "the kind of node, x86 or Graviton."),
    _flag("instance_count", "N", "the nodes for workers, besides the primary one.", type=int),
    _flag("spot", None, "all of those but one are spot instances.", is_flag=True),
    _flag("volume_size", "GB", "each node's disk. Default: by the input's size.", type=int),
    _flag("subnet", "ID", "the cluster's subnet."),
    _flag("tags", "KEY=VALUE", "a tag for the cluster. May be repeated.", multiple=True, callback=_tags),
    _flag("service_role", "NAME", "the role of EMR itself."),
    _flag("instance_profile", "NAME", "the role of the nodes."),
    _flag("staging", "URI", "where runs keep their files. Default: _terafit beside the output."),
    _flag("log_uri", "URI", "where EMR keeps its own logs. Default: with the run's files."),
    _flag("wheelhouse", "URI", "the dependencies' wheels, for nodes that reach no package index."),
    _flag("install_dir", "PATH", "where terafit goes on the nodes."),
    _flag("dry_run", None, "make the checks, print the request and start nothing.", is_flag=True),
)


def emr_flags(command: Command) -> Command:
    return together(*_FLAGS)(command)


def act_on_emr_flags(
    command: str, arguments: tuple[Any, ...], options: dict[str, Any], listener: Listener
) -> None:
    """Refuses them under another runner, and ends the program after a dry run."""
    if options.get("runner") != "emr":
        for name in ("dry_run", *(field.name for field in fields(EmrOptions))):
            if options.get(name) is not None and name != "deadline":
                raise OptionError(f"{flag(name)} needs --runner emr")
    elif options.get("dry_run"):
        from terafit.commands.base import Commands
        from terafit.commands.on_emr import prepare

        places = inspect.signature(getattr(Commands(), command)).bind(*arguments).arguments
        request = prepare(command, places, options | {"dry_run": None}, listener).request
        click.echo(json.dumps(request, indent=2))
        raise click.exceptions.Exit
