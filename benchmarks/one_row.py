"""Measures how long a model takes to score one row: `python -m benchmarks.one_row`. The target is 100 µs."""

import statistics
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from scipy import sparse

import terafit

ROWS, CALLS, TARGET = 20_000, 20_000, 100
NUMBERS, CATEGORIES = 13, 26


def click_rows(random):
    """Generates rows like those of the Criteo log: counts with missing values, and heavy-tailed categories."""
    counts, codes = random.geometric(0.1, (ROWS, NUMBERS)), random.zipf(1.3, (ROWS, CATEGORIES))
    return [
        {f"i{i}": count if count % 5 else None for i, count in enumerate(row_counts)}
        | {f"c{i}": f"x{code * 2654435761 % 2**28:07x}" for i, code in enumerate(row_codes)}
        for row_counts, row_codes in zip(counts.tolist(), codes.tolist(), strict=True)
    ]


def namespaced(row):
    return {
        "i": {name: value for name, value in row.items() if name[0] == "i" and value},
        "u": [value for name, value in row.items() if name[0] == "c"][:5],
        "c": [value for name, value in row.items() if name[0] == "c"][5:],
    }


def vw_line(spaces):
    numbers = " ".join(f"{name}:{value}" for name, value in spaces["i"].items())
    return f"|i {numbers} |u {' '.join(spaces['u'])} |c {' '.join(spaces['c'])}"


def cases(folder):
    """Yields the name, the model and the rows of each case."""
    random, quick = np.random.default_rng(0), {"solver": "online"}
    y, rows = random.integers(0, 2, ROWS), click_rows(random)
    yield "dict, 39 columns", terafit.train(rows, y, **quick), rows
    yield "dict, 13 of them bucketed", terafit.train(rows, y, bucket="i*", **quick), rows
    yield "dict, 3 crosses", terafit.train(rows, y, quadratic=["c0,c1", "c2,c3", "i0,c4"], **quick), rows
    words = [{"body": " ".join(f"Word{n}" for n in row)} for row in random.zipf(1.3, (ROWS, 25))]
    yield "dict, 25 words and bigrams", terafit.train(words, y, text="body", ngram=2, **quick), words

    spaces = list(map(namespaced, rows))
    lines, path = list(map(vw_line, spaces)), folder / "clicks.vw"
    path.write_text("".join(f"{label} {line}\n" for label, line in zip(y, lines, strict=True)))
    yield "VW line, 37 features", (model := terafit.train(path, **quick)), lines
    yield "dict of namespaces, 37 features", model, spaces
    yield "VW line, 105 crossed features more", terafit.train(path, quadratic="uc", **quick), lines

    dense = random.normal(size=(ROWS, 100))
    yield "numpy row, 100 columns", terafit.train(dense, y, **quick), list(dense)
    classes = random.integers(0, 20, ROWS)
    yield "numpy row, 20 classes", terafit.train(dense, classes, loss="multinomial", **quick), list(dense)
    wide = sparse.random_array((ROWS, 50_000), density=0.0015, format="csr", rng=random)
    yield "scipy row, 75 of 50,000", terafit.train(wide, y, **quick), [wide[[i]] for i in range(2000)]


def microseconds(model, rows):
    model.predict_one(rows[0])
    for row in islice(cycle(rows), CALLS):
        started = time.perf_counter_ns()
        model.predict_one(row)
        yield (time.perf_counter_ns() - started) / 1000


def main():
    print(f"{'predict_one':40}{'median µs':>10}{'99% µs':>10}")
    with tempfile.TemporaryDirectory() as folder:
        for name, model, rows in cases(Path(folder)):
            percentiles = statistics.quantiles(microseconds(model, rows), n=100)
            verdict = "" if percentiles[49] < TARGET else f"  over {TARGET}"
            print(f"{name:40}{percentiles[49]:10.1f}{percentiles[98]:10.1f}{verdict}")


if __name__ == "__main__":
    main()
