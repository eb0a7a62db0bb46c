"""Gathers the facts that a report shows, as JSON, and writes the page that is drawn from them."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace

from terafit.commands.planning import Job
from terafit.families.feature_names import NameFinder, ResolvedInput
from terafit.jobs.listener import Listener, Result
from terafit.learner.data.source import Note, Source
from terafit.learner.errors import TerafitError
from terafit.learner.inference.drift import SAMPLES
from terafit.learner.models.model import Model
from terafit.learner.models.model_file import load_model
from terafit.learner.runtime.arrays import Slots
from terafit.learner.task import Json
from terafit.learner.tuning.search import STAGE
from terafit.outputs.destinations import create_file
from terafit.outputs.guard import RETURNED

_MAX_NAME_SEARCH_BYTES = 1 << 29
"""How much input is read to find the top features' names. More would name rarer features, but delay the report."""


@dataclass
class RoundRecorder:
    """A listener that keeps each round's progress, and passes everything on to another listener."""

    listener: Listener
    rounds: list[Json] = field(default_factory=list)

    def reading(self, done_bytes: int, total_bytes: int) -> None:
        self.listener.reading(done_bytes, total_bytes)

    def round(self, progress: Json) -> None:
        self.rounds.append(progress)
        self.listener.round(progress)

    def note(self, text: str) -> None:
        self.listener.note(text)


def job_facts(job: Job, model_uri: str, result: Result, recorder: RoundRecorder) -> Json:
    """Returns the facts about a finished job, with feature names from its training splits."""
    model, source = load_model(model_uri), Source.from_json(job.spec.settings["source"])
    rows = ResolvedInput(source, [split for split in job.splits if not split.held_out])

    def names_of(slots: Slots) -> dict[int, list[str]]:
        try:
            return NameFinder(rows, max_bytes=_MAX_NAME_SEARCH_BYTES)(model, slots)
        except TerafitError as error:
            recorder.note(f"the report goes without the features' names: {error}")
            return {}

    return gather_facts(model, model_uri, result, recorder.rounds, names_of)


def gather_facts(
    model: Model,
    name: str,
    result: Result,
    rounds: list[Json],
    names_of: Callable[[Slots], dict[int, list[str]]],
) -> Json:
    """Returns all that the page shows. The result's summary must have the fit's curves."""
    from terafit.report.content import report_of

    return {
        "model": name,
        "family": model.FAMILY,
        "origin": {key: value for key, value in model.origin.items() if key not in ("empty_shares", SAMPLES)},
        "settings": asdict(model.settings),
        "classes": list(model.classes.names) if model.classes else [],
        "summary": {key: value for key, value in result.summary.items() if key != "curves"},
        "rounds": [progress for progress in rounds if progress.get("stage") != STAGE],
        "curves": result.summary["curves"],
        **report_of(model.FAMILY).gather(model, names_of),
        "workers": [asdict(worker) for worker in result.reports],
        "recoveries": result.recoveries,
    }


def write_report(path: str, result: Result, get_facts: Callable[[], Json | None], note: Note) -> Result:
    """Writes the HTML report if the result has facts for one. If `path` is `RETURNED`, the summary gets them instead.

    The model is saved by now, so a failure does not raise: it is noted, and kept in the summary as `report_error`.
    """
    summary = {key: value for key, value in result.summary.items() if key not in ("curves", "report")}
    try:
        if (facts := get_facts()) is None:  # Gathering failed on the cluster, which has said why.
            return replace(result, summary=summary)
        if path == RETURNED:
            return replace(result, summary=summary | {"report": facts})
        from terafit.report.page import render

        page = render(facts).encode(errors="backslashreplace")
        with create_file(path) as stream:
            stream.write(page)
        note(f"wrote the report {path}")
    except Exception as error:
        summary["report_error"] = str(error) if isinstance(error, TerafitError) else repr(error)
        note(f"the model is saved, but its report failed: {summary['report_error']}")
    return replace(result, summary=summary)
