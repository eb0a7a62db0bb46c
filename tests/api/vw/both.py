"""Runs terafit's commands and the real Vowpal Wabbit, in this process and in the current folder."""

import gzip
import shlex
import sys
from pathlib import Path

import numpy as np
import vowpalwabbit

from terafit.cli import terafit

TERAFIT = [sys.executable, "-m", "terafit"]
SIX = "-1 | 1:1\n-1 | 1:2\n1 | 1:3\n-1 | 1:4\n1 | 1:5\n1 | 1:6\n"


def run(command):
    terafit.main(shlex.split(command), standalone_mode=False)


def terafit_vw(arguments):
    run(f"vw {arguments}")


def real_vw(arguments):
    vowpalwabbit.Workspace(arg_list=[*shlex.split(arguments), "--quiet"]).finish()


def write(name, text):
    Path(name).write_text(text)


def predictions(name="p"):
    """A row of numbers for each line, be it one number or `class:number` pairs."""
    lines = [line.split() for line in Path(name).read_text().splitlines()]
    rows = [[word.split(":")[1] for word in line if ":" in word] or line[:1] for line in lines]
    return np.array(rows, float).squeeze()


def predicted(program, arguments):
    program(f"{arguments} -p p --quiet" if program is terafit_vw else f"{arguments} -p p")
    return predictions()


def weights(name):
    lines = Path(name).read_text().split("\n:0\n")[1].splitlines()
    return {int(line.split(":")[-2]): float(line.split(":")[-1]) for line in lines}


def write_documents(name, count, labels=(-1, 1), seed=0):
    """Writes gzipped rows like RCV1's: about 80 tf-idf values of unit length, with words drawn by Zipf's law."""
    random = np.random.default_rng(seed)
    effects, lines = random.normal(size=40_000), []
    for _ in range(count):
        words = np.unique((40_000 ** random.random(random.integers(20, 200))).astype(int))
        values = random.uniform(1, 3, len(words)) * np.log(2 + words)
        values /= np.linalg.norm(values)
        label = labels[int(values @ effects[words] + random.normal(0, 0.3) > 0)]
        lines.append(f"{label} |f " + " ".join(f"{w}:{v:.7e}" for w, v in zip(words, values, strict=True)))
    Path(name).write_bytes(gzip.compress("\n".join([*lines, ""]).encode(), 1))


def write_returns(name, count=1000):
    """Writes gzipped rows for regression, with a tag, a category and 14 numbers on two scales."""
    random = np.random.default_rng(0)
    effects, lines = random.normal(0, 0.05, 14), []
    for row in range(count):
        values, ticker = np.append(random.normal(0, 0.05, 7), random.random(7)), random.integers(300)
        numbers = " ".join(f"x{index}:{value:g}" for index, value in enumerate(values))
        label = 0.5 + values @ effects + random.normal(0, 0.03)
        lines.append(f"{label:g} 1 t{ticker}/{row}|T t{ticker} |f {numbers}")
    Path(name).write_bytes(gzip.compress("\n".join([*lines, ""]).encode(), 1))


def generate_rows(count=400, classes=2, seed=0):
    """Namespaces of words and of numbers, with importances, tags and a few unlabelled rows."""
    random = np.random.default_rng(seed)
    effects, lines = random.normal(size=(30, classes)), []
    for row in range(count):
        user, item, word = random.integers(10, size=3)
        x, y = random.normal(size=2).round(3) * [0.5, 2]
        scores = effects[user] + effects[10 + item] + x * effects[20] + random.gumbel(size=classes)
        label = scores.argmax() + 1 if classes > 2 else 2 * scores.argmax() - 1
        header = "" if row % 37 == 5 else f"{label} {random.choice([1, 1, 0.5, 2])} "
        tag = f"'row{row} " * (row % 3 == 0)
        lines.append(f"{header}{tag}|user u{user} |item i{item} w{word} v{row % 4} |n x:{x} y:{y}\n")
    return "".join(lines)
