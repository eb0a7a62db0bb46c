"""Predictions, the table of progress and the closing summary, in VW's layouts."""

from collections.abc import Callable
from contextlib import ExitStack
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from terafit.cli import streams
from terafit.learner.data.block import Rows, Tags
from terafit.learner.data.storage import explained
from terafit.learner.models.linear.vw_online import ProgressiveScores
from terafit.learner.runtime.arrays import Floats
from terafit.learner.runtime.collectives import allreduce_scalars
from terafit.learner.runtime.communicator import Communicator
from terafit.outputs.destinations import STANDARD_STREAMS, created
from terafit.vw.command_line import CommandLine

_LINKS: dict[str, Callable[[Floats], Floats]] = {
    "identity": lambda scores: scores,
    "logistic": lambda scores: (1 + np.tanh(scores / 2)) / 2,
    "glf1": lambda scores: np.tanh(scores / 2),
    "poisson": lambda scores: np.exp(scores.clip(max=700)),
}
_HEADING = (
    "average  since         example        example        current        current  current\n"
    "loss     last          counter         weight          label        predict features"
)


def predicted(line: CommandLine, guesses: ProgressiveScores) -> Floats:
    """The one number or class for each row."""
    if line.outputs > 1:
        return np.array(guesses.clipped.argmax(axis=1) + line.flags.get("indexing", 1), np.float64)
    if "binary" in line.flags:
        return np.where(guesses.clipped[:, 0] > 0, 1.0, -1.0)
    return _LINKS[line.flags.get("link", "identity")](guesses.clipped[:, 0])


def _chances(guesses: ProgressiveScores) -> Floats:
    each = np.exp(-np.logaddexp(0, -guesses.clipped.clip(-700)))
    return np.array(each / each.sum(axis=1, keepdims=True))


def row_losses(line: CommandLine, labels: Floats, guesses: ProgressiveScores) -> Floats:
    """Where the prediction is a class, the loss is the error rate."""
    if line.outputs > 1:
        return np.array(predicted(line, guesses) != labels, np.float64)
    if "binary" in line.flags:
        return np.array((guesses.clipped[:, 0] > 0) != (labels > 0), np.float64)
    return guesses.losses[:, 0]


class Predictions:
    def __init__(self, line: CommandLine, stack: ExitStack) -> None:
        self._line = line
        wanted = (line.files.predictions, self._cooked), (line.files.raw_predictions, self._raw)
        files = line.files
        saves = files.final_regressor or files.readable_model or files.invert_hash
        places = {STANDARD_STREAMS.get(uri, uri) for uri, _ in wanted if uri}
        self._only_printed = places == {"stdout"} and not saves
        self._outputs = [(uri, stack.enter_context(created(uri)), spell) for uri, spell in wanted if uri]

    def __bool__(self) -> bool:
        return bool(self._outputs)

    def write(self, guesses: ProgressiveScores, tags: Tags | None, first_row: int) -> None:
        for uri, stream, spell in self._outputs:
            texts = spell(guesses)
            if tags and len(tags.text):
                text, starts = (
                    tags.text.tobytes(),
                    tags.starts[first_row : first_row + len(texts) + 1].tolist(),
                )
                texts = [
                    own + b" " + text[begin:end] if end > begin else own
                    for own, (begin, end) in zip(texts, pairwise(starts), strict=True)
                ]
            with explained("write", uri):
                stream.write(b"\n".join([*texts, b""]))
                stream.flush()
        if self._only_printed and streams.output_is_lost():
            raise SystemExit  # As after `| head`, when the input may have no end.

    def _cooked(self, guesses: ProgressiveScores) -> list[bytes]:
        if self._line.layout == "class":
            return _numbers(predicted(self._line, guesses))
        if self._line.layout == "scores":
            return self._by_class(_LINKS[self._line.flags.get("link", "identity")](guesses.clipped), b"")
        return self._by_class(_chances(guesses), b"")

    def _raw(self, guesses: ProgressiveScores) -> list[bytes]:
        return (
            self._by_class(guesses.clipped, b" ") if self._line.outputs > 1 else _numbers(guesses.raw[:, 0])
        )

    def _by_class(self, numbers: Floats, lead: bytes) -> list[bytes]:
        first = self._line.flags.get("indexing", 1)
        pattern = lead + b" ".join(b"%d:%%g" % (first + i) for i in range(self._line.outputs))
        return [pattern % tuple(row) for row in (numbers + 0.0).tolist()]


def _numbers(numbers: Floats) -> list[bytes]:
    return [b"%d" % x if x.is_integer() else b"%f" % x for x in numbers.tolist()]


class Progress:
    """Counts the rows that are learnt from or tested, and prints a line each time their weight doubles."""

    def __init__(self, line: CommandLine, say: Callable[[str], None]) -> None:
        self._line, self._say = line, say
        self._sums = np.zeros(6)
        """Rows, their weight, the labelled weight, the loss, the labels and the features."""
        self._last, self._next_weight = np.zeros(6), 1.0
        self._log_loss = 0.0

    def add(self, rows: Rows, guesses: ProgressiveScores, counted: NDArray[np.bool_]) -> None:
        known = ~np.isnan(rows.labels)
        labelled = rows.weights * counted
        features = np.diff(rows.starts) + (not self._line.features.noconstant)
        losses = labelled * row_losses(self._line, rows.labels, guesses)
        labels = labelled * np.where(known, rows.labels, 0) * (self._line.outputs == 1)
        if self._line.layout == "probabilities":
            classes = (rows.labels[known] - self._line.flags.get("indexing", 1)).astype(int)
            self._log_loss -= float((labelled[known] * np.log(_chances(guesses)[known, classes])).sum())
        parts = counted, np.where(known, labelled, counted), labelled, losses, labels, features * counted
        before, self._sums = self._sums, self._sums + [part.sum() for part in parts]
        if self._sums[1] < self._next_weight:
            return
        running = before[:, None] + np.cumsum(parts, axis=1)
        while (row := int(np.searchsorted(running[1], self._next_weight))) < len(known):
            if not self._last[0]:
                self._say(_HEADING)
            now = running[:, row]
            kind = ".0f" if self._line.outputs > 1 else ".4f"
            label = format(rows.labels[row], kind) if known[row] else "unknown"
            self._say(
                f"{_mean(now):8} {_mean(now - self._last):8} {now[0]:12.0f} {now[1]:14.1f} {label:>14} "
                f"{predicted(self._line, guesses)[row]:14{kind}} {features[row]:8}"
            )
            self._last, self._next_weight = now, 2 * now[1]

    def finish(self, communicator: Communicator, passes: int, held_out_loss: float | None) -> None:
        """Sums up the rows of all nodes."""
        sums = np.array(allreduce_scalars(communicator, *self._sums, self._log_loss))
        rows, weight, labelled, _, labels, features, log_loss = sums
        lines = ["\nfinished run", f"number of examples{' per pass' * (passes > 1)} = {rows / passes:.0f}"]
        lines += [f"passes used = {passes}"] * (passes > 1)
        lines += [f"weighted example sum = {weight:f}", f"weighted label sum = {labels:f}"]
        lines.append(f"average loss = {_mean(sums) if held_out_loss is None else f'{held_out_loss:f} h'}")
        if self._line.layout == "probabilities" and labelled:
            lines.append(f"average multiclass log loss = {log_loss / labelled:f}")
        self._say("\n".join([*lines, f"total feature number = {features:.0f}"]))


def _mean(sums: Floats) -> str:
    return f"{sums[3] / sums[2]:f}" if sums[2] > 0 else "n.a."
