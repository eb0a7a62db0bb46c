"""Prints VW's table of progressive validation, and the summary that ends a run."""

from collections.abc import Callable

import numpy as np

from terafit.learner.data.block import Rows
from terafit.learner.models.linear.online.vw_learner import ProgressiveScores
from terafit.learner.runtime.arrays import Floats, Mask
from terafit.learner.runtime.communicator import Communicator, allreduce_scalars
from terafit.vw.command_line import CommandLine
from terafit.vw.predictions import class_probabilities, predict_rows, row_losses

_HEADING = (
    "average  since         example        example        current        current  current\n"
    "loss     last          counter         weight          label        predict features"
)


class Progress:
    """Counts the rows that are learnt from or tested, and prints a line each time their weight doubles."""

    def __init__(self, args: CommandLine, say: Callable[[str], None]) -> None:
        self._args, self._say = args, say
        self._sums = np.zeros(6)
        """The totals of rows, weight, labelled weight, loss, labels and features, in that order."""
        self._last, self._next_weight = np.zeros(6), 1.0
        self._log_loss = 0.0

    def add(self, rows: Rows, scores: ProgressiveScores, counted: Mask) -> None:
        """Adds a batch. `counted` marks its rows that are not held out."""
        known = ~np.isnan(rows.labels)
        labelled = rows.weights * counted
        features = np.diff(rows.starts) + (not self._args.features.noconstant)
        losses = labelled * row_losses(self._args, rows.labels, scores)
        labels = labelled * np.where(known, rows.labels, 0) * (self._args.outputs == 1)
        if self._args.prediction_kind == "probabilities":
            classes = (rows.labels[known] - self._args.first_class).astype(int)
            likelihoods = class_probabilities(scores)[known, classes]
            self._log_loss -= float((labelled[known] * np.log(likelihoods)).sum())
        parts = counted, np.where(known, labelled, counted), labelled, losses, labels, features * counted
        before, self._sums = self._sums, self._sums + [part.sum() for part in parts]
        if self._sums[1] < self._next_weight:
            return
        running = before[:, None] + np.cumsum(parts, axis=1)
        while (row := int(np.searchsorted(running[1], self._next_weight))) < len(known):
            if not self._last[0]:
                self._say(_HEADING)
            now = running[:, row]
            kind = ".0f" if self._args.outputs > 1 else ".4f"
            label = format(rows.labels[row], kind) if known[row] else "unknown"
            self._say(
                f"{_mean(now):8} {_mean(now - self._last):8} {now[0]:12.0f} {now[1]:14.1f} {label:>14} "
                f"{predict_rows(self._args, scores)[row]:14{kind}} {features[row]:8}"
            )
            self._last, self._next_weight = now, 2 * now[1]

    def finish(self, communicator: Communicator, passes: int, held_out_loss: float | None) -> None:
        """Prints the summary of all nodes' rows."""
        sums = np.array(allreduce_scalars(communicator, *self._sums, self._log_loss))
        rows, weight, labelled, _, labels, features, log_loss = sums
        lines = ["\nfinished run", f"number of examples{' per pass' * (passes > 1)} = {rows / passes:.0f}"]
        lines += [f"passes used = {passes}"] * (passes > 1)
        lines += [f"weighted example sum = {weight:f}", f"weighted label sum = {labels:f}"]
        lines.append(f"average loss = {_mean(sums) if held_out_loss is None else f'{held_out_loss:f} h'}")
        if self._args.prediction_kind == "probabilities" and labelled:
            lines.append(f"average multiclass log loss = {log_loss / labelled:f}")
        self._say("\n".join([*lines, f"total feature number = {features:.0f}"]))


def _mean(sums: Floats) -> str:
    """Returns the average loss as text, from totals in the layout of `Progress._sums`."""
    return f"{sums[3] / sums[2]:f}" if sums[2] > 0 else "n.a."
