"""The table of a search's trials, for the terminal, the report and `--table`."""

import json

from terafit.learner.task import Json
from terafit.learner.tuning.search import ROWS


def trial_rows(summary: Json) -> list[Json]:
    """Returns a row for each trial, the best first."""
    tuning, seconds = summary["tuning"], summary.get("trial_seconds")
    defined = [name for name, value in tuning["validation"].items() if name != "rows" and value is not None]
    metrics = [tuning["metric"], *defined]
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


def write_trials(table: str, summary: Json) -> None:
    """Writes the trials to a CSV, TSV or Parquet file. A column whose values have mixed types becomes text."""
    import pyarrow as pa

    from terafit.outputs.tables import table_writer

    rows, columns = trial_rows(summary), {}
    for name in rows[0]:
        cells = [row[name] for row in rows]
        kinds = {type(cell) for cell in cells} - {type(None)}
        if not (kinds <= {int, float} or kinds == {bool}):
            cells = [cell if cell is None or isinstance(cell, str) else json.dumps(cell) for cell in cells]
        columns[name] = cells
    with table_writer(table, "--table") as write:
        write(pa.table(columns))
