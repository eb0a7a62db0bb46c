"""A linear model's part of the page."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from terafit.families.linear.description import largest_weights
from terafit.families.supervised import card_size, supervised
from terafit.learner.models.linear.model import LinearModel
from terafit.learner.models.supervised.metrics import loss_name
from terafit.learner.task import Json
from terafit.report.content import Content, FindNames, Listing, Names, card
from terafit.report.plots import BLUE, GREY, INK, ORANGE, series

_TOP = 15


def gather(model: LinearModel, find_names: FindNames) -> Json:
    largest = largest_weights(model, _TOP, signed=model.outputs > 1)
    names = find_names(model.slots[largest])
    return {
        "top": [
            {
                "slot": int(model.slots[i]),
                "names": names.get(place, []),
                "weights": model.weights[i + 1].tolist(),
            }
            for place, i in enumerate(largest)
        ]
    }


def content(facts: Json) -> Content:
    summary, side_cards = facts["summary"], []
    ending = (
        ", stopped early" if summary.get("stopped_early") else ", converged" if summary["converged"] else ""
    )
    tiles = {
        "slots in use": summary["slots"],
        "l2" + ", standardised" * (summary.get("scale") == "standard"): f"{summary['l2']:g}",
        f"passes{ending}": summary["passes"],
    }
    losses = card(
        "Loss by pass", "The mean over the rows, after each round.", loss_by_pass, facts, card_size(facts)
    )
    if len(series(facts, "held_out_loss", over="l2")[0]):
        caption = "Rough fits, judged on rows left out of them."
        side_cards.append(card("Choosing the penalty", caption, penalty_path, facts, (4.0, 1.8)))
    return supervised(facts, Content("A linear model", tiles, [losses], [_features(facts)], side_cards))


def _features(facts: Json) -> Listing:
    """Of many classes, each feature is shown with the one that it speaks most for."""
    many, rows = facts["settings"]["loss"] == "multinomial", []
    for feature in facts["top"]:
        output = int(np.argmax(feature["weights"]))
        towards = [Names([facts["classes"][output]])] if many else []
        rows.append(
            [
                Names(feature["names"], otherwise=f"slot {feature['slot']}"),
                *towards,
                max(feature["weights"]),
            ]
        )
    return Listing(
        "Top features",
        "By the size of the weight, which is per unit of the feature. Names on one row share a slot.",
        ["name", *["for the class"] * many, "weight"],
        rows,
        [max(feature["weights"]) for feature in facts["top"]],
        "Every weight is 0.",
    )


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
