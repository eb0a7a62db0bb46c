"""The options that say how a table is read. Only those that the user gives reach the readers."""

import click

from terafit.cli.decorators import Command, group

_ONE = {
    "label": "The column to predict, by name or by number from 1. Default: the one called label.",
    "weight": "The column of row weights.",
    "id": "The column to carry to the predictions. It is no feature.",
}
_SEVERAL = {
    "text": "Split these into lower-cased words. COLUMNS are names, numbers, ranges or patterns, "
    "as in age,2-14,soil_*.",
    "categorical": "Read these as categories, though they hold numbers or dates.",
    "numeric": "Read these as numbers, though they are stored as strings. A date is then just a number.",
    "date": "Read these as dates in a format of strptime, as in hour=%y%m%d%H; %s is seconds since 1970.",
    "bucket": "Bin these numbers by powers of two, which suits heavy-tailed counts.",
    "drop": "Leave these out.",
}
_SYNTAX = [
    click.option(
        "--header/--no-header",
        default=None,
        help="Whether the first row of CSV or TSV names the columns. Without one they are c1, c2 and so on.",
    ),
    click.option("--delimiter", metavar="CHAR", help="Between cells. Default: found among , ; | and tab."),
    click.option(
        "--quote", metavar="CHAR", help='Around cells, or none. Default: ", but none for tabs and Hive.'
    ),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark. Default: found."),
]


def table_options(command: Command, *, features: bool = True, label: str = _ONE["label"]) -> Command:
    """Without `features`, for commands whose model has settled them. `label` is the help of that option."""
    helps = _ONE | {"label": label}
    options = [click.option(f"--{name}", metavar="COLUMN", help=text) for name, text in helps.items()]
    for name, text in _SEVERAL.items() if features else ():
        metavar = "COLUMNS=FORMAT" if name == "date" else "COLUMNS"
        options.append(click.option(f"--{name}", metavar=metavar, multiple=True, help=text))
    return group("Tables", *options, *_SYNTAX)(command)
