"""Running terafit as its users do, and writing the files that they bring."""

import json
import subprocess
import sys

import numpy as np
from scipy import sparse

from terafit.commands.dispatch import Commands
from terafit.learner.data.features.options import Features
from terafit.learner.data.formats.lines import Lines
from terafit.learner.data.source import Source
from terafit.learner.models.model_file import load_model

COMMAND = [sys.executable, "-m", "terafit"]


def terafit(*arguments, code=0, **options):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options
    )
    assert done.returncode == code and "Traceback" not in done.stderr, done.stderr
    return done


def terafit_json(*arguments, **options):
    return json.loads(terafit(*arguments, "--json", **options).stdout)


def train(data, folder, **options):
    """The command line's own path, without a new interpreter. The model is saved as `folder/model`."""
    Commands().train(data, folder / "model", **options)
    return load_model(str(folder / "model"))


def evaluate(folder, data, **options):
    return Commands().evaluate(folder / "model", data, **options).summary


def predict(folder, data, **options):
    Commands().predict(folder / "model", data, folder / "predictions", **options)
    return np.loadtxt(folder / "predictions", usecols=0, ndmin=1)


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def write_matrix(path, matrix, labels, weights=None):
    """Column j becomes slot j, in LIBSVM or (by the path's suffix) VW text, with every digit."""
    matrix, lines = sparse.csr_matrix(matrix), []
    for row, label in enumerate(np.asarray(labels).tolist()):
        span = slice(*matrix.indptr[row : row + 2])
        pairs = zip(matrix.indices[span].tolist(), matrix.data[span].tolist(), strict=True)
        header = f"{label} {1 if weights is None else weights[row]} |" if path.suffix == ".vw" else str(label)
        lines.append(" ".join([header, *(f"{column}:{value!r}" for column, value in pairs)]))
    return write_lines(path, lines)


def coefficients(model, columns):
    """Dense weights of shape (columns, outputs), and the intercepts."""
    dense = np.zeros((columns, model.weights.shape[1]))
    dense[model.slots] = model.weights[1:]
    return dense, model.weights[0]


def parse(text, format_name="vw", **features):
    """The block that these bytes give, with no file involved."""
    padded = np.frombuffer(bytearray(text + b"\n" + b"7" * 64), np.uint8)
    reader = Source(format_name, Features(**features)).reader(tags=True)
    return reader.parse(Lines(padded, len(text) + 1, 0, len(text)), str)
