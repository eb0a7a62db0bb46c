"""Options that several commands share. None has a default here: each layer's settings hold their own."""

from collections.abc import Callable

import click

from terafit.cli.decorators import Command, group, together
from terafit.cli.emr_options import emr_flags
from terafit.cli.hadoop_options import hadoop_flags
from terafit.jobs.where import RUNNERS


def switch(*names: str, help: str) -> Callable[[Command], Command]:
    return click.option(*names, is_flag=True, default=None, help=help)


def repeated(*names: str, metavar: str, help: str) -> Callable[[Command], Command]:
    return click.option(*names, multiple=True, metavar=metavar, help=help)


def _configure(context: click.Context, _: click.Parameter, uri: str | None) -> None:
    if uri is not None:
        from terafit.cli.config import read_defaults

        context.default_map = read_defaults(context, uri)


config_flag = click.option(
    "--config",
    metavar="FILE",
    is_eager=True,
    expose_value=False,
    callback=_configure,
    help="Take options from this TOML file. Those on the command line win.",
)
overwrite_flag = switch(
    "--overwrite", help="Let an output replace any file. Without it, only an earlier output of its kind."
)
data_argument = click.argument("data", nargs=-1, required=True)
json_flag = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
format_flag = click.option(
    "--format", metavar="NAME", help="vw, libsvm, csv, tsv, jsonl or parquet. Default: by extension."
)
selection_flag = repeated(
    "--where",
    metavar="CONDITION",
    help="Read only the partitions or table rows that match, as in 'dt >= 2027-01-01'. May be repeated.",
)
bad_rows_flag = click.option(
    "--max-bad-rows", type=int, metavar="N", help="Skip, count and show up to N malformed rows. Default: 0."
)

feature_flags = group(
    "Hashed features",
    click.option(
        "-b", "--bits", "--bit_precision", "bits", type=int, help="Hash into 2^bits slots. Default: 24."
    ),
    repeated(
        "-q",
        "--quadratic",
        metavar="AB",
        help="Cross two namespaces: ui by first letter, user,item by name, : for any.",
    ),
    repeated("--cubic", metavar="ABC", help="Cross three namespaces."),
    repeated("--interactions", metavar="AB...", help="Cross any number of namespaces."),
    repeated("--ngram", metavar="[A]N", help="Add runs of up to N features, in all namespaces or in one."),
    repeated("--skips", metavar="[A]N", help="Let n-grams skip up to N features."),
    repeated("--ignore", metavar="AB...", help="Leave these namespaces out."),
    repeated("--keep", metavar="AB...", help="Leave all other namespaces out."),
    repeated("--ignore_linear", metavar="AB...", help="Use these namespaces only in interactions."),
    switch("--noconstant", help="Fit no intercept."),
    switch("--permutations", help="Cross a namespace with itself in every order."),
    switch("--leave_duplicate_interactions", help="Keep both ab and ba."),
    click.option(
        "--hash", type=click.Choice(["strings", "all"]), help="With all, names of digits are hashed too."
    ),
    click.option("--hash_seed", type=int, help="Default: 0."),
)

RUNNING = "Running"
_RUNNER_FLAGS = (
    click.option(
        "--runner", metavar="|".join(RUNNERS), help="Default: inline for one worker, local for more."
    ),
    click.option("--workers", type=int, help="Default: 1."),
    click.option("--threads", type=int, help="Of each worker. Default: its share of the cores."),
    click.option("--spares", type=int, help="Extra workers, which replace lost ones and race slow ones."),
    click.option("--deadline", type=float, metavar="SECONDS", help="Give the run up after this long."),
    click.option(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help="The silence after which a worker is lost. Default: 60.",
    ),
)
where_flags = together(
    group(RUNNING, *_RUNNER_FLAGS),
    group("With --runner hadoop", hadoop_flags),
    group("With --runner emr", emr_flags),
)
