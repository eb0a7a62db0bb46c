"""The `Report` of a clustering: a scatter plot, the inertia or the eigenvalues, and a list of the clusters."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from terafit.families.cluster.description import cluster_facts, feature_labels
from terafit.families.feature_names import NameFinder
from terafit.learner.models.cluster.model import ClusterModel, SpectralModel
from terafit.learner.task import Json
from terafit.report.content import Content, FindNames, Listing, Names, card, metric_tiles
from terafit.report.plots import BLUE, GREY, INK, series, tick_label

_MAX_LISTED, _MAX_ANNOTATED, _TOP = 30, 20, 6


def gather(model: ClusterModel, find_names: FindNames) -> Json:
    found = sorted(cluster_facts(model, _TOP, NameFinder()), key=lambda cluster: -cluster["share"])
    names = find_names(model.slots) if len(model.slots) == 2 else {}
    return {
        "clusters": found[:_MAX_LISTED],
        "axes": ["/".join(names.get(index, [])) for index in range(2)],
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
    plots = [("The clusters", f"{len(facts['curves']['x']):,} rows, by {plane}.", scatter)]
    if spectral:
        caption = "Each of the Laplacian's that is near 0 stands for a group with few ties to the rest."
        plots.append(("Eigenvalues", caption, spectrum))
    else:
        plots.append(("Inertia by pass", "The rows' squared distances from their centres, summed.", inertia))
    cards = [card(*plot, facts, (5.0, 3.8)) for plot in plots]
    tiles |= {f"held-out {name}": value for name, value in held_out.items()}
    return Content("Spectral clusters" if spectral else "A k-means model", tiles, cards, [_listing(facts)])


def _listing(facts: Json) -> Listing:
    words, found = facts["settings"]["distance"] == "cosine", facts["clusters"]
    return Listing(
        "Clusters" if len(found) == facts["summary"]["k"] else f"The {len(found)} largest clusters",
        "With the features that set each apart the most.",
        ["cluster", "rows", "leading features"],
        [[each["cluster"], each["rows"], Names(feature_labels(each, words), _TOP)] for each in found],
    )


def scatter(axes: Axes, facts: Json) -> None:
    """Plots the sampled rows in the colours of their clusters, and writes each cluster's label on a central row."""
    sample, k = facts["curves"], facts["summary"]["k"]
    x, y, labels = (np.array(sample[name]) for name in ("x", "y", "clusters"))
    colours = colormaps["tab10" if k <= 10 else "tab20"]
    axes.scatter(x, y, 7, colours(labels % colours.N), linewidths=0, alpha=0.8)
    for cluster in np.unique(labels) if k <= _MAX_ANNOTATED else ():
        points = np.column_stack([x, y])[labels == cluster]
        offsets = points - np.median(points, axis=0)
        middle = points[np.square(offsets).sum(axis=1).argmin()]  # It lies on a ring, not inside it.
        box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "edgecolor": colours(cluster % colours.N)}
        axes.annotate(str(cluster), tuple(middle), ha="center", va="center", color=INK, bbox=box)
    names = map(tick_label, facts["axes"]) if sample["as_given"] else ("first component", "second component")
    axes.set(**dict(zip(("xlabel", "ylabel"), names, strict=True)))


def inertia(axes: Axes, facts: Json) -> None:
    """Plots the inertia by pass for each restart, with the best in colour."""
    restarts = sorted({done.get("restart", 1) for done in facts["rounds"]})
    runs = [
        series({"rounds": [done for done in facts["rounds"] if done.get("restart", 1) == restart]}, "inertia")
        for restart in restarts
    ]
    best = min(runs, key=lambda run: run[1].min(initial=np.inf), default=None)
    for run in runs:
        style = "o-" if len(run[0]) < 40 else "-"
        axes.plot(*run, style, color=BLUE if run is best else GREY, zorder=2 + (run is best))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlabel="passes over the data", ylabel="inertia")


def spectrum(axes: Axes, facts: Json) -> None:
    """Plots the eigenvalues of the Laplacian."""
    values = facts["eigenvalues"]
    axes.plot(np.arange(len(values)) + 1, values, "o-", color=BLUE)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlabel="eigenvector", ylabel="eigenvalue")
