"""The flags of `--runner hadoop`. Each sets the field of `Where` that has its name."""

import math
import re

import click

from terafit.cli.decorators import Command, together


def _megabytes(_context: click.Context, _option: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    if not (size := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?(?:([mg])(?:i?b)?)?", text.lower())):
        raise click.BadParameter(f"{text!r} is not a size such as 4096 (megabytes) or 4g")
    return math.ceil(float(size[1]) * (1024 if size[2] == "g" else 1))


_FLAGS = (
    click.option("--queue", metavar="NAME", help="The YARN queue."),
    click.option(
        "--memory",
        metavar="SIZE",
        callback=_megabytes,
        help="The size of each YARN container, such as 4g. By default, what the model needs.",
    ),
    click.option("--jobconf", metavar="NAME=VALUE", multiple=True, help="A Hadoop setting. May be repeated."),
    click.option(
        "--python",
        metavar="PATH",
        help="A Python on the nodes that has terafit's dependencies. By default, this one is shipped.",
    ),
    click.option(
        "--driver-host",
        metavar="ADDRESS",
        help="Where the nodes reach this machine. By default, its address towards the NameNode.",
    ),
)


def hadoop_flags(command: Command) -> Command:
    return together(*_FLAGS)(command)
