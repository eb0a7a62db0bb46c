"""The flags that say how a table is read."""

import click

from terafit.cli.options.common import repeated, single
from terafit.cli.options.decorators import Decorator, group

_ROLES = {
    "text": "Split these columns into lower-cased words. COLUMNS are names, numbers, ranges or patterns, "
    "as in age,2-14,soil_*.",
    "categorical": "Read these columns as categories, though they hold numbers or dates.",
    "numeric": "Read these columns as numbers, though they are stored as strings. A date is then just a number.",
    "date": "Read these columns as dates in a strptime format, as in hour=%y%m%d%H. %s means seconds since 1970.",
    "bucket": "Bin these numeric columns by powers of two, which suits heavy-tailed counts.",
    "drop": "Leave these columns out.",
}


def table_flags(label: str = "The label column, by name or number from 1.", roles: bool = True) -> Decorator:
    """Returns a decorator that adds the table flags, with `label` as the help of `--label`.

    `roles=False` leaves out the flags for column roles, for commands that take the roles from a saved model.
    """
    default = "the one called label" if roles else "the model's"
    return group(
        "Tables",
        single("--label", "COLUMN", f"{label} Default: {default}."),
        single("--weight", "COLUMN", "The column of row weights."),
        single("--id", "COLUMN", "The column that is copied to the predictions, and is not a feature."),
        *(
            repeated(f"--{role}", metavar="COLUMNS=FORMAT" if role == "date" else "COLUMNS", help=text)
            for role, text in (_ROLES.items() if roles else ())
        ),
        click.option(
            "--header/--no-header",
            default=None,
            help="Whether the first row of CSV or TSV names the columns. Without one they are c1, c2 and so on.",
        ),
        single("--skip-rows", "N", "Skip the first N lines of each CSV or TSV file.", int),
        single(
            "--delimiter",
            "CHAR",
            "The character between cells, or tab, space, or whitespace for any run of both. Default: detected.",
        ),
        single(
            "--quote", "CHAR", 'The quote character, or none. Default: ", but detected for tabs and Hive.'
        ),
        single(
            "--escape",
            "NAME",
            "With backslash, quoted cells have Spark's escapes; with none, quotes are doubled. Default: detected.",
        ),
        single("--decimal", None, "The decimal mark. Default: detected.", click.Choice([".", ","])),
        repeated(
            "--na",
            metavar="WORD",
            help="Read this word or number as a missing value in every column. The model keeps it. May be repeated.",
        ),
        single(
            "--encoding", "NAME", "The encoding of any text format, such as cp1252 or utf-16. Default: UTF-8."
        ),
    )
