"""Renders benchmark results as Markdown tables and charts."""

import re
from collections.abc import Iterable
from pathlib import Path

from benchmarks.harness import Json

_HEADS = "Task", "Compared with", "terafit", "Other", "Ratio", "Peak MiB", "Quality"
_METRIC_FORMATS = {"gap": ".1e", "test_loss": ".4f", "loss": ".4f"}
_HIDDEN_METRICS = {"objective"}


def _is_peer(result: Json) -> bool:
    """Whether terafit is compared with another tool, and not with itself."""
    return bool(result["other"]) and not result["other"]["name"].startswith("terafit")


def _is_lower_bound(result: Json) -> bool:
    return bool(result["other"]) and result["other"]["stopped"]


def _time(side: Json) -> str:
    seconds = side["seconds"]
    return "> " * side["stopped"] + (f"{seconds * 1000:.3g} ms" if seconds < 0.5 else f"{seconds:.1f} s")


def _ratio(result: Json) -> str:
    return "" if result["ratio"] is None else f"{'> ' * _is_lower_bound(result)}{result['ratio']:.2f}x"


def _verdict(result: Json) -> str:
    if _is_peer(result) and result["ratio"] < 1 and not result["note"]:
        return "peer wins"
    if not result["met"]:
        return "not shown" if _is_lower_bound(result) else "missed"
    return "met" if result["target"] else ""


def _cells(result: Json) -> list[str]:
    other = result["other"]
    sides = [result["ours"], *([other] if other else [])]

    def describe(metric: str) -> str:
        values = (side["quality"].get(metric) for side in sides)
        texts = (
            "-" if value is None else format(value, _METRIC_FORMATS.get(metric, ".5g")) for value in values
        )
        return f"{metric.replace('_', ' ')} {' / '.join(texts)}"

    metrics = sorted(result["ours"]["quality"].keys() - _HIDDEN_METRICS)
    return [
        result["work"],
        other["name"] + (f" ({other['setting']})" if other["setting"] else "") if other else "",
        _time(result["ours"]),
        _time(other) if other else "",
        _ratio(result),
        " / ".join(f"{'> ' * side['stopped']}{side['peak'] / 2**20:,.0f}" for side in sides if side["peak"]),
        "; ".join(filter(None, [*map(describe, metrics), result["note"]])),
    ]


def markdown(heads: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    heads = list(heads)
    return "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in [heads, ["---"] * len(heads), *rows])


def table_with_targets(results: list[Json]) -> str:
    """Returns the table for the terminal. Unlike the manual's, it says whether each target was met."""
    rows = ([*_cells(result), result["target"], _verdict(result)] for result in results)
    return markdown([*_HEADS, "Target", "Verdict"], rows)


def save_chart(results: list[Json], path: Path) -> None:
    """Saves a bar for each comparison with another tool, on a log scale so that losses show as clearly as wins."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    results = list(filter(_is_peer, results))
    figure, positions = Figure((9, 1 + 0.22 * len(results)), layout="constrained"), range(len(results))
    axes = figure.subplots()
    bars = axes.barh(positions, [result["ratio"] - 1 for result in results], left=1, color="#3b7ea1")
    axes.bar_label(bars, list(map(_ratio, results)), padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    names = [f"{result['work'].replace('`', '')}: {result['other']['name']}" for result in results]
    axes.set_yticks(positions, names, fontsize=8)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel("The ratio in the table. Above 1, terafit is ahead.", fontsize=9)
    axes.use_sticky_edges = False
    axes.margins(0.18, 0.01)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "terafit"}):
        figure.savefig(path, metadata={"Date": None})


def fill(page: Path, name: str, text: str) -> None:
    """Replaces the text between the comments `<!-- name -->` and `<!-- end of name -->` of a page."""
    begin, end = f"<!-- {name} -->", f"<!-- end of {name} -->"
    page.write_text(re.sub(f"(?s){begin}.*{end}", lambda _: f"{begin}\n\n{text}\n\n{end}", page.read_text()))


def publish(results: list[Json], page: Path) -> None:
    """Writes the table into a page of the manual, and the chart beside it."""
    chart = page.with_suffix(".svg")
    save_chart(results, chart)
    table = markdown(_HEADS, map(_cells, results))
    fill(page, "results", f"{table}\n\n![A bar chart of the ratios in the table]({chart.name})")
