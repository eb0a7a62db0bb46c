"""The part of the report that shows a hyperparameter search."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from terafit.commands.search_space import MIN_LOG_RATIO
from terafit.learner.models.settings import flag
from terafit.learner.task import Json
from terafit.learner.tuning.record import as_flags
from terafit.learner.tuning.search import HIGHER_IS_BETTER, ROWS
from terafit.outputs.trials import trial_rows
from terafit.report.content import Card, Listing, Names, card, title_of
from terafit.report.plots import BLUE, GREY, ORANGE, tick_label

_MAX_LISTED = 100
_SIZE = 4.0, 2.6
_COLOURS = {"dropped": GREY, "not converged": "#7fb2e5", "finished": BLUE, "best": ORANGE}


class Trials(NamedTuple):
    """The plots and the table of a search. `best_flags` holds the flags that reproduce the best trial."""

    cards: list[Card]
    listing: Listing
    best_flags: str


def trials(summary: Json) -> Trials:
    tuning, rows = summary["tuning"], trial_rows(summary)
    caption = "Each trial's best score on the held-out rows."
    cards = [
        card(f"Trials by {flag(name)}", caption, partial(by_setting, name), tuning, _SIZE)
        for name in tuning["space"]
    ]
    if any(trial["rungs"][1:] for trial in tuning["trials"]):
        cards.insert(
            0, card("Trials by work", "Only the best trials get a larger budget.", by_budget, tuning, _SIZE)
        )
    shown = f"The best {_MAX_LISTED} of {len(rows):,}" if rows[_MAX_LISTED:] else "The best first"
    listing = Listing(
        "Trials",
        f"{shown}, by {title_of(tuning['metric'])} on {tuning['validation']['rows']:,} held-out rows.",
        [title_of(name) for name in rows[0]],
        [[_cell(name, value, tuning) for name, value in row.items()] for row in rows[:_MAX_LISTED]],
    )
    return Trials(cards, listing, as_flags(tuning["best"]))


def _cell(name: str, value: Any, tuning: Json) -> Any:
    if value is None or name in ("trial", "status"):
        return value
    if name in tuning["space"] or isinstance(value, str):
        return Names([_format(value)])
    return f"{value:.6g}" if name == tuning["metric"] else value


def _format(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else "none" if value is None else str(value)


def by_budget(axes: Axes, tuning: Json) -> None:
    """Plots each trial's held-out metric at each rung that it reached."""
    for status, colour in _COLOURS.items():
        for index, trial in enumerate(trial for trial in tuning["trials"] if trial["status"] == status):
            budget, scores = zip(*trial["rungs"], strict=True)
            axes.plot(budget, scores, "o-", color=colour, linewidth=1, label=None if index else status)
    unit = "percent of the rows" if tuning["budget"] == ROWS.setting else tuning["budget"]
    _log_axis(axes, [budget for trial in tuning["trials"] for budget, _ in trial["rungs"]])
    axes.set(xlabel=unit.replace("_", " "))
    _metric_axis(axes, tuning, [score for trial in tuning["trials"] for _, score in trial["rungs"]])


def by_setting(name: str, axes: Axes, tuning: Json) -> None:
    """Plots the trials' held-out metric against one setting."""
    span, metric = tuning["space"][name], tuning["metric"]
    tried = [trial for trial in tuning["trials"] if trial["validation"] and name in trial["options"]]
    values = [trial["options"][name] for trial in tried]
    if not all(type(value) in (int, float) for value in values):
        axes.set_xticks(range(len(span)), [tick_label(_format(value)) for value in span])
        axes.set_xlim(-0.5, len(span) - 0.5)
        values = [span.index(value) for value in values]
    elif span["log"] if isinstance(span, dict) else _spans_decades(values):
        _log_axis(axes, values)
    for status, colour in _COLOURS.items():
        if chosen := [index for index, trial in enumerate(tried) if trial["status"] == status]:
            x, y = [values[i] for i in chosen], [tried[i]["validation"][metric] for i in chosen]
            axes.plot(x, y, "o", color=colour, markersize=7 if status == "best" else 4, label=status)
    axes.set(xlabel=name.replace("_", " "))
    _metric_axis(axes, tuning, [trial["validation"][metric] for trial in tried])


def _log_axis(axes: Axes, values: list[float]) -> None:
    axes.set_xscale("log")
    axes.minorticks_off()
    if values and 0 < min(values) < max(values) < 1000 * min(values):
        axes.set_xticks([float(f"{tick:.2g}") for tick in np.geomspace(min(values), max(values), 4)])
    axes.xaxis.set_major_formatter(lambda value, _: f"{value:g}")


def _metric_axis(axes: Axes, tuning: Json, scores: list[float]) -> None:
    """Sets up the y axis and the legend. Far worse trials are cut off, or all others would lie on one line."""
    axes.set(ylabel=title_of(tuning["metric"]))
    if not scores:
        return
    sign = -1 if tuning["metric"] in HIGHER_IS_BETTER else 1
    best, quartile, worst = np.quantile(sign * np.array(scores), [0, 0.75, 1])
    if 0 < (height := 2 * (quartile - best)) < worst - best:
        axes.set_ylim(*sorted(sign * np.array([best - height / 20, best + height])))
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, columnspacing=0.8, handletextpad=0.2)


def _spans_decades(values: list[float]) -> bool:
    return bool(values) and 0 < MIN_LOG_RATIO * min(values) <= max(values)
