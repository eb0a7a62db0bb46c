"""The report's page. It has no script and fetches nothing: each plot is an SVG image within it."""

import base64
from collections.abc import Callable, Iterator
from importlib import resources
from typing import Any, NamedTuple

import jinja2
import numpy as np

from terafit.cli.display import printable, spelt
from terafit.learner.task import Json
from terafit.report import plots

_TITLES = {"auc": "AUC", "rmse": "RMSE", "half_poisson_deviance": "half Poisson deviance"}
_NAMES_A_SLOT = 4


class _Card(NamedTuple):
    title: str
    caption: str
    image: str


def render(facts: Json) -> str:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_shown,
    )
    template = environment.from_string((resources.files(__package__) / "page.html").read_text("utf-8"))
    summary, curves = facts["summary"], facts["curves"]
    metrics = summary.get("validation") or curves.get("metrics", {})
    judged = f"{metrics.get('rows', 0):,} {'held-out' if 'validation' in summary else 'training'} rows"
    if "validation" not in summary and metrics.get("rows", 0) < summary["rows"]:
        judged = f"a sample of {judged}"
    return template.render(
        facts,
        judged=judged,
        metrics={
            _title(name): value for name, value in metrics.items() if name != "rows" and value is not None
        },
        fit_cards=list(_fit_cards(facts, judged)),
        run_cards=list(_run_cards(facts)),
        features=list(_features(facts)),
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


def _title(metric: str) -> str:
    return _TITLES.get(metric, metric.replace("_", " "))


def _card(title: str, caption: str, draw: Callable[[Any, Json], None], facts: Json, *size: Any) -> _Card:
    return _Card(title, caption, base64.b64encode(plots.svg(draw, facts, *size)).decode())


def _fit_cards(facts: Json, judged: str) -> Iterator[_Card]:
    curves = facts["curves"]
    classes = len(curves.get("confusion", ()))
    size = (4.0, 3.1) if not classes else (5.9, 3.4) if classes < 9 else (5.9, 5.2)
    yield _card("Loss by pass", "The mean over the rows, after each round.", plots.loss_by_pass, facts, size)
    if curves.get("roc"):
        yield _card("ROC", f"On {judged}.", plots.roc, facts)
    if curves.get("calibration"):
        title = "Calibration" if facts["settings"]["loss"] == "logistic" else "Positives by score"
        yield _card(title, f"On {judged}, in groups of equal weight.", plots.calibration, facts)
    if points := curves.get("points"):
        caption = f"On {judged}" + f", {len(points):,} of them drawn" * (
            len(points) < curves["metrics"]["rows"]
        )
        yield _card("Labels and predictions", f"{caption}.", plots.fitted, facts)
        yield _card("Residuals", f"{caption}.", plots.residuals, facts)
    if classes:
        yield _card(
            "Confusion matrix", f"Per cent of each true class, on {judged}.", plots.confusion, facts, size
        )


def _run_cards(facts: Json) -> Iterator[_Card]:
    height = min(max(1.0 + 0.2 * len(facts["workers"]), 1.7), 4.0)
    caption = "Waiting is for the network, or for slower workers."
    yield _card("Workers' time", caption, plots.worker_times, facts, (4.0, height))
    if len(plots.series(facts, "held_out_loss", over="l2")[0]):
        caption = "Rough fits, judged on rows left out of them."
        yield _card("Choosing the penalty", caption, plots.penalty_path, facts, (4.0, 1.8))


def _features(facts: Json) -> Iterator[Json]:
    """Of many classes, each feature is shown with the one that it speaks most for."""
    largest = max((abs(max(feature["weights"])) for feature in facts["top"]), default=0) or 1
    for feature in facts["top"]:
        weights, names = feature["weights"], feature["names"]
        output = int(np.argmax(weights))
        yield {
            "slot": str(feature["slot"]),
            "names": [name if len(name) <= 120 else name[:119] + "…" for name in names[:_NAMES_A_SLOT]],
            "more": len(names[_NAMES_A_SLOT:]),
            "towards": facts["classes"][output] if len(weights) > 1 else "",
            "weight": weights[output],
            "width": 50 * abs(weights[output]) / largest,
        }
