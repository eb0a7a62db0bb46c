"""A clustering's part of the page."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from terafit.families.cluster.description import clusters, labels_of
from terafit.families.feature_names import unheard
from terafit.learner.models.cluster.model import ClusterModel, SpectralModel
from terafit.learner.task import Json
from terafit.report.content import Content, FindNames, Listing, Names, card, metric_tiles
from terafit.report.plots import BLUE, GREY, INK, label_of, series

_MOST_LISTED, _MOST_NUMBERED, _TOP = 30, 20, 6


def gather(model: ClusterModel, find_names: FindNames) -> Json:
    found = sorted(clusters(model, _TOP, None, unheard, {}), key=lambda cluster: -cluster["share"])
    names = find_names(model.slots) if len(model.slots) == 2 else {}
    return {
        "clusters": found[:_MOST_LISTED],
        "axes": ["/".join(names.get(place, [])) for place in range(2)],
        "eigenvalues": model.eigenvalues.tolist() if isinstance(model, SpectralModel) else [],
    }


def content(facts: Json) -> Content:
    summary, spectral = facts["summary"], facts["family"] == "spectral"
    tiles = {
        "clusters": summary["k"],
        "rows in the smallest": summary["smallest_cluster"],
        "rows in the largest": summary["largest_cluster"],
        "inertia": summary["inertia"],
        f"passes{', converged' * summary['converged']}": summary["passes"],
    }
    held_out = metric_tiles(summary.get("validation", {}) | {"inertia": None})
    plane = "their two columns" if facts["curves"]["as_given"] else "their first two principal components"
    cards = [
        card("The clusters", f"{len(facts['curves']['x']):,} rows, by {plane}.", scatter, facts, (5.0, 3.8)),
        card(
            "Eigenvalues",
            "Of the Laplacian. Each near 0 is a group with few ties to the rest.",
            spectrum,
            facts,
            (5.0, 3.8),
        )
        if spectral
        else card(
            "Inertia by pass",
            "The rows' squared distances from their centres, summed.",
            inertia,
            facts,
            (5.0, 3.8),
        ),
    ]
    tiles |= {f"held-out {name}": value for name, value in held_out.items()}
    return Content("Spectral clusters" if spectral else "A k-means model", tiles, cards, [_listing(facts)])


def _listing(facts: Json) -> Listing:
    words, found = facts["settings"]["distance"] == "cosine", facts["clusters"]
    return Listing(
        "Clusters" if len(found) == facts["summary"]["k"] else f"The {len(found)} largest clusters",
        "With the features that set each apart the most.",
        ["cluster", "rows", "leading features"],
        [[each["cluster"], each["rows"], Names(labels_of(each, words), _TOP)] for each in found],
    )


def scatter(axes: Axes, facts: Json) -> None:
    picture, k = facts["curves"], facts["summary"]["k"]
    x, y, labels = (np.array(picture[name]) for name in ("x", "y", "clusters"))
    colours = colormaps["tab10" if k <= 10 else "tab20"]
    axes.scatter(x, y, 7, colours(labels % colours.N), linewidths=0, alpha=0.8)
    for cluster in np.unique(labels) if k <= _MOST_NUMBERED else ():
        own = np.column_stack([x, y])[labels == cluster]
        middle = own[
            np.square(own - np.median(own, axis=0)).sum(axis=1).argmin()
        ]  # On a ring, not inside it.
        box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "edgecolor": colours(cluster % colours.N)}
        axes.annotate(str(cluster), tuple(middle), ha="center", va="center", color=INK, bbox=box)
    names = map(label_of, facts["axes"]) if picture["as_given"] else ("first component", "second component")
    axes.set(**dict(zip(("xlabel", "ylabel"), names, strict=True)))


def inertia(axes: Axes, facts: Json) -> None:
    restarts = sorted({done.get("restart", 1) for done in facts["rounds"]})
    runs = [
        series({"rounds": [done for done in facts["rounds"] if done.get("restart", 1) == restart]}, "inertia")
        for restart in restarts
    ]
    best = min(runs, key=lambda run: run[1].min(initial=np.inf), default=None)
    for run in runs:
        axes.plot(
            *run,
            "o-" if len(run[0]) < 40 else "-",
            color=BLUE if run is best else GREY,
            zorder=2 + (run is best),
        )
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlabel="passes over the data", ylabel="inertia")


def spectrum(axes: Axes, facts: Json) -> None:
    values = facts["eigenvalues"]
    axes.plot(np.arange(len(values)) + 1, values, "o-", color=BLUE)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlabel="eigenvector", ylabel="eigenvalue")
