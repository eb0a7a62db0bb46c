"""The part of the report that all supervised models share: their metrics, and plots of predictions against labels."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from terafit.learner.losses.base import Loss
from terafit.learner.losses.registry import get_loss
from terafit.learner.task import Json
from terafit.report.content import Card, Content, card, metric_tiles
from terafit.report.plots import BLUE, GREY, INK, ORANGE, tick_label


def add_supervised_content(facts: Json, content: Content) -> Content:
    """Adds the metrics and the plots that all supervised models share to a family's part of the report."""
    summary = facts["summary"]
    metrics = summary.get("validation") or facts["curves"].get("metrics", {})
    evaluated_on = f"{metrics.get('rows', 0):,} {'held-out' if 'validation' in summary else 'training'} rows"
    if "validation" not in summary and metrics.get("rows", 0) < summary["rows"]:
        evaluated_on = f"a sample of {evaluated_on}"
    return content._replace(
        subject=f"{content.subject} with {facts['settings']['loss']} loss",
        tiles=metric_tiles(metrics) | content.tiles,
        cards=[*content.cards, *_cards(facts, evaluated_on)],
        evaluated_on=evaluated_on if metrics else "",
    )


def card_size(facts: Json) -> tuple[float, float]:
    """Returns the width and height, in inches, of the plots in the report's main row."""
    classes = len(facts["curves"].get("confusion", ()))
    return (4.0, 3.1) if not classes else (5.9, 3.4) if classes < 9 else (5.9, 5.2)


def _cards(facts: Json, evaluated_on: str) -> Iterator[Card]:
    curves = facts["curves"]
    if curves.get("roc"):
        yield card("ROC", f"On {evaluated_on}.", roc, facts)
    if curves.get("calibration"):
        title = "Calibration" if _loss(facts).gives_probabilities else "Positives by score"
        yield card(title, f"On {evaluated_on}, in groups of equal weight.", calibration, facts)
    if points := curves.get("points"):
        caption = f"On {evaluated_on}"
        if len(points) < curves["metrics"]["rows"]:
            caption += f", {len(points):,} of them drawn"
        yield card("Labels and predictions", f"{caption}.", labels_by_prediction, facts)
        yield card("Residuals", f"{caption}.", residuals, facts)
    if "confusion" in curves:
        caption = f"Per cent of each true class, on {evaluated_on}."
        yield card("Confusion matrix", caption, confusion, facts, card_size(facts))


def _loss(facts: Json) -> Loss:
    return get_loss(facts["settings"]["loss"])


def roc(axes: Axes, facts: Json) -> None:
    axes.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1)
    axes.fill_between(*facts["curves"]["roc"], color=BLUE, alpha=0.08, linewidth=0)
    axes.plot(*facts["curves"]["roc"], color=BLUE, clip_on=False)
    axes.set(xlabel="false positive rate", ylabel="true positive rate", xlim=(0, 1), ylim=(0, 1))


def calibration(axes: Axes, facts: Json) -> None:
    """Plots the share of positives against the mean prediction, in groups of equal weight."""
    predicted, observed = facts["curves"]["calibration"]
    if probabilities := _loss(facts).gives_probabilities:
        ends = [0, max(*predicted, *observed)]
        axes.plot(ends, ends, "--", color=GREY, linewidth=1)
    axes.plot(predicted, observed, "o-", color=BLUE)
    axes.set(xlabel="predicted probability" if probabilities else "score", ylabel="share of positives")


def _scatter(axes: Axes, x: Any, y: Any) -> None:
    alpha = min(max(300 / len(x), 0.2), 0.8)
    axes.plot(x, y, "o", color=BLUE, alpha=alpha, markersize=2.5, markeredgewidth=0)
    axes.xaxis.set_major_locator(MaxNLocator(5))


def labels_by_prediction(axes: Axes, facts: Json) -> None:
    predictions, labels = np.array(facts["curves"]["points"]).T
    _scatter(axes, predictions, labels)
    axes.plot(*[predictions[[0, -1]]] * 2, "--", color=INK, linewidth=1)
    axes.set(xlabel="prediction", ylabel="label")


def residuals(axes: Axes, facts: Json) -> None:
    """Plots the residuals, and a line through their local mean or quantile, which a good fit keeps near 0."""
    predictions, labels = np.array(facts["curves"]["points"]).T
    errors = labels - predictions
    _scatter(axes, predictions, errors)
    axes.axhline(0, color=INK, linestyle="--", linewidth=1)
    groups = np.array_split(np.arange(len(errors)), min(max(len(errors) // 50, 1), 15))
    tau = facts["settings"]["tau"] if _loss(facts).predicts_quantile else None
    centres = [np.quantile(errors[group], tau) if tau else errors[group].mean() for group in groups]
    label = f"{tau:g} quantile" if tau else "mean"
    axes.plot([predictions[group].mean() for group in groups], centres, color=ORANGE, label=label)
    axes.set(xlabel="prediction", ylabel="label \N{MINUS SIGN} prediction")
    axes.legend()


def confusion(axes: Axes, facts: Json) -> None:
    """Draws the confusion matrix, with each true class's row scaled to sum to 100%."""
    weights = np.array(facts["curves"]["confusion"])
    names = [*(tick_label(name) for name in facts["curves"]["classes"]), "all others"][: len(weights)]
    shares = weights / weights.sum(axis=1, keepdims=True).clip(1e-300)
    axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1, edgecolors="white", linewidth=0.5)
    for (row, column), share in np.ndenumerate(shares):
        if share >= 0.005:
            style: Json = {"c": "white" if share > 0.55 else INK, "size": 9 if len(names) < 9 else 7}
            axes.text(column + 0.5, row + 0.5, f"{share * 100:.0f}", ha="center", va="center", **style)
    ticks, slanted = np.arange(len(names)) + 0.5, max(map(len, names)) * len(names) > 40
    axes.set_xticks(ticks, names, rotation=45 * slanted, ha="right" if slanted else "center")
    axes.set_yticks(ticks, names)
    axes.set(xlabel="predicted class", ylabel="true class", ylim=(len(names), 0))
    axes.grid(False)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
