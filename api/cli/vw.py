"""The `vw` command, which takes Vowpal Wabbit's own flags."""

from typing import Any

import click

from terafit.cli.options import common
from terafit.cli.options.common import single, switch
from terafit.cli.options.decorators import Decorator
from terafit.learner.errors import OptionError
from terafit.outputs.text import printable

_ABOVE_0 = click.FloatRange(0, min_open=True)
_FROM_0 = click.FloatRange(0)
_TOLERANCE = click.FloatRange(1e-12, 1, max_open=True)
_FROM_1 = click.IntRange(1)
_OPEN_UNIT = click.FloatRange(0, 1, min_open=True, max_open=True)
_LOSSES = click.Choice(["squared", "logistic", "hinge", "quantile", "poisson"])
_LINKS = click.Choice(["identity", "logistic", "glf1", "poisson"])
_SECONDS = click.FloatRange(0, 1e6, min_open=True)


def _file(*names: str, help: str) -> Decorator:
    return click.option(*names, metavar="FILE", help=help)


def _number(name: str, help: str, type: Any = _FROM_0, short: str = "") -> Decorator:
    return click.option(*filter(None, [short, name]), type=type, metavar="N", help=help)


def _ignored(*names: str, is_flag: bool = True) -> Decorator:
    return click.option(*names, is_flag=is_flag, expose_value=False, help="This is accepted and ignored.")


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("rest", nargs=-1, metavar="[DATA]")
@_file("-d", "--data", help="Read VW text from this file, folder or glob. Default: standard input.")
@switch("--compressed", help="Standard input is compressed. Files and gzip are recognised without this.")
@_file("--cache_file", help="Keep standard input here, for a later command that has none.")
@switch("-k", "--kill_cache", help="Do not read an old --cache_file.")
@_file("-i", "--initial_regressor", help="Start from a model: terafit's or VW's, binary or readable.")
@_file("-f", "--final_regressor", help="Save a terafit model.")
@_file("--readable_model", help="Save the weights as text.")
@_file("--invert_hash", help="Save the weights as text, with the features' names.")
@common.overwrite_flag
@switch("--predict_only_model", help="Save the model without the state that further learning needs.")
@switch("--save_per_pass", help="Also save the model after each pass, as FILE.1, FILE.2 and so on.")
@switch("-t", "--testonly", help="Predict without learning.")
@_file("-p", "--predictions", help="Write each row's prediction, made before the row is learnt from.")
@_file("-r", "--raw_predictions", help="Write each row's raw score.")
@single("--loss_function", None, "The loss to minimise. Default: squared.", _LOSSES)
@_number("--quantile_tau", "The quantile that quantile loss predicts. Default: 0.5.", _OPEN_UNIT)
@single("--link", None, "The function that turns scores into predictions. Default: identity.", _LINKS)
@switch("--binary", help="Predict -1 or 1, and report the error rate.")
@_number("--oaa", "Train one against all, with N classes.", click.IntRange(2))
@_number("--indexing", "The label of the first class.", click.IntRange(0, 1))
@switch("--probabilities", help="Predict each class's probability.")
@switch("--scores", help="Predict each class's score.")
@_number("--min_prediction", "Clip predictions from below. Default: the smallest label so far.", float)
@_number("--max_prediction", "Clip predictions from above. Default: the largest label so far.", float)
@common.feature_flags
@_number("--learning_rate", "The rate. Default: 10, or 0.5 if adaptive and normalized.", _ABOVE_0, "-l")
@_number("--power_t", "The power of time by which the rate decays. Default: 0.5.", click.FloatRange(0, 1))
@_number("--initial_t", "The time at which the decay starts. Default: 0.")
@_number("--decay_learning_rate", "Multiply the rate by this after each pass.", _ABOVE_0)
@switch("--sgd", help="Use plain SGD. Naming this or any of the next three turns the others off.")
@switch("--adaptive", help="Give each feature its own rate, as AdaGrad does.")
@switch("--normalized", help="Make updates independent of each feature's scale.")
@switch("--invariant", help="Use importance-aware updates.")
@switch("--ftrl", help="Use FTRL-Proximal.")
@_number("--ftrl_alpha", "The learning rate of FTRL. Default: 0.5.", _ABOVE_0)
@_number("--ftrl_beta", "The offset that damps FTRL's first steps. Default: 1.")
@_number("--l1", "The L1 penalty: for each row online, and for all rows together with --bfgs or --ftrl.")
@_number("--l2", "The L2 penalty, which is applied as --l1 is.")
@switch("--bfgs", help="Solve to the optimum with L-BFGS.")
@_number("--termination", "The tolerance of --bfgs. Default: 0.0001.", _TOLERANCE)
@switch("--no_bias_regularization", help="With --bfgs, leave the constant unpenalised.")
@_number("--passes", "The number of passes over the data. Default: 1.", _FROM_1)
@switch("--holdout_off", help="Learn from every row, even with several passes.")
@_number("--holdout_period", "Hold out every Nth row. Default: 10.", click.IntRange(2))
@_number("--holdout_after", "Hold out all rows after the Nth.", _FROM_1)
@_number("--early_terminate", "Stop after N passes without a gain. Default: 3.", click.IntRange(0))
@single("--span_server", "HOST", "The host on which `terafit coordinator` runs.")
@_number("--span_server_port", "The coordinator's port. Default: 26543.", click.IntRange(1, 65535))
@_number("--total", "The number of nodes.", _FROM_1)
@_number("--node", "This node's index, from 0.", click.IntRange(0))
@_number("--unique_id", "A number that all nodes of one run share.", int)
@_number("--span_timeout", "Wait N seconds for the coordinator or a host. Default: 60.", _SECONDS)
@_number("--span_patience", "Wait N seconds for a slower node. Default: 3600.", _SECONDS)
@click.option("--quiet", is_flag=True, help="Print only warnings and errors.")
@_ignored("-c", "--cache")
@_ignored("--save_resume")
@_ignored("--strict_parse")
@_ignored("--hessian_on")
@_ignored("--mem", is_flag=False)
@_ignored("--random_seed", is_flag=False)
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
