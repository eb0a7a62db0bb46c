"""The account of a search that is saved in the model's summary."""

import shlex

from terafit.learner.errors import TerafitError
from terafit.learner.models.settings import Range, flag
from terafit.learner.task import Json
from terafit.learner.tuning.schedule import Result, Schedule
from terafit.learner.tuning.search import space_to_json
from terafit.learner.tuning.space import Values

_MIN_VALUES_FOR_EDGE = 10
"""Among fewer values than this, the best is often the highest or the lowest by chance, which is not worth a note."""


def best_result(schedule: Schedule) -> Result:
    """Returns the best trial's result, or raises the first trial's error if all have failed."""
    if ranking := schedule.ranking():
        return ranking[0]
    first = min(result for result in schedule.results.values() if result.error)
    kinds = {kind.exit_code: kind for kind in TerafitError.__subclasses__()}
    raise kinds.get(first.exit_code, TerafitError)(
        f"every trial failed; trial {first.trial + 1}: {first.error}"
    )


def best_options(schedule: Schedule, best: Result) -> Values:
    """Returns the options with which a plain fit reproduces the trial, even without held-out rows to stop early by."""
    options, budget = schedule.values[best.trial], schedule.search.budget
    options = options | dict(schedule.settings(best.step).options_to_reproduce())
    if budget and not budget.is_limit and best.kept is not None:
        options[budget.setting] = max(best.kept, 1)
    return options


def as_flags(options: Values) -> str:
    """Returns the options as flags to type on the command line."""
    words = []
    for name, value in options.items():
        if isinstance(value, dict):
            words += [word for pair in value.items() for word in (flag(name), "{}={}".format(*pair))]
        elif value is not None and value is not False:
            words += [flag(name)] if value is True else [flag(name), str(value).removesuffix(".0")]
    return shlex.join(words)


def edge_notes(schedule: Schedule, best: Result) -> list[str]:
    """Returns a note for each setting on a log range whose best value is the lowest or highest that was tried.

    Linear ranges get no note, since they often span all valid values.
    """
    notes = []
    for name, value in schedule.values[best.trial].items():
        span, tried = schedule.space[name], [each[name] for each in schedule.values.values() if name in each]
        if not (isinstance(span, Range) and span.log) or len(tried) < _MIN_VALUES_FOR_EDGE:
            continue
        if value in (min(tried), max(tried)):
            notes.append(
                f"the best {flag(name)}, {value:g}, is near an end of its range, "
                f"{span.low:g}:{span.high:g}: a better one may lie beyond"
            )
    return notes


def summarise(schedule: Schedule, best: Result, *, refitted: bool) -> Json:
    """Returns the summary's entry "tuning". It has no timings, so that a repeated search saves the same file."""
    search, steps = schedule.search, _steps_by_trial(schedule)
    failed = [results[-1] for results in steps.values() if results[-1].error]
    skipped = [Result(trial, 0, 0.0) for trial in sorted(schedule.values.keys() - steps.keys())]
    ordered = schedule.ranking() + skipped + failed
    trials = [_trial(schedule, each, steps.get(each.trial, [])) for each in ordered]
    trials[0]["status"] = "best"
    return {
        "strategy": search.strategy,
        "metric": best.metric,
        "space": space_to_json(schedule.space),
        "budget": search.budget and search.budget.setting,
        "work": search.budget
        and sum(max((each.spent or 0) - each.inherited, 0) for each in schedule.results.values()),
        "best": best_options(schedule, best),
        "validation": best.validation,
        "refitted": refitted,
        "trials": trials,
    }


def trial_seconds(schedule: Schedule) -> list[float]:
    """Returns the time that each trial took, in the order of their numbers."""
    steps = _steps_by_trial(schedule)
    return [sum(result.seconds for result in steps.get(trial, ())) for trial in sorted(schedule.values)]


def _steps_by_trial(schedule: Schedule) -> dict[int, list[Result]]:
    steps: dict[int, list[Result]] = {}
    for step, result in sorted(schedule.results.items()):
        steps.setdefault(step.trial, []).append(result)
    return steps


def _trial(schedule: Schedule, shown: Result, results: list[Result]) -> Json:
    last = results[-1] if results else shown
    statuses = {
        "skipped": not results,
        "failed": last.error,
        "dropped": last.rung < schedule.top,
        "not converged": not last.converged,
    }
    return {
        "trial": shown.trial + 1,
        "status": next((status for status, holds in statuses.items() if holds), "finished"),
        "options": schedule.values[shown.trial],
        "budget": shown.kept,
        "validation": shown.validation,
        "rungs": [[each.spent, each.validation[each.metric]] for each in results if not each.error],
        "error": last.error or None,
    }
