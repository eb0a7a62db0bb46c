"""The `export` command, which writes a model for Vowpal Wabbit to serve."""

from typing import Any

import click

from terafit.cli.options.common import overwrite_flag, repeated
from terafit.outputs.progress import progress_display


@click.command()
@click.argument("model")
@click.option("-o", "--output", required=True, metavar="FILE", help="Write the exported model here.")
@click.option("--to", required=True, type=click.Choice(["vw", "vw-readable"]), help="Write binary or text.")
@repeated("--check", metavar="DATA", help="Measure on these rows how far 32-bit floats move the predictions.")
@click.option(
    "--tolerance",
    type=click.FloatRange(0),
    default=1e-5,
    show_default=True,
    help="The largest allowed change of a prediction. It is relative if typical predictions are above 1.",
)
@click.option("--without-intercept", is_flag=True, help="Print the intercept, and leave it out of the file.")
@overwrite_flag
def export(model: str, output: str, to: str, **options: Any) -> None:
    """Write MODEL for Vowpal Wabbit to serve. A model that VW would score differently is refused."""
    from terafit.vw.export import export

    with progress_display() as listener:
        export(model, output, to, listener.note, **options)
        listener.note(f"saved {output}")
