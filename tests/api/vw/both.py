"""Runs terafit's commands and the real Vowpal Wabbit, in this process and in the current folder."""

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


def ours(arguments):
    run(f"vw {arguments}")


def theirs(arguments):
    vowpalwabbit.Workspace(arg_list=[*shlex.split(arguments), "--quiet"]).finish()


def write(name, text):
    Path(name).write_text(text)


def predictions(name="p"):
    """A row of numbers for each line, be it one number or `class:number` pairs."""
    lines = [line.split() for line in Path(name).read_text().splitlines()]
    rows = [[word.split(":")[1] for word in line if ":" in word] or line[:1] for line in lines]
    return np.array(rows, float).squeeze()


def predicted(program, arguments):
    program(f"{arguments} -p p --quiet" if program is ours else f"{arguments} -p p")
    return predictions()


def weights(name):
    lines = Path(name).read_text().split("\n:0\n")[1].splitlines()
    return {int(line.split(":")[-2]): float(line.split(":")[-1]) for line in lines}


def made_rows(count=400, classes=2, seed=0):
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
