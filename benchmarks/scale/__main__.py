"""Measures, and fills in docs/benchmarks/scale.md."""

import math
from pathlib import Path
from statistics import median

import click

from benchmarks.harness import Json, JsonFile
from benchmarks.render import fill, markdown
from benchmarks.scale import iterations, links, passes
from benchmarks.workloads import ROOT, Workload

NODES, FEATURES, WEIGHTS = 1000, 2.1e12, 1 << 24
LINK_BYTES_A_SECOND, DISK_BYTES_A_SECOND, CACHE_BYTES_A_FEATURE, DELAY = 125e6, 200e6, 6, 2
CALLS_A_PASS = 4


def _clicks(scale: float) -> Workload:
    return Workload("clicks", scale, ROOT / f"build/bench/{scale:g}")


def _passes_table(found: list[Json]) -> str:
    def cell(fit: Json) -> str:
        if fit["passes_to"][0] is None:
            return f"not in {fit['passes']} (gap {fit['least_gap']:.2g})"
        return " / ".join(str(count or "-") for count in fit["passes_to"])

    rows = []
    for workers in passes.WORKERS:
        *_, hybrid = fits = [fit for fit in found if fit["workers"] == workers]
        sent = [count / hybrid["passes"] / 1e6 for count in hybrid["bytes_sent"]]
        rows.append([workers, *map(cell, fits), f"{min(sent):.1f} to {max(sent):.1f}"])
    table = markdown(["Workers", "Online", "L-BFGS", "Hybrid", "Hybrid: MB that a node sends a pass"], rows)
    return f"{found[0]['rows']:,} click rows, which use {found[0]['slots']:,} slots.\n\n{table}"


def _links_table(found: list[Json]) -> str:
    rows = ([f"{row['delay']} ms", *(f"{time * 1000:,.1f} ms" for time in row["seconds"])] for row in found)
    return markdown(["Added delay, one way", *(f"{size:,} bytes" for size in links.SIZES)], rows)


def _hadoop_table(found: list[Json]) -> str:
    [run] = found
    ratio = run["job"] / run["later_pass"]
    row = f"{run['rows']:,}", f"{run['later_pass']:.2f} s", f"{run['job']:.1f} s", f"{ratio:.0f}x"
    return markdown(["Click rows", "A pass of terafit", "The gradient as a job", "Ratio"], [row])


def _estimate(results: JsonFile) -> str:
    first, later = (
        median(run["features"] / run[name] for run in results["rates"])
        for name in ("first_pass", "later_pass")
    )
    widest, share = results["passes"][-1], FEATURES / NODES
    count, slot_bytes = widest["passes"], max(widest["bytes_sent"]) / widest["slots"]
    link = next(row for row in results["links"] if row["delay"] == DELAY)
    hop, depth = link["seconds"][0] / int(math.log2(link["ranks"])), int(math.log2(NODES))
    terms = {
        "Read, with the online pass": (f"{share:.2g} features ÷ {first:.2g} a second", share / first),
        "Later passes": (
            f"{count - 1} times {share:.2g} features ÷ {later:.2g} a second",
            (count - 1) * share / later,
        ),
        "Traffic of the busiest node": (
            f"{WEIGHTS:,} slots times {slot_bytes:,.0f} bytes ÷ {LINK_BYTES_A_SECOND:.3g} a second",
            WEIGHTS * slot_bytes / LINK_BYTES_A_SECOND,
        ),
        "Latency": (
            f"{CALLS_A_PASS * count} calls times {depth} levels times {hop * 1000:.1f} ms",
            CALLS_A_PASS * count * depth * hop,
        ),
    }
    total = sum(seconds for _, seconds in terms.values())
    cache = share * CACHE_BYTES_A_FEATURE
    terms["**Total, with the cache in memory**"] = "", total
    terms["**Total, with the cache on disk**"] = (
        f"and {count - 1} times {cache / 1e9:.1f} GB ÷ {DISK_BYTES_A_SECOND / 1e6:.0f} MB a second",
        total + (count - 1) * cache / DISK_BYTES_A_SECOND,
    )
    rows = ([name, formula, f"{seconds / 60:.1f}"] for name, (formula, seconds) in terms.items())
    return markdown(["Estimated", "For each node", "Minutes"], rows)


PARTS = {
    "passes": lambda: passes.measure(_clicks(0.025)),
    "links": links.measure,
    "hadoop": lambda: iterations.measure_on_hadoop(_clicks(0.1)),
    "rates": lambda: iterations.measure_here(_clicks(1)),
}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
def main(parts: tuple[str, ...]) -> None:
    """Measure these parts, and fill in docs/benchmarks/scale.md from all that has been measured."""
    results, page = JsonFile(Path(__file__).with_name("results.json")), ROOT / "docs/benchmarks/scale.md"
    for part in parts:
        results[part] = list(PARTS[part]())
    for part, table in {"passes": _passes_table, "links": _links_table, "hadoop": _hadoop_table}.items():
        if part in results:
            fill(page, part, table(results[part]))
    if results.keys() >= {"passes", "links", "rates"}:
        fill(page, "estimate", _estimate(results))


if __name__ == "__main__":
    main()
