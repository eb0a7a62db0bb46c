"""Exports a model for VW to serve, after checking that VW will predict what terafit does."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from terafit.commands.inputs import Input
from terafit.commands.options import Options
from terafit.learner.data.block import Rows
from terafit.learner.data.features.expansion import expand_block
from terafit.learner.data.features.vocabulary import Vocabulary
from terafit.learner.data.source import Note
from terafit.learner.errors import OptionError
from terafit.learner.models.linear.model import LinearModel
from terafit.learner.runtime.arrays import Floats
from terafit.outputs.destinations import STANDARD_STREAMS, open_output
from terafit.outputs.file_kinds import Kind
from terafit.outputs.guard import Destination, check_outputs
from terafit.vw.conversion import load_any_model, require_no_constant_collision, to_vw, vw_metadata
from terafit.vw.file_format import write_binary, write_readable

WRITERS = {"vw": write_binary, "vw-readable": write_readable}
_ROUNDING = 2.0**-22
"""The relative error of one term of a float32 sum: its value, weight, product and addition each lose up to 2^-24."""


def export(
    model_uri: str,
    output: str,
    to: str,
    note: Note,
    check: Sequence[str],
    tolerance: float,
    without_intercept: bool,
    overwrite: bool,
) -> None:
    """Writes the model in the format `to`. It refuses if float32 arithmetic would move predictions past `tolerance`."""
    destination = Destination("-o", output, [Kind.VW_BINARY, Kind.VW_READABLE])
    if output not in STANDARD_STREAMS:
        check_outputs([destination], [model_uri, check], overwrite=overwrite)
    model = exported = load_any_model(model_uri)
    if without_intercept:
        features = replace(model.source.features, noconstant=True)
        exported = replace(model, source=replace(model.source, features=features))
        note(f"add to VW's raw scores the intercept: {' '.join(map(repr, model.weights[0].tolist()))}")
    require_no_constant_collision(exported, "or export --without-intercept")
    file = to_vw(exported)
    error = _measured_error(model, check, note) if check else _expected_error(model)
    if not error <= tolerance:
        raise OptionError(
            f"VW's 32-bit floats {'move' if check else 'may move'} predictions by {error:.1e}, past --tolerance "
            f"{tolerance:g}: large terms cancel, as with columns far from zero. Centre or --bucket those columns"
            + ("" if check else ", or measure the error with --check DATA")
        )
    with open_output(output) as stream:
        WRITERS[to](file, stream)
    if check:
        note(f"32-bit floats move the predictions for those rows by about {error:.1e} at most")
    if (classes := model.targets.classes) and not model.vw and "link" not in vw_metadata(model)["flags"]:
        numbers = (-1, 1) if model.targets.settings.binary else range(1, len(classes.names) + 1)
        pairs = (f"{number} = {name}" for number, name in zip(numbers, classes.names, strict=True))
        note(f"VW numbers the classes: {', '.join(pairs)}")


def _expected_error(model: LinearModel) -> float:
    """Estimates, without data, how far VW's float32 arithmetic moves a prediction.

    It goes by the intercept, since a large one implies large terms that cancel, and so lose digits.
    """
    summary, loss = model.summary, model.targets.loss
    error = _ROUNDING * float(np.abs(model.weights[0]).max())
    if loss.residual:
        return error / max(1.0, float(summary.get("label_size") or model.vw.get("highest", 1)))
    return error / 4 if loss.binary and loss.gives_probabilities else error  # The sigmoid's slope is <= 1/4.


def _measured_error(model: LinearModel, data: Sequence[str], note: Note) -> float:
    """Returns the largest float32 error on `data`, relative to the predictions' root mean square if that exceeds 1."""
    vocabulary, table = Vocabulary(model.slots), model.weights.astype(np.float32)
    worst = squares = count = 0.0
    for block in Input.find(data, Options({}), note, model.source.features, model.source).blocks():
        for rows in expand_block(block, model.source.features):
            rounded = _float32_scores(rows._replace(slots=vocabulary.look_up(rows.slots)[0]), table)
            exact, rounded = (_apply_link(model, scores) for scores in (model.scores(rows), rounded))
            worst = float(np.abs(exact - rounded).max(initial=worst))
            squares, count = squares + float(np.square(exact).sum()), count + exact.size
    return worst / max(1.0, math.sqrt(squares / max(count, 1)))


def _float32_scores(rows: Rows, table: np.typing.NDArray[np.float32]) -> Floats:
    """Returns the scores as VW sums them: term after term in float32, and the intercept last."""
    scores = np.repeat(rows.offsets[:, None], table.shape[1], axis=1).astype(np.float32)
    known = np.flatnonzero(rows.slots)
    terms = table[rows.slots[known]] * rows.values[known, None].astype(np.float32)
    np.add.at(scores, np.searchsorted(rows.starts, known, side="right") - 1, terms)
    return np.array(scores + table[0], np.float64)


def _apply_link(model: LinearModel, scores: Floats) -> Floats:
    """Applies the link function, if VW will."""
    return model.targets.predictions(scores) if "link" in vw_metadata(model)["flags"] else scores
