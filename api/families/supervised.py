"""The part of the page that every fit to labels has: metrics, and curves of predictions against labels."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from terafit.learner.task import Json
from terafit.report.content import Card, Content, card, metric_tiles
from terafit.report.plots import BLUE, GREY, INK, ORANGE, label_of


def supervised(facts: Json, own: Content) -> Content:
    """A family's own content, with the metrics before its tiles and the curves after its cards."""
    summary = facts["summary"]
    metrics = summary.get("validation") or facts["curves"].get("metrics", {})
    judged = f"{metrics.get('rows', 0):,} {'held-out' if 'validation' in summary else 'training'} rows"
    if "validation" not in summary and metrics.get("rows", 0) < summary["rows"]:
        judged = f"a sample of {judged}"
    return own._replace(
        subject=f"{own.subject} with {facts['settings']['loss']} loss",
        tiles=metric_tiles(metrics) | own.tiles,
        cards=[*own.cards, *_cards(facts, judged)],
        judged=judged if metrics else "",
    )


def card_size(facts: Json) -> tuple[float, float]:
    """Of a card in the row of curves."""
    classes = len(facts["curves"].get("confusion", ()))
    return (4.0, 3.1) if not classes else (5.9, 3.4) if classes < 9 else (5.9, 5.2)


def _cards(facts: Json, judged: str) -> Iterator[Card]:
    curves = facts["curves"]
    if curves.get("roc"):
        yield card("ROC", f"On {judged}.", roc, facts)
    if curves.get("calibration"):
        title = "Calibration" if facts["settings"]["loss"] == "logistic" else "Positives by score"
        yield card(title, f"On {judged}, in groups of equal weight.", calibration, facts)
    if points := curves.get("points"):
        caption = f"On {judged}" + f", {len(points):,} of them drawn" * (
            len(points) < curves["metrics"]["rows"]
        )
        yield card("Labels and predictions", f"{caption}.", fitted, facts)
        yield card("Residuals", f"{caption}.", residuals, facts)
    if "confusion" in curves:
        yield card(
            "Confusion matrix",
            f"Per cent of each true class, on {judged}.",
            confusion,
            facts,
            card_size(facts),
        )


def roc(axes: Axes, facts: Json) -> None:
    axes.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1)
    axes.fill_between(*facts["curves"]["roc"], color=BLUE, alpha=0.08, linewidth=0)
    axes.plot(*facts["curves"]["roc"], color=BLUE, clip_on=False)
    axes.set(xlabel="false positive rate", ylabel="true positive rate", xlim=(0, 1), ylim=(0, 1))


def calibration(axes: Axes, facts: Json) -> None:
    guessed, found = facts["curves"]["calibration"]
    if probabilities := facts["settings"]["loss"] == "logistic":
        reach = [0, max(*guessed, *found)]
        axes.plot(reach, reach, "--", color=GREY, linewidth=1)
    axes.plot(guessed, found, "o-", color=BLUE)
    axes.set(xlabel="predicted probability" if probabilities else "score", ylabel="share of positives")


def _scatter(axes: Axes, x: Any, y: Any) -> None:
    axes.plot(
        x, y, "o", color=BLUE, alpha=min(max(300 / len(x), 0.2), 0.8), markersize=2.5, markeredgewidth=0
    )
    axes.xaxis.set_major_locator(MaxNLocator(5))


def fitted(axes: Axes, facts: Json) -> None:
    predictions, labels = np.array(facts["curves"]["points"]).T
    _scatter(axes, predictions, labels)
    axes.plot(*[predictions[[0, -1]]] * 2, "--", color=INK, linewidth=1)
    axes.set(xlabel="prediction", ylabel="label")


def residuals(axes: Axes, facts: Json) -> None:
    predictions, labels = np.array(facts["curves"]["points"]).T
    errors, settings = labels - predictions, facts["settings"]
    _scatter(axes, predictions, errors)
    axes.axhline(0, color=INK, linestyle="--", linewidth=1)
    groups = np.array_split(np.arange(len(errors)), min(max(len(errors) // 50, 1), 15))
    tau = settings["tau"] if settings["loss"] == "quantile" else None
    middles = [np.quantile(errors[group], tau) if tau else errors[group].mean() for group in groups]
    label = f"{tau:g} quantile" if tau else "mean"
    axes.plot([predictions[group].mean() for group in groups], middles, color=ORANGE, label=label)
    axes.set(xlabel="prediction", ylabel="label \N{MINUS SIGN} prediction")
    axes.legend()


def confusion(axes: Axes, facts: Json) -> None:
    weights = np.array(facts["curves"]["confusion"])
    names = [*(label_of(name) for name in facts["curves"]["classes"]), "all others"][: len(weights)]
    shares = weights / weights.sum(axis=1, keepdims=True).clip(1e-300)
    axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1, edgecolors="white", linewidth=0.5)
    for (row, column), share in np.ndenumerate(shares):
        if share >= 0.005:
            colour, size = "white" if share > 0.55 else INK, 9 if len(names) < 9 else 7
            axes.text(
                column + 0.5, row + 0.5, f"{share * 100:.0f}", ha="center", va="center", c=colour, size=size
            )
    ticks, slanted = np.arange(len(names)) + 0.5, max(map(len, names)) * len(names) > 40
    axes.set_xticks(ticks, names, rotation=45 * slanted, ha="right" if slanted else "center")
    axes.set_yticks(ticks, names)
    axes.set(xlabel="predicted class", ylabel="true class", ylim=(len(names), 0))
    axes.grid(False)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
