"""The results as a Markdown table and a chart."""

import re
from collections.abc import Iterable
from pathlib import Path

from benchmarks.contest import Json

_HEADS = "Work", "Beside", "Ours", "Theirs", "Ratio", "Target", "Peak MiB", "Quality", "Verdict"
_MEASURES = {"gap": ".1e", "test_loss": ".4f", "loss": ".4f"}
_UNSHOWN = {"objective"}


def _is_peer(line: Json) -> bool:
    return bool(line["other"]) and not line["other"]["name"].startswith("terafit")


def _is_bound(line: Json) -> bool:
    return bool(line["other"]) and line["other"]["stopped"]


def _time(entry: Json) -> str:
    seconds = entry["seconds"]
    return "> " * entry["stopped"] + (f"{seconds * 1000:.3g} ms" if seconds < 0.5 else f"{seconds:.1f} s")


def _ratio(line: Json) -> str:
    return "" if line["ratio"] is None else f"{'> ' * _is_bound(line)}{line['ratio']:.2f}x"


def _verdict(line: Json) -> str:
    if _is_peer(line) and line["ratio"] < 1 and not line["note"]:
        return "**peer wins**"
    if not line["met"]:
        return "**not shown**" if _is_bound(line) else "**missed**"
    return "met" if line["target"] else ""


def _cells(line: Json) -> list[str]:
    other = line["other"]
    entries = [line["ours"], *([other] if other else [])]

    def figures(measure: str) -> Iterable[str]:
        values = (entry["quality"].get(measure) for entry in entries)
        return ("-" if value is None else format(value, _MEASURES.get(measure, ".5g")) for value in values)

    shown = sorted(line["ours"]["quality"].keys() - _UNSHOWN)
    return [
        line["work"],
        other["name"] + (f" ({other['setting']})" if other["setting"] else "") if other else "",
        _time(line["ours"]),
        _time(other) if other else "",
        _ratio(line),
        line["target"],
        " / ".join(
            f"{'> ' * entry['stopped']}{entry['peak'] / 2**20:,.0f}" for entry in entries if entry["peak"]
        ),
        "; ".join(f"{measure.replace('_', ' ')} {' / '.join(figures(measure))}" for measure in shown),
        "; ".join(filter(None, [_verdict(line), line["note"]])),
    ]


def markdown(heads: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    heads = list(heads)
    return "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in [heads, ["---"] * len(heads), *rows])


def table(lines: list[Json]) -> str:
    return markdown(_HEADS, map(_cells, lines))


def chart(lines: list[Json], path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    lines = [line for line in lines if _is_peer(line) and line["least"]]
    figure, places = Figure((8, 1 + 0.24 * len(lines)), layout="constrained"), range(len(lines))
    axes = figure.subplots()
    colours = ["#3b7ea1" if line["met"] else "#d1814a" for line in lines]
    axes.barh(places, [line["ratio"] for line in lines], color=colours)
    for place, line in enumerate(lines):
        axes.text(max(line["ratio"], line["least"]), place, f"  {_ratio(line)}", va="center", fontsize=8)
    axes.plot([line["least"] for line in lines], places, "k|", markersize=12)
    names = [f"{line['work'].replace('`', '')}: {line['other']['name']}" for line in lines]
    axes.set_yticks(places, names, fontsize=8)
    axes.set_xlabel("Times better. A tick marks the target; orange misses it.", fontsize=9)
    axes.margins(0.15, 0.01)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "terafit"}):
        figure.savefig(path, metadata={"Date": None})


def fill(page: Path, name: str, text: str) -> None:
    """Replaces what lies between the page's two marks of that name."""
    begin, end = f"<!-- {name} -->", f"<!-- end of {name} -->"
    page.write_text(re.sub(f"(?s){begin}.*{end}", lambda _: f"{begin}\n{text}\n\n{end}", page.read_text()))


def publish(lines: list[Json], page: Path) -> None:
    picture = page.with_suffix(".svg")
    chart(lines, picture)
    fill(page, "results", f"![terafit's ratio to each peer]({picture.name})\n\n{table(lines)}")
