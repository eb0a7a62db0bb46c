"""Renders the report's page. It has no script and fetches nothing, since each plot is an embedded SVG image."""

from importlib import resources
from typing import Any

import jinja2

from terafit.commands.convergence import convergence_warning
from terafit.learner.task import Json
from terafit.outputs.text import format_value, printable
from terafit.report import plots
from terafit.report.content import Card, Names, card, report_of
from terafit.report.tuning import trials


def render(facts: Json) -> str:
    """Returns the HTML of the page that shows these facts."""
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_format,
    )
    environment.tests["names"] = lambda cell: isinstance(cell, Names)
    template = environment.from_string((resources.files(__package__) / "page.html").read_text("utf-8"))
    return template.render(
        facts,
        content=report_of(facts["family"]).content(facts),
        convergence_warning=convergence_warning(facts["family"], facts["summary"]),
        trials=trials(facts["summary"]) if "tuning" in facts["summary"] else None,
        times=[_times(facts)] if facts["workers"] else [],
        options={name: _as_typed(value) for name, value in facts["origin"]["options"].items()},
    )


def _format(value: Any) -> Any:
    """Formats each value that the template prints."""
    if hasattr(value, "__html__"):  # A macro's output, which is already escaped.
        return value
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:#.4g}"
    return printable(format_value(value))


def _as_typed(value: Any) -> str:
    """Returns an option's value as it would be typed on the command line."""
    return " ".join(map(str, value)) if isinstance(value, list) else str(value)


def _times(facts: Json) -> Card:
    height = min(max(1.0 + 0.2 * len(facts["workers"]), 1.7), 4.0)
    caption = "Waiting is for the network, or for slower workers."
    return card("Workers' time", caption, plots.worker_times, facts, (4.0, height))
