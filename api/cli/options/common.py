"""The flags that several commands share. None has a default here, since each layer's settings hold their own."""

from typing import Any

import click

from terafit.cli.options.decorators import Decorator, group, together


def switch(*names: str, help: str) -> Decorator:
    """Returns an option without a value, which is None unless it is given."""
    return click.option(*names, is_flag=True, default=None, help=help)


def repeated(*names: str, metavar: str, help: str) -> Decorator:
    """Returns an option that may be given any number of times."""
    return click.option(*names, multiple=True, metavar=metavar, help=help)


def single(name: str, metavar: str | None, help: str, type: Any = None) -> Decorator:
    """Returns an option with one value."""
    return click.option(name, metavar=metavar, help=help, type=type)


def _load_config(context: click.Context, _: click.Parameter, uri: str | None) -> None:
    if uri is not None:
        from terafit.cli.options.config import read_defaults

        context.default_map = read_defaults(context, uri)


config_flag = click.option(
    "--config",
    metavar="FILE",
    is_eager=True,
    expose_value=False,
    callback=_load_config,
    help="Take options from this TOML file. Those on the command line win.",
)
overwrite_flag = switch("--overwrite", help="Let an output replace any file, not just an earlier output.")
data_argument = click.argument("data", nargs=-1, required=True)
json_flag = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
format_flag = single(
    "--format", "NAME", "Read vw, libsvm, csv, tsv, jsonl, parquet, orc or avro. Default: by extension."
)
selection_flags = together(
    single(
        "--snapshot",
        "WHICH",
        "Read a Delta or Iceberg table at this version, snapshot id, tag or time. Default: the latest.",
    ),
    repeated(
        "--where",
        metavar="CONDITION",
        help="Read only the partitions or table rows that match, as in 'dt >= 2027-01-01'. May be repeated.",
    ),
)
bad_rows_flag = single("--max-bad-rows", "N", "Skip and report up to N malformed rows. Default: 0.", int)

feature_flags = group(
    "Hashed features",
    click.option("-b", "--bits", "--bit_precision", "bits", type=int, help="Use 2^bits slots. Default: 24."),
    repeated(
        "-q",
        "--quadratic",
        metavar="AB",
        help="Cross two namespaces: ui by first letter, user,item by name, : for any.",
    ),
    repeated("--cubic", metavar="ABC", help="Cross three namespaces."),
    repeated("--interactions", metavar="AB...", help="Cross any number of namespaces."),
    repeated("--ngram", metavar="[A]N", help="Add n-grams of up to N features, in all namespaces or in A."),
    repeated("--skips", metavar="[A]N", help="Let n-grams skip up to N features."),
    repeated("--ignore", metavar="AB...", help="Leave these namespaces out."),
    repeated("--keep", metavar="AB...", help="Leave all other namespaces out."),
    repeated("--ignore_linear", metavar="AB...", help="Use these namespaces only in interactions."),
    switch("--noconstant", help="Fit no intercept."),
    switch("--permutations", help="Cross a namespace with itself in every order."),
    switch("--leave_duplicate_interactions", help="Keep both ab and ba, which differ only in order."),
    single("--hash", None, "With all, integer names are hashed too.", click.Choice(["strings", "all"])),
    single("--hash_seed", None, "The seed of the hash function. Default: 0.", int),
)
file_flags = together(
    data_argument,
    click.option("-o", "--output", required=True, metavar="MODEL", help="Save the model here."),
    single("--report", "FILE", "Write an HTML page with the fit's curves, findings and timings."),
    overwrite_flag,
    config_flag,
    json_flag,
)
rows_flags = group(
    "Choosing rows",
    format_flag,
    selection_flags,
    bad_rows_flag,
    repeated(
        "--validation",
        metavar="DATA",
        help="Measure the fit on these rows. Most models also use them to choose settings and to stop early.",
    ),
    repeated(
        "--validation-where",
        metavar="CONDITION",
        help="Validate on the matching rows of --validation, or of DATA if that is not given.",
    ),
)
