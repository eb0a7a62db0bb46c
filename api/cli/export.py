"""`terafit export`."""

from typing import Any

import click

from terafit.cli.display import display
from terafit.cli.flags import overwrite_flag


@click.command()
@click.argument("model")
@click.option("-o", "--output", required=True, metavar="FILE")
@click.option(
    "--to", required=True, type=click.Choice(["vw", "vw-readable"]), help="VW's binary model, or its text."
)
@click.option("--check", multiple=True, metavar="DATA", help="Measure on these rows what 32-bit floats lose.")
@click.option(
    "--tolerance",
    type=click.FloatRange(0),
    default=1e-5,
    show_default=True,
    help="How far predictions may move; as a share of their typical size, if that is above 1.",
)
@click.option("--without-intercept", is_flag=True, help="Print the intercept, and leave it out of the file.")
@overwrite_flag
def export(model: str, output: str, to: str, **options: Any) -> None:
    """Write MODEL for Vowpal Wabbit to serve. One that VW would score differently is refused."""
    from terafit.vw.export import export

    with display() as listener:
        export(model, output, to, listener.note, **options)
        listener.note(f"saved {output}")
