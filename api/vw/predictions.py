"""Turns scores into VW's predictions, and writes them in its layouts."""

from collections.abc import Callable
from contextlib import ExitStack
from itertools import pairwise

import numpy as np

from terafit.learner.data.block import Tags
from terafit.learner.data.storage import explained
from terafit.learner.models.linear.online.vw_learner import ProgressiveScores
from terafit.learner.runtime.arrays import Floats
from terafit.outputs import streams
from terafit.outputs.destinations import STANDARD_STREAMS, open_output
from terafit.vw.command_line import CommandLine

_LINKS: dict[str, Callable[[Floats], Floats]] = {
    "identity": lambda scores: scores,
    "logistic": lambda scores: (1 + np.tanh(scores / 2)) / 2,
    "glf1": lambda scores: np.tanh(scores / 2),
    "poisson": lambda scores: np.exp(scores.clip(max=700)),
}


def predict_rows(args: CommandLine, scores: ProgressiveScores) -> Floats:
    """Returns each row's prediction: a number, or a class's label."""
    if args.outputs > 1:
        return np.array(scores.clipped.argmax(axis=1) + args.first_class, np.float64)
    if "binary" in args.flags:
        return np.where(scores.clipped[:, 0] > 0, 1.0, -1.0)
    return _LINKS[args.flags.get("link", "identity")](scores.clipped[:, 0])


def class_probabilities(scores: ProgressiveScores) -> Floats:
    """Returns the class probabilities as VW's `--oaa` has them: each class's sigmoid, scaled to sum to 1."""
    each = np.exp(-np.logaddexp(0, -scores.clipped.clip(-700)))
    return np.array(each / each.sum(axis=1, keepdims=True))


def row_losses(args: CommandLine, labels: Floats, scores: ProgressiveScores) -> Floats:
    """Returns each row's loss. Where the prediction is a class, that is 1 for an error and otherwise 0."""
    if args.outputs > 1:
        return np.array(predict_rows(args, scores) != labels, np.float64)
    if "binary" in args.flags:
        return np.array((scores.clipped[:, 0] > 0) != (labels > 0), np.float64)
    return scores.losses[:, 0]


class Predictions:
    """Writes VW's files of predictions (`-p`) and of raw scores (`-r`). It is false if neither option is given."""

    def __init__(self, args: CommandLine, stack: ExitStack) -> None:
        self._args, files = args, args.files
        wanted = (files.predictions, self._linked), (files.raw_predictions, self._raw)
        saves = files.final_regressor or files.readable_model or files.invert_hash
        targets = {STANDARD_STREAMS.get(uri, uri) for uri, _ in wanted if uri}
        self._only_printed = targets == {"stdout"} and not saves
        self._outputs = [(uri, stack.enter_context(open_output(uri)), lines) for uri, lines in wanted if uri]

    def __bool__(self) -> bool:
        return bool(self._outputs)

    def write(self, scores: ProgressiveScores, tags: Tags | None, first_row: int) -> None:
        """Writes and flushes a batch's lines. `first_row` is the index in `tags` of its first row."""
        for uri, stream, format_rows in self._outputs:
            texts = format_rows(scores)
            if tags and len(tags.text):
                text, starts = tags.text.tobytes(), tags.starts[first_row:][: len(texts) + 1].tolist()
                spans = zip(texts, pairwise(starts), strict=True)
                texts = [row + b" " + text[begin:end] if end > begin else row for row, (begin, end) in spans]
            with explained("write", uri):
                stream.write(b"\n".join([*texts, b""]))
                stream.flush()
        if self._only_printed and streams.output_is_lost():
            raise SystemExit  # The reader has left, as `head` does, and the input may never end.

    def _linked(self, scores: ProgressiveScores) -> list[bytes]:
        if self._args.prediction_kind == "class":
            return _numbers(predict_rows(self._args, scores))
        if self._args.prediction_kind == "scores":
            return self._by_class(_LINKS[self._args.flags.get("link", "identity")](scores.clipped), b"")
        return self._by_class(class_probabilities(scores), b"")

    def _raw(self, scores: ProgressiveScores) -> list[bytes]:
        many = self._args.outputs > 1
        return self._by_class(scores.clipped, b" ") if many else _numbers(scores.raw[:, 0])

    def _by_class(self, numbers: Floats, lead: bytes) -> list[bytes]:
        first = self._args.first_class
        pattern = lead + b" ".join(b"%d:%%g" % (first + i) for i in range(self._args.outputs))
        return [pattern % tuple(row) for row in (numbers + 0.0).tolist()]


def _numbers(numbers: Floats) -> list[bytes]:
    return [b"%d" % x if x.is_integer() else b"%f" % x for x in numbers.tolist()]
