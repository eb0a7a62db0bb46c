"""Renders plots as SVG, in the report's style. Text stays text, so that the browser can draw any writing system."""

import io
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from terafit.learner.task import Json

BLUE, ORANGE, GREY, INK = "#2563b8", "#d9730d", "#a3acb9", "#3c4653"
PHASES = {"reading": "#7fb2e5", "computing": BLUE, "waiting": ORANGE}

_MAX_LABELLED_WORKERS = 16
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
    """Returns the SVG of what `draw` plots. `size` is in inches."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The browser's fonts draw the text, not matplotlib's.
        figure, stream = Figure(size, layout="constrained"), io.BytesIO()
        draw(figure.subplots(), facts)
        figure.savefig(stream, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Type", "Format"]))
    return stream.getvalue()


def series(facts: Json, key: str, over: str = "passes") -> tuple[Any, Any]:
    """Returns the rounds' progress values `over` and `key`, as x and y. A round redone in recovery counts once."""
    points = {progress[over]: progress[key] for progress in facts["rounds"] if progress.get(key) is not None}
    x, y = np.array(sorted(points.items()), float).reshape(-1, 2).T
    return x, y


def learning_curves(axes: Axes, curves: dict[str, tuple[Any, Any, str]], saved_at: int | None = None) -> None:
    """Plots `curves`, which maps each legend label to (x, y, colour), and marks the round that an early stop saved."""
    for label, (x, y, colour) in curves.items():
        if len(x):
            axes.plot(x, y, "o-" if len(x) < 40 else "-", color=colour, label=label)
    if saved_at is not None:
        axes.axvline(saved_at, color=INK, linestyle=":", label="saved")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if axes.lines:
        axes.legend()


def worker_times(axes: Axes, facts: Json) -> None:
    """Plots each worker's seconds of reading, computing and waiting, as stacked bars."""
    workers = facts["workers"]
    ranks, left, few = np.arange(len(workers)), np.zeros(len(workers)), len(workers) <= _MAX_LABELLED_WORKERS
    for phase, colour in PHASES.items():
        seconds = np.array([worker[phase] for worker in workers])
        axes.barh(ranks, seconds, 0.6 if few else 1, left, color=colour, label=phase)
        left = left + seconds
    if few:
        axes.set_yticks(ranks, [tick_label(worker["name"]) for worker in workers])
    margin = max(3 - len(workers), 0) / 2
    axes.set(xlabel="seconds", ylabel="" if few else "worker")
    axes.set_ylim(len(workers) - 0.5 + margin, -0.5 - margin)
    axes.grid(False, axis="y")
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, columnspacing=1, handlelength=1)


def tick_label(text: str) -> str:
    """Shortens a name for use on an axis, and escapes control codes, which would make the SVG invalid."""
    text = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
    return text if len(text) <= 20 else text[:19] + "…"
