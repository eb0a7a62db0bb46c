"""Writing a model for VW to serve, where VW will then predict what terafit does."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from terafit.commands.options import Options
from terafit.commands.planning import Input
from terafit.learner.data.bad_rows import SkippedRows
from terafit.learner.data.block import Rows
from terafit.learner.data.expansion import expand_block
from terafit.learner.data.vocabulary import Vocabulary
from terafit.learner.errors import OptionError
from terafit.learner.models.linear.model import LinearModel
from terafit.learner.runtime.arrays import Floats
from terafit.outputs.destinations import STANDARD_STREAMS, created
from terafit.outputs.file_kinds import Kind
from terafit.outputs.guard import Destination, check_outputs
from terafit.vw.conversion import load_any_model, require_room_for_constant, to_vw, vw_record
from terafit.vw.model_files import write_binary, write_readable

WRITERS = {"vw": write_binary, "vw-readable": write_readable}
TOLERANCE = 1e-5
_ROUNDING = 2.0**-22
"""Of a term in a sum of 32-bit floats: its value, its weight, their product and the sum each lose up to 2^-24."""

Note = Callable[[str], None]


def export(
    model_uri: str,
    output: str,
    to: str,
    note: Note,
    *,
    check: Sequence[str] = (),
    tolerance: float = TOLERANCE,
    without_intercept: bool = False,
    overwrite: bool = False,
) -> None:
    destination = Destination("-o", output, [Kind.VW_BINARY, Kind.VW_READABLE])
    if output not in STANDARD_STREAMS:
        check_outputs([destination], [model_uri, check], overwrite=overwrite)
    model = load_any_model(model_uri)
    exported = model
    if without_intercept:
        exported = replace(
            model, source=replace(model.source, features=replace(model.source.features, noconstant=True))
        )
        note(f"add to VW's raw scores the intercept: {' '.join(map(repr, model.weights[0].tolist()))}")
    require_room_for_constant(exported, "or export --without-intercept")
    file = to_vw(exported)
    error = _measured_error(model, check, note) if check else _expected_error(model)
    if not error <= tolerance:
        raise OptionError(
            f"VW's 32-bit floats {'move' if check else 'may move'} predictions by {error:.1e}, past --tolerance "
            f"{tolerance:g}: large terms cancel, as with columns far from zero. Centre or --bucket those columns"
            + ("" if check else ", or measure the error with --check DATA")
        )
    with created(output) as stream:
        WRITERS[to](file, stream)
    if check:
        note(f"32-bit floats move the predictions for those rows by about {error:.1e} at most")
    if (classes := model.targets.classes) and not model.vw and "link" not in vw_record(model)["flags"]:
        numbers = (-1, 1) if model.targets.settings.binary else range(1, len(classes.names) + 1)
        note(
            "VW numbers the classes: "
            + ", ".join(f"{n} = {name}" for n, name in zip(numbers, classes.names, strict=True))
        )


def _expected_error(model: LinearModel) -> float:
    """Terms that are large in every row show in the intercept, which has to cancel them."""
    summary, loss = model.summary, model.targets.settings.loss
    error = _ROUNDING * float(np.abs(model.weights[0]).max())
    if loss in ("squared", "quantile"):
        return error / max(1.0, float(summary.get("label_size") or model.vw.get("highest", 1)))
    return error / 4 if loss == "logistic" else error


def _measured_error(model: LinearModel, data: Sequence[str], note: Note) -> float:
    """The largest, as a share of the predictions' typical size if that is above 1."""
    found = Input.find(data, Options({}), note, model.source.features, model.source)
    reader, vocabulary = found.source.reader(), Vocabulary(model.slots)
    table = model.weights.astype(np.float32)
    worst = squares = count = 0.0
    for split in found.splits(1):
        for parse in reader.lazy_blocks(split):
            block = parse()
            SkippedRows(allowed=0).take(block)
            for rows in expand_block(block, model.source.features):
                rough = _single_scores(rows._replace(slots=vocabulary.look_up(rows.slots)[0]), table)
                exact, rough = (_linked(model, scores) for scores in (model.scores(rows), rough))
                worst = float(np.abs(exact - rough).max(initial=worst))
                squares, count = squares + float(np.square(exact).sum()), count + exact.size
    return worst / max(1.0, math.sqrt(squares / max(count, 1)))


def _single_scores(rows: Rows, table: np.typing.NDArray[np.float32]) -> Floats:
    """Summed as VW sums them: term after term in 32-bit floats, and the intercept last."""
    scores = np.repeat(rows.offsets[:, None], table.shape[1], axis=1).astype(np.float32)
    known = np.flatnonzero(rows.slots)
    terms = table[rows.slots[known]] * rows.values[known, None].astype(np.float32)
    np.add.at(scores, np.searchsorted(rows.starts, known, side="right") - 1, terms)
    return np.array(scores + table[0], np.float64)


def _linked(model: LinearModel, scores: Floats) -> Floats:
    return model.targets.predictions(scores) if "link" in vw_record(model)["flags"] else scores
