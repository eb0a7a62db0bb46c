"""What `evaluate` runs: a job for the model, another for any baseline, and then the gates."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from terafit.commands.gates import BASELINE, rules_of
from terafit.commands.mismatches import tell_warnings
from terafit.commands.options import Options
from terafit.commands.planning import Job, Note, Place, Places, place_names, plan_scoring
from terafit.jobs.listener import Result
from terafit.learner.data.memory import InMemory
from terafit.learner.errors import OptionError
from terafit.learner.inference.evaluation import empty_metrics
from terafit.learner.models.model import Model
from terafit.learner.task import Json


def evaluator(
    model: Place, data: Places | InMemory, given: dict[str, Any], note: Note, run: Callable[[Job], Result]
) -> Result:
    """The summary's `gates` says how each condition fared; none that fails is an error here."""
    data, baseline = data if isinstance(data, InMemory) else place_names(data), given.get("baseline")
    job, fitted, blank = _plan(model, data, given, note)
    old_job, compared = None, []
    if baseline:
        old_job, old, _ = _plan(baseline, data, given, lambda _: None)
        _require_comparable(fitted, old)
        compared = [name for name in old.evaluator().accumulators[0].metrics() if name != "rows"]
    rules = rules_of(given.get("require") or (), fitted.loss_name if baseline else None)
    for rule in rules:
        rule.check(blank | dict.fromkeys(BASELINE + name for name in compared))

    result = run(job)
    summary = result.summary
    tell_warnings(summary, note)
    if old_job:
        old_summary = run(old_job).summary
        if old_summary["rows"] != summary["rows"]:
            note(f"the baseline could be measured on {old_summary['rows']:,} rows, not {summary['rows']:,}")
        summary = summary | {BASELINE + name: old_summary[name] for name in compared}
    if rules:
        summary = summary | {"gates": [verdict for rule in rules for verdict in rule.verdicts(summary)]}
    return replace(result, summary=summary)


def _plan(
    model: Place, data: Places | InMemory, given: dict[str, Any], note: Note
) -> tuple[Job, Model, Json]:
    options = Options(given)
    options.take_all(("require", "baseline"))
    rate = options.take("negative_rate", 1.0)
    settings = {"max_bad_rows": options.max_bad_rows(), "negative_rate": rate}
    task = "terafit.learner.inference.evaluation:EvaluationTask"
    job, fitted, found = plan_scoring(task, model, data, options, note, labelled=True, **settings)
    blank = empty_metrics(fitted, found.source, rate)
    return job, fitted, blank


def _require_comparable(model: Model, old: Model) -> None:
    if model.aim != old.aim:
        raise OptionError(
            f"--baseline was fitted {old.aim} and the model {model.aim}, so their losses do not compare"
        )
