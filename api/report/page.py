"""The report's page. It has no script and fetches nothing: each plot is an SVG image within it."""

from importlib import resources
from typing import Any

import jinja2

from terafit.cli.display import printable, spelt
from terafit.commands.convergence import convergence_warning
from terafit.learner.task import Json
from terafit.report import plots
from terafit.report.content import Card, Names, card, report_of
from terafit.report.tuning import trials


def render(facts: Json) -> str:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_shown,
    )
    environment.tests["names"] = lambda cell: isinstance(cell, Names)
    template = environment.from_string((resources.files(__package__) / "page.html").read_text("utf-8"))
    return template.render(
        facts,
        content=report_of(facts["family"]).content(facts),
        shortfall=convergence_warning(facts["family"], facts["summary"]),
        trials=trials(facts["summary"]) if "tuning" in facts["summary"] else None,
        times=_times(facts),
        options={name: _as_typed(value) for name, value in facts["origin"]["options"].items()},
    )


def _shown(value: Any) -> Any:
    if hasattr(value, "__html__"):  # What a macro made.
        return value
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:#.4g}"
    return printable(spelt(value))


def _as_typed(value: Any) -> str:
    return " ".join(map(str, value)) if isinstance(value, list) else str(value)


def _times(facts: Json) -> Card:
    height = min(max(1.0 + 0.2 * len(facts["workers"]), 1.7), 4.0)
    caption = "Waiting is for the network, or for slower workers."
    return card("Workers' time", caption, plots.worker_times, facts, (4.0, height))
