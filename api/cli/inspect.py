"""`terafit inspect`."""

import click

from terafit.cli import flags
from terafit.cli.display import show, spelt


@click.command()
@click.argument("model")
@click.option(
    "--top", type=click.IntRange(0), default=10, help="How many of the largest weights to list. Default: 10."
)
@flags.json_flag
def inspect(model: str, top: int, as_json: bool) -> None:
    """Show how a model was fitted, and its largest weights."""
    from terafit.description import describe
    from terafit.learner.model_file import load_model

    facts = describe(load_model(model), top)
    if as_json:
        show(facts, as_json=True)
        return
    weights, settings = facts.pop("top_weights"), facts.pop("settings")
    show(facts | {name: value for name, value in settings.items() if value and name not in facts})
    click.echo(f"\n{'slot':>10}  weight")
    for entry in weights:
        click.echo(f"{entry['slot']:>10}  {spelt(entry['weight'])}")
