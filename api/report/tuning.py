"""A search's part of the page."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from terafit.learner.models.settings import flag
from terafit.learner.task import Json
from terafit.learner.tuning.record import pins
from terafit.learner.tuning.search import HIGHER_IS_BETTER, ROWS
from terafit.outputs.trials import trial_rows
from terafit.report.content import Card, Listing, Names, card, title_of
from terafit.report.plots import BLUE, GREY, ORANGE, label_of

_LISTED = 100
_SIZE = 4.0, 2.6
_MARKS = {"dropped": GREY, "not converged": "#7fb2e5", "finished": BLUE, "best": ORANGE}


class Trials(NamedTuple):
    cards: list[Card]
    listing: Listing
    pins: str


def trials(summary: Json) -> Trials:
    tuning, rows = summary["tuning"], trial_rows(summary)
    caption = "Each trial's best figure on the held-out rows."
    cards = [
        card(f"Trials by {flag(name)}", caption, partial(by_setting, name), tuning, _SIZE)
        for name in tuning["space"]
    ]
    if any(trial["rungs"][1:] for trial in tuning["trials"]):
        cards.insert(0, card("Trials by work", "Only the best of a rung go on.", by_work, tuning, _SIZE))
    shown = f"The best {_LISTED} of {len(rows):,}" if rows[_LISTED:] else "The best first"
    listing = Listing(
        "Trials",
        f"{shown}, by {title_of(tuning['metric'])} on {tuning['validation']['rows']:,} held-out rows.",
        [title_of(name) for name in rows[0]],
        [[_cell(name, value, tuning) for name, value in row.items()] for row in rows[:_LISTED]],
    )
    return Trials(cards, listing, pins(tuning["best"]))


def _cell(name: str, value: Any, tuning: Json) -> Any:
    if value is None or name in ("trial", "status"):
        return value
    if name in tuning["space"] or isinstance(value, str):
        return Names([_spelt(value)])
    return f"{value:.6g}" if name == tuning["metric"] else value


def _spelt(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else "none" if value is None else str(value)


def by_work(axes: Axes, tuning: Json) -> None:
    for status, colour in _MARKS.items():
        for at, trial in enumerate(trial for trial in tuning["trials"] if trial["status"] == status):
            work, figures = zip(*trial["rungs"], strict=True)
            axes.plot(work, figures, "o-", color=colour, linewidth=1, label=None if at else status)
    unit = "percent of the rows" if tuning["budget"] == ROWS.setting else tuning["budget"]
    _log_axis(axes, [work for trial in tuning["trials"] for work, _ in trial["rungs"]])
    axes.set(xlabel=unit.replace("_", " "))
    _finish(axes, tuning, [figure for trial in tuning["trials"] for _, figure in trial["rungs"]])


def by_setting(name: str, axes: Axes, tuning: Json) -> None:
    span, metric = tuning["space"][name], tuning["metric"]
    tried = [trial for trial in tuning["trials"] if trial["validation"] and name in trial["options"]]
    values = [trial["options"][name] for trial in tried]
    if not all(type(value) in (int, float) for value in values):
        axes.set_xticks(range(len(span)), [label_of(_spelt(value)) for value in span])
        axes.set_xlim(-0.5, len(span) - 0.5)
        values = [span.index(value) for value in values]
    elif span["log"] if isinstance(span, dict) else 0 < 20 * min(values, default=0) <= max(values, default=0):
        _log_axis(axes, values)
    for status, colour in _MARKS.items():
        if chosen := [at for at, trial in enumerate(tried) if trial["status"] == status]:
            figures = [tried[at]["validation"][metric] for at in chosen]
            size = 7 if status == "best" else 4
            axes.plot(
                [values[at] for at in chosen], figures, "o", color=colour, markersize=size, label=status
            )
    axes.set(xlabel=name.replace("_", " "))
    _finish(axes, tuning, [trial["validation"][metric] for trial in tried])


def _log_axis(axes: Axes, values: list[float]) -> None:
    axes.set_xscale("log")
    axes.minorticks_off()
    if values and 0 < min(values) < max(values) < 1000 * min(values):
        axes.set_xticks([float(f"{tick:.2g}") for tick in np.geomspace(min(values), max(values), 4)])
    axes.xaxis.set_major_formatter(lambda value, _: f"{value:g}")


def _finish(axes: Axes, tuning: Json, figures: list[float]) -> None:
    """Far worse trials are left off the plot, or all others would lie on one line."""
    axes.set(ylabel=title_of(tuning["metric"]))
    if not figures:
        return
    sign = -1 if tuning["metric"] in HIGHER_IS_BETTER else 1
    best, usual, worst = np.quantile(sign * np.array(figures), [0, 0.75, 1])
    if 0 < (reach := 2 * (usual - best)) < worst - best:
        axes.set_ylim(*sorted(sign * np.array([best - reach / 20, best + reach])))
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, columnspacing=0.8, handletextpad=0.2)
