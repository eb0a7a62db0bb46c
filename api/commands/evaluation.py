"""The `evaluate` command. It runs a job for the model and one for any baseline, and then checks `--require`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from terafit.commands.gates import BASELINE, parse_rules
from terafit.commands.inputs import StrPath, StrPaths, path_list
from terafit.commands.options import Options
from terafit.commands.planning import Job, plan_scoring
from terafit.jobs.listener import Result
from terafit.learner.data.memory import InMemory
from terafit.learner.data.source import Note
from terafit.learner.errors import OptionError
from terafit.learner.inference.evaluation import empty_metrics
from terafit.learner.models.model import Model
from terafit.learner.task import Json


def evaluate(
    path: StrPath, data: StrPaths | InMemory, given: dict[str, Any], note: Note, run: Callable[[Job], Result]
) -> Result:
    """Measures the model at `path`. A failed `--require` does not raise: each outcome is in the summary's "gates"."""
    data = data if isinstance(data, InMemory) else path_list(data)
    job, model, metrics = _plan(path, data, given, note)
    baseline_job, compared = None, []
    if given.get("baseline"):
        baseline_job, baseline, _ = _plan(given["baseline"], data, given, lambda _: None)
        if model.objective_phrase != baseline.objective_phrase:
            raise OptionError(
                f"--baseline was fitted {baseline.objective_phrase} and the model {model.objective_phrase}, "
                "so their losses do not compare"
            )
        compared = [name for name in baseline.evaluator().accumulators[0].metrics() if name != "rows"]
    rules = parse_rules(given.get("require") or (), model.loss_metric if baseline_job else None)
    for rule in rules:
        rule.check_names(metrics | dict.fromkeys(BASELINE + name for name in compared))

    result = run(job)
    summary = result.summary
    for warning in summary.get("warnings", ()):
        note(f"warning: {warning}")
    if baseline_job:
        other = run(baseline_job).summary
        if other["rows"] != summary["rows"]:
            note(f"the baseline could be measured on {other['rows']:,} rows, not {summary['rows']:,}")
        summary = summary | {BASELINE + name: other[name] for name in compared}
    if rules:
        summary = summary | {"gates": [gate for rule in rules for gate in rule.apply(summary)]}
    return replace(result, summary=summary)


def _plan(path: StrPath, data: StrPaths | InMemory, given: Json, note: Note) -> tuple[Job, Model, Json]:
    """Returns the evaluation job, the model, and placeholder metrics with the names that the job will return."""
    options = Options(given)
    options.take_all(("require", "baseline"))
    rate = options.take("negative_rate", 1.0)
    settings = {"max_bad_rows": options.max_bad_rows(), "negative_rate": rate}
    task = "terafit.learner.inference.evaluation:EvaluationTask"
    job, model, rows = plan_scoring(task, path, data, options, note, labelled=True, **settings)
    return job, model, empty_metrics(model, rows.source, rate)
