"""The report's plots, as SVG. Text stays text, for the browser to set in any script."""

import io
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from terafit.learner.metrics import loss_name
from terafit.learner.task import Json

BLUE, ORANGE, GREY, INK = "#2563b8", "#d9730d", "#a3acb9", "#3c4653"
PHASES = {"reading": "#7fb2e5", "computing": BLUE, "waiting": ORANGE}

_MOST_LABELLED_WORKERS = 16
_STYLE: dict[str, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "terafit",
    "text.parse_math": False,  # A $ in a class's name is no formula.
    "font.size": 9,
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"], INK),
    **dict.fromkeys(["axes.edgecolor", "xtick.color", "ytick.color"], GREY),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#eceff3",
    "legend.frameon": False,
    "lines.markersize": 4,
}


def svg(draw: Callable[[Axes, Json], None], facts: Json, size: tuple[float, float] = (4.0, 3.1)) -> bytes:
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The browser's fonts draw the text, not matplotlib's.
        figure, stream = Figure(size, layout="constrained"), io.BytesIO()
        draw(figure.subplots(), facts)
        figure.savefig(stream, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Type", "Format"]))
    return stream.getvalue()


def series(facts: Json, key: str, over: str = "passes") -> tuple[Any, Any]:
    """A round that was made again after a lost worker counts once."""
    points = {done[over]: done[key] for done in facts["rounds"] if done.get(key) is not None}
    x, y = np.array(sorted(points.items()), float).reshape(-1, 2).T
    return x, y


def loss_by_pass(axes: Axes, facts: Json) -> None:
    name = loss_name(facts["settings"]["loss"])
    passes, objective = series(facts, "objective")
    lines = {
        "online pass, progressive": (*series(facts, "progressive_loss"), GREY),
        "training, with penalty": (
            passes,
            objective / facts["curves"].get("weight", facts["summary"]["rows"]),
            BLUE,
        ),
    }
    if name == "rmse":  # The loss is half the squared error.
        lines = {label: (x, np.sqrt(2 * y), colour) for label, (x, y, colour) in lines.items()}
    lines["held out"] = (*series(facts, f"validation_{name}"), ORANGE)
    for label, (x, y, colour) in lines.items():
        if len(x):
            axes.plot(x, y, "o-" if len(x) < 40 else "-", color=colour, label=label)
    if facts["summary"].get("stopped_early"):
        axes.axvline(facts["summary"]["passes"], color=INK, linestyle=":", label="saved")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlabel="passes over the data", ylabel=name.replace("_", " "))
    if axes.lines:
        axes.legend()


def penalty_path(axes: Axes, facts: Json) -> None:
    penalties, losses = series(facts, "held_out_loss", over="l2")
    axes.semilogx(penalties, losses, "o-", color=ORANGE)
    axes.axvline(chosen := facts["summary"]["l2"], color=INK, linestyle=":", label=f"chosen: {chosen:g}")
    ticks = penalties[:: len(penalties) // 5 + 1]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.minorticks_off()
    axes.set(xlabel="l2", ylabel="held-out loss")
    axes.legend()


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
    names = [*(_label(name) for name in facts["curves"]["classes"]), "all others"][: len(weights)]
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


def worker_times(axes: Axes, facts: Json) -> None:
    workers = facts["workers"]
    ranks, left, few = np.arange(len(workers)), np.zeros(len(workers)), len(workers) <= _MOST_LABELLED_WORKERS
    for phase, colour in PHASES.items():
        seconds = np.array([worker[phase] for worker in workers])
        axes.barh(ranks, seconds, 0.6 if few else 1, left, color=colour, label=phase)
        left = left + seconds
    if few:
        axes.set_yticks(ranks, [_label(worker["name"]) for worker in workers])
    spare = max(3 - len(workers), 0) / 2
    axes.set(
        xlabel="seconds", ylabel="" if few else "worker", ylim=(len(workers) - 0.5 + spare, -0.5 - spare)
    )
    axes.grid(False, axis="y")
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, columnspacing=1, handlelength=1)


def _label(text: str) -> str:
    """matplotlib escapes markup, but control codes would break the SVG."""
    text = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
    return text if len(text) <= 20 else text[:19] + "…"
