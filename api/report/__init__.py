"""`train --report`: one HTML page about a run. The plotting library loads only once the model is saved."""

import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from terafit.commands.base import Commands
from terafit.commands.planning import Note, Place, Places, Plan
from terafit.families.feature_names import Settled, find_names, unheard
from terafit.jobs.listener import Listener, Result
from terafit.learner.data.block import Slots
from terafit.learner.data.source import Source
from terafit.learner.data.storage import absolute, explained, storage_of
from terafit.learner.errors import TerafitError
from terafit.learner.inference.drift import SAMPLES
from terafit.learner.models.model_file import load_model
from terafit.learner.task import Json
from terafit.learner.tuning.search import STAGE
from terafit.outputs.guard import RETURNED

_MOST_BYTES = 1 << 29
"""Of the input, read in search of the top features' names."""


@dataclass
class _Recorder:
    """A listener that keeps each round's figures, and passes everything on."""

    listener: Listener
    rounds: list[Json] = field(default_factory=list)

    def reading(self, done_bytes: int, total_bytes: int) -> None:
        self.listener.reading(done_bytes, total_bytes)

    def round(self, progress: Json) -> None:
        self.rounds.append(progress)
        self.listener.round(progress)

    def note(self, text: str) -> None:
        self.listener.note(text)


def fit_with_report(commands: Commands, plan: Plan, data: Places, output: Place, given: Json) -> Result:
    report, model = os.fspath(given["report"]), absolute(os.fspath(output))
    recorder = _Recorder(commands.listener)
    job = plan(data, output, given, recorder.note)
    job.spec.settings["report"] = True
    result = replace(commands, listener=recorder)._run(job, model)
    source = Source.from_json(job.spec.settings["source"])
    rows = Settled(source, [split for split in job.splits if not split.held_out])
    return deliver(
        result,
        report,
        lambda: _gather(result, recorder.rounds, model, rows, recorder.note),
        recorder.note,
    )


def _gather(result: Result, rounds: list[Json], model_uri: str, rows: Settled, note: Note) -> Json:
    """All that the page shows, as JSON."""
    from terafit.report.content import report_of

    summary = dict(result.summary)
    curves, model = summary.pop("curves"), load_model(model_uri)

    def named(slots: Slots) -> dict[int, list[str]]:
        try:
            return find_names(model, slots, rows, unheard, {}, _MOST_BYTES)
        except TerafitError as error:
            note(f"the report goes without the features' names: {error}")
            return {}

    return {
        "model": model_uri,
        "family": model.FAMILY,
        "origin": {key: value for key, value in model.origin.items() if key not in ("empty_shares", SAMPLES)},
        "settings": asdict(model.settings),
        "classes": list(model.classes.names) if model.classes else [],
        "summary": summary,
        "rounds": [done for done in rounds if done.get("stage") != STAGE],
        "curves": curves,
        **report_of(model.FAMILY).gather(model, named),
        "workers": [asdict(worker) for worker in result.reports],
        "recoveries": result.recoveries,
    }


def deliver(result: Result, report: str, material: Callable[[], Json | None], note: Note) -> Result:
    """Writes the page. The model is saved by now, so a failure is only told, and kept as `report_error`."""
    summary: dict[str, Any] = {
        key: value for key, value in result.summary.items() if key not in ("curves", "report")
    }
    try:
        if (facts := material()) is None:  # Gathering failed on the cluster, which has said why.
            return replace(result, summary=summary)
        if report == RETURNED:
            return replace(result, summary=summary | {"report": facts})
        from terafit.report.page import render

        page, uri = render(facts).encode(errors="backslashreplace"), absolute(report)
        with explained("write", report), storage_of(uri).create(uri) as stream:
            stream.write(page)
        note(f"wrote the report {report}")
    except Exception as error:
        summary["report_error"] = str(error) if isinstance(error, TerafitError) else repr(error)
        note(f"the model is saved, but its report failed: {summary['report_error']}")
    return replace(result, summary=summary)
