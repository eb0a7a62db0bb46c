"""What `evaluate` runs: a job for the model, another for any baseline, and then the gates."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from terafit.gates import BASELINE, rules_of
from terafit.jobs.listener import Result
from terafit.learner.data.memory import InMemory
from terafit.learner.data.tables.columns import require_label
from terafit.learner.errors import OptionError
from terafit.learner.evaluation import blank_figures
from terafit.learner.linear.model import LinearModel
from terafit.learner.linear.settings import require_rate
from terafit.learner.metrics import Meter, loss_name
from terafit.learner.task import Json
from terafit.options import Options
from terafit.planning import Job, Note, Place, Places, place_names, plan_scoring


def judge(
    model: Place, data: Places | InMemory, given: dict[str, Any], note: Note, run: Callable[[Job], Result]
) -> Result:
    """The summary's `gates` says how each condition fared; none that fails is an error here."""
    data, baseline = data if isinstance(data, InMemory) else place_names(data), given.get("baseline")
    job, fitted, blank = _plan(model, data, given, note)
    old_job, compared = None, []
    if baseline:
        old_job, old, _ = _plan(baseline, data, given, lambda _: None)
        _require_comparable(fitted, old)
        compared = [name for name in Meter(old.targets, 1).metrics() if name != "rows"]
    rules = rules_of(
        given.get("require") or (), loss_name(fitted.targets.settings.loss) if baseline else None
    )
    for rule in rules:
        rule.check(blank | dict.fromkeys(BASELINE + name for name in compared))

    result = run(job)
    summary = result.summary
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
) -> tuple[Job, LinearModel, Json]:
    options = Options(given)
    options.take_all(("require", "baseline"))
    rate = options.take("negative_rate", 1.0)
    settings = {"max_bad_rows": options.max_bad_rows(), "negative_rate": rate}
    task = "terafit.learner.evaluation:Evaluating"
    job, fitted, found = plan_scoring(task, model, data, options, note, **settings)
    require_rate("negative_rate", rate, fitted.targets.settings.loss)
    require_label(found.source.layout, found.name)
    return job, fitted, blank_figures(fitted, found.source)


def _require_comparable(model: LinearModel, old: LinearModel) -> None:
    ours, theirs = _aim(model), _aim(old)
    if ours != theirs:
        raise OptionError(
            f"--baseline was fitted {theirs} and the model {ours}, so their losses do not compare"
        )


def _aim(model: LinearModel) -> str:
    settings, classes = model.targets.settings, model.targets.classes
    aim = f"with {settings.loss} loss" + f" at --tau {settings.tau:g}" * (settings.loss == "quantile")
    return aim + (f" to the class {classes.names[1]!r}" if classes and settings.binary else "")
