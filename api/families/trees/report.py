"""The trees' part of the page."""

import math

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from terafit.families.supervised import card_size, supervised
from terafit.families.trees.description import column_names, most_important, titles
from terafit.learner.models.supervised.metrics import loss_name
from terafit.learner.models.trees.model import TreesModel
from terafit.learner.task import Json
from terafit.report.content import Content, FindNames, Listing, Names, card
from terafit.report.plots import BLUE, INK, ORANGE, series

_TOP = 15
_SUBJECTS = {"tree": "A decision tree", "forest": "A random forest", "boosting": "Boosted trees"}


def gather(model: TreesModel, find_names: FindNames) -> Json:
    names, shares = titles(model, column_names(model, find_names)), model.importances
    return {
        "top": [[names[column], shares[column]] for column in most_important(model, _TOP) if shares[column]]
    }


def content(facts: Json) -> Content:
    summary, name = facts["summary"], loss_name(facts["settings"]["loss"])
    tiles = {
        "trees" + ", stopped early" * summary.get("stopped_early", False): summary["trees"],
        "leaves": summary["leaves"],
        "depth": summary["deepest"],
    }
    curves = (series(facts, f"{rows}_{name}", over="trees")[0] for rows in ("training", "validation"))
    cards = []
    if max(map(len, curves)) > 1:
        cards = [
            card(
                "Loss by round",
                "The mean over the rows, as trees are added.",
                losses,
                facts,
                card_size(facts),
            )
        ]
    importances = Listing(
        "Top features",
        "By their share of what all splits gained on the training rows.",
        ["name", "importance"],
        [[Names([title]), share] for title, share in facts["top"]],
        [share for _, share in facts["top"]],
        "No split gained anything.",
    )
    return supervised(facts, Content(_SUBJECTS[facts["family"]], tiles, cards, [importances]))


def losses(axes: Axes, facts: Json) -> None:
    name, summary = loss_name(facts["settings"]["loss"]), facts["summary"]
    for rows, label, colour in ("training", "training", BLUE), ("validation", "held out", ORANGE):
        x, y = series(facts, f"{rows}_{name}", over="trees")
        if len(x):
            axes.plot(x, y, "o-" if len(x) < 40 else "-", color=colour, label=label)
    if summary.get("best_round", math.inf) < facts["settings"].get("trees", 0):
        axes.axvline(summary["best_round"], color=INK, linestyle=":", label="saved")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlabel="rounds" if facts["family"] == "boosting" else "trees", ylabel=name.replace("_", " "))
    axes.legend()
