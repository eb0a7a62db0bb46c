"""`terafit vw`."""

from collections.abc import Callable
from typing import Any

import click

from terafit.cli import flags
from terafit.cli.decorators import Command
from terafit.cli.display import printable
from terafit.cli.flags import switch
from terafit.learner.errors import OptionError

_ABOVE_0 = click.FloatRange(0, min_open=True)
_FROM_0 = click.FloatRange(0)
_SECONDS = click.FloatRange(0, 1e6, min_open=True)


def _file(*names: str, help: str) -> Callable[[Command], Command]:
    return click.option(*names, metavar="FILE", help=help)


def _number(*names: str, kind: Any = _FROM_0, help: str) -> Callable[[Command], Command]:
    return click.option(*names, type=kind, metavar="N", help=help)


def _needless(*names: str, is_flag: bool = True) -> Callable[[Command], Command]:
    return click.option(*names, is_flag=is_flag, expose_value=False, help="Accepted, and not needed.")


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("rest", nargs=-1, metavar="[DATA]")
@_file("-d", "--data", help="VW text: a file, folder or glob. Default: standard input.")
@switch("--compressed", help="Standard input is compressed. Files and gzip are recognised without it.")
@_file("--cache_file", help="Keep standard input here, for a later command that has none.")
@switch("-k", "--kill_cache", help="Do not read an old --cache_file.")
@_file("-i", "--initial_regressor", help="Start from a model: terafit's or VW's, binary or readable.")
@_file("-f", "--final_regressor", help="Save a terafit model.")
@_file("--readable_model", help="Save the weights as text.")
@_file("--invert_hash", help="Save them with their names.")
@flags.overwrite_flag
@switch("--predict_only_model", help="Save no state to go on learning from.")
@switch("--save_per_pass", help="Also save FILE.1, FILE.2, ...")
@switch("-t", "--testonly", help="Predict without learning.")
@_file("-p", "--predictions", help="Each row's prediction, made before it is learnt from.")
@_file("-r", "--raw_predictions", help="Each row's score.")
@click.option("--loss_function", type=click.Choice(["squared", "logistic", "hinge", "quantile", "poisson"]))
@_number("--quantile_tau", kind=click.FloatRange(0, 1, min_open=True, max_open=True), help="Default: 0.5.")
@click.option("--link", type=click.Choice(["identity", "logistic", "glf1", "poisson"]))
@switch("--binary", help="Predict -1 or 1, and report the error rate.")
@_number("--oaa", kind=click.IntRange(2), help="One against all, with N classes.")
@_number("--indexing", kind=click.IntRange(0, 1), help="The first class.")
@switch("--probabilities", help="Predict each class's probability.")
@switch("--scores", help="Predict each class's score.")
@_number("--min_prediction", kind=float, help="Default: the least label so far.")
@_number("--max_prediction", kind=float, help="Default: the greatest.")
@flags.feature_flags
@_number("-l", "--learning_rate", kind=_ABOVE_0, help="Default: 0.5; 10 unless adaptive and normalized.")
@_number("--power_t", kind=click.FloatRange(0, 1), help="Default: 0.5.")
@_number("--initial_t", help="Default: 0.")
@_number("--decay_learning_rate", kind=_ABOVE_0, help="Multiplies the rate after each pass.")
@switch("--sgd", help="Plain gradient descent. Naming any of these four switches the others off.")
@switch("--adaptive", help="A rate for each feature.")
@switch("--normalized", help="Blind to each feature's scale.")
@switch("--invariant", help="Importance-aware steps.")
@switch("--ftrl", help="FTRL-Proximal.")
@_number("--ftrl_alpha", kind=_ABOVE_0, help="Default: 0.5.")
@_number("--ftrl_beta", help="Default: 1.")
@_number("--l1", help="For each row online; for all rows together with --bfgs or --ftrl.")
@_number("--l2", help="Likewise.")
@switch("--bfgs", help="Solve to the optimum.")
@_number("--termination", kind=click.FloatRange(1e-12, 1, max_open=True), help="How near. Default: 0.0001.")
@switch("--no_bias_regularization", help="With --bfgs, leave the constant unpenalised.")
@_number("--passes", kind=click.IntRange(1), help="Default: 1.")
@switch("--holdout_off", help="Learn from every row, even with several passes.")
@_number("--holdout_period", kind=click.IntRange(2), help="Hold out every Nth row. Default: 10.")
@_number("--holdout_after", kind=click.IntRange(1), help="Hold out all rows after the Nth.")
@_number("--early_terminate", kind=click.IntRange(0), help="Passes without gain before stopping. Default: 3.")
@click.option("--span_server", metavar="HOST", help="Where `terafit coordinator` runs.")
@_number("--span_server_port", kind=click.IntRange(1, 65535), help="Default: 26543.")
@_number("--total", kind=click.IntRange(1), help="How many nodes there are.")
@_number("--node", kind=click.IntRange(0), help="This one's number, from 0.")
@_number("--unique_id", kind=int, help="The same for all nodes of one run.")
@_number("--span_timeout", kind=_SECONDS, help="Seconds to wait for the coordinator or a host. Default: 60.")
@_number("--span_patience", kind=_SECONDS, help="Seconds to wait for a slower node. Default: 3600.")
@click.option("--quiet", is_flag=True, help="Print only warnings and errors.")
@_needless("-c", "--cache")
@_needless("--save_resume")
@_needless("--strict_parse")
@_needless("--hessian_on")
@_needless("--mem", is_flag=False)
@_needless("--random_seed", is_flag=False)
def vw(rest: tuple[str, ...], quiet: bool, **given: Any) -> None:
    """Run a Vowpal Wabbit command line, with VW's defaults and output layouts. Here -b defaults to 18."""
    for word in rest:
        if word.startswith("-") and word != "-":
            raise OptionError(f"terafit vw does not have {word.partition('=')[0]}: --help lists what it has")
    if len(data := [*rest, *filter(None, [given["data"]])]) > 1:
        raise OptionError(f"{data[0]} and {data[1]} are two inputs: give one file, folder or quoted glob")
    from terafit.vw.session import run

    def warn(text: str) -> None:
        click.echo(printable(text), err=True)

    run(given | {"data": data[0] if data else None}, (lambda _: None) if quiet else warn, warn)
