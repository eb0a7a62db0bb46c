"""What a search found, for the terminal and as a file."""

import json
import os
from typing import Any

from terafit.jobs.output import Output
from terafit.learner.data.memory import InMemory
from terafit.learner.data.storage import absolute, explained, find_files, storage_of
from terafit.learner.errors import OptionError
from terafit.learner.task import Json, TaskSpec
from terafit.learner.tuning.search import ROWS
from terafit.planning import place_names


def trial_rows(summary: Json) -> list[Json]:
    """The table of trials, the best first."""
    tuning, seconds = summary["tuning"], summary.get("trial_seconds")
    metrics = [
        tuning["metric"],
        *(name for name, value in tuning["validation"].items() if name != "rows" and value is not None),
    ]
    budget = {ROWS.setting: "percent_of_rows"}.get(tuning["budget"], tuning["budget"])
    return [
        {"trial": trial["trial"], "status": trial["status"]}
        | {name: trial["options"].get(name) for name in tuning["space"]}
        | ({budget: trial["budget"]} if budget else {})
        | {name: trial["validation"].get(name) for name in metrics}
        | ({"seconds": round(seconds[trial["trial"] - 1], 3)} if seconds else {})
        | ({"error": trial["error"]} if tuning["trials"][-1]["error"] else {})
        for trial in tuning["trials"]
    ]


def require_table_place(table: str, data: Any, output: Any, options: Json) -> None:
    """Refuses, before any work, a table that could not be written or that would replace a file of the run."""
    from terafit.weight_files import table_suffix

    table_suffix(table, "--table")
    uri, inputs = absolute(table), [data, options.get("validation")]
    patterns = [
        name for each in inputs if each and not isinstance(each, InMemory) for name in place_names(each)
    ]
    taken = [absolute(os.fspath(place)) for place in (output, options.get("report")) if place]
    with explained("write", table):
        exists = storage_of(uri).stat(uri)
    if uri in taken or (exists and uri in (file.uri for file in find_files(patterns))):
        raise OptionError(
            f"--table {table} is also the model, the report or an input, and would be overwritten"
        )
    Output(table, TaskSpec("", {}), []).require_writable()


def write_trials(table: str, summary: Json) -> None:
    """A column that mixes kinds of values becomes text."""
    import pyarrow as pa

    from terafit.weight_files import weight_file

    rows, columns = trial_rows(summary), {}
    for name in rows[0]:
        cells = [row[name] for row in rows]
        kinds = {type(cell) for cell in cells} - {type(None)}
        if not (kinds <= {int, float} or kinds == {bool}):
            cells = [cell if cell is None or isinstance(cell, str) else json.dumps(cell) for cell in cells]
        columns[name] = cells
    with weight_file(table, "--table") as write:
        write(pa.table(columns))
