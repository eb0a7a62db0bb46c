"""What the report plots of a finished fit, boiled down by the workers to a few kilobytes of JSON."""

from dataclasses import replace

import numpy as np

from terafit.learner.collectives import gather_json
from terafit.learner.data.block import Floats
from terafit.learner.data.sampling import draws
from terafit.learner.data.shard import Record
from terafit.learner.data.vocabulary import relocated
from terafit.learner.linear.examples import Examples
from terafit.learner.linear.model import LinearModel
from terafit.learner.linear.products import scores_of
from terafit.learner.linear.solvers import Fit
from terafit.learner.metrics import Meter
from terafit.learner.task import Json
from terafit.learner.threads import Turn, in_order

_SAMPLE_FEATURES = 50_000_000
"""Of the training rows, each rank scores about this many features: a fraction of a second."""
_BINS = 1 << 16
_ROC_POINTS = 400
_CALIBRATION_GROUPS = 20
_ROWS_A_GROUP = 50
_MOST_POINTS = 4000
_MOST_CLASSES = 20


def curves(fit: Fit, model: LinearModel) -> Json:
    """A collective. A failure of its own is returned as `error`, since the model is not yet saved."""
    examples = fit.held_out or _training_sample(fit.examples)
    examples = replace(examples, targets=examples.targets.without_class_weights())
    communicator = examples.union.communicator
    rows = sum(gather_json(communicator, sum(record.rows for record in examples.records)))
    survey, failure = _Survey(fit, examples, rows), None
    try:
        survey.take(examples.union.own(relocated(model.weights, model.slots, examples.union.slots)))
    except Exception as error:
        failure = repr(error)
    if failures := [text for text in gather_json(communicator, failure) if text]:
        return {"error": failures[0]}
    survey.meter.over_all_ranks(communicator)
    communicator.allreduce(survey.confusion)
    points = [point for rank in gather_json(communicator, survey.points) for point in rank]
    try:
        return {"held_out": fit.held_out is not None, "weight": _fitted_weight(fit, model)} | survey.plots(
            points
        )
    except Exception as error:
        return {"error": repr(error)}


def _training_sample(examples: Examples) -> Examples:
    settings = examples.targets.settings
    sample = examples.every(sum(record.features for record in examples.records) // _SAMPLE_FEATURES)
    return replace(
        sample, targets=examples.targets.judging(settings.negative_rate * settings.sample_negatives)
    )


def _fitted_weight(fit: Fit, model: LinearModel) -> float:
    """Roughly the weight of the rows that the objective sums over."""
    targets, weight = fit.examples.targets, fit.tally.weight
    if targets.classes and targets.class_weights:
        weight = float((targets.classes.totals(fit.tally) * targets.class_weights).sum())
    return float(weight * model.summary["rows"] / fit.tally.labelled)


class _Survey:
    def __init__(self, fit: Fit, examples: Examples, rows: int) -> None:
        self._examples, self._targets = examples, examples.targets
        share = sum(high - low for low, high in examples.ranges if high > low)
        self._chance = _MOST_POINTS / max(rows * share, 1)
        self._shown = np.empty(0, np.int64)
        """The commonest classes, where there are many."""
        if self._targets.outputs > 1 and self._targets.classes:
            commonest = np.argsort(-self._targets.classes.totals(fit.tally), kind="stable")
            self._shown = np.sort(commonest[:_MOST_CLASSES])
        self._places = np.full(self._targets.outputs, len(self._shown))
        self._places[self._shown] = np.arange(len(self._shown))
        self.meter = Meter(self._targets, _BINS)
        self.confusion = np.zeros((len(self._shown) + 1,) * 2)
        self.points: list[list[float]] = []

    def take(self, weights: Floats) -> None:
        def add(record: Record, turn: Turn) -> None:
            for rows, place in self._examples.batches(record):
                scores, counted = scores_of(rows, weights), (rows.weights > 0) & ~np.isnan(rows.labels)
                addend = self.meter.measure(rows, scores, counted)
                turn.begin()
                self.meter.add(*addend)
                if len(self._shown):
                    pairs = rows.labels[counted], self._targets.likeliest(scores[counted])
                    truth, guess = (self._places[side.astype(np.int64)] for side in pairs)
                    np.add.at(self.confusion, (truth, guess), rows.weights[counted])
                elif not self._targets.classes:
                    numbers = record.first_row + np.arange(place.start, place.stop)
                    drawn = counted & (draws(numbers, self._targets.settings.seed + 1) < self._chance)
                    pairs = self._targets.predictions(scores[drawn]), rows.labels[drawn]
                    self.points += np.column_stack(pairs).tolist()

        in_order(self._examples.records, self._examples.shard.threads, add)

    def plots(self, points: list[list[float]]) -> Json:
        plots: Json = {"metrics": self.meter.metrics()}
        if not self._targets.classes:
            return plots | {"points": sorted(points)}
        if len(self._shown):
            names = [self._targets.classes.names[index] for index in self._shown]
            size = len(names) + (len(names) < self._targets.outputs)
            return plots | {"classes": names, "confusion": self.confusion[:size, :size].tolist()}
        scores, negative, positive = self.meter.by_score()
        groups = min(max(plots["metrics"]["rows"] // _ROWS_A_GROUP, 2), _CALIBRATION_GROUPS)
        guesses = (
            self._targets.predictions(scores[:, None])
            if self._targets.settings.loss == "logistic"
            else scores
        )
        return plots | {
            "roc": _roc(negative, positive),
            "calibration": _calibration(guesses, negative + positive, positive, groups),
        }


def _roc(negative: Floats, positive: Floats) -> list[list[float]]:
    """False and true positive rates, at even steps along the curve. Empty where a class is missing."""
    if not (negative.any() and positive.any()):
        return []
    rates = np.array([np.append(0, np.cumsum(side[::-1])) / side.sum() for side in (negative, positive)])
    after = np.searchsorted(rates.sum(axis=0), np.linspace(0, 2, _ROC_POINTS)).clip(1, rates.shape[1] - 1)
    return [rate.tolist() for rate in rates[:, np.union1d(after - 1, after)]]


def _calibration(guesses: Floats, weights: Floats, positive: Floats, groups: int) -> list[list[float]]:
    """In groups of about equal weight by rising guess: the mean guess, and the share of positives."""
    group = ((np.cumsum(weights) - weights / 2) / weights.sum() * groups).astype(np.int64)
    totals, guessed, found = (np.bincount(group, part) for part in (weights, weights * guesses, positive))
    return [(part[totals > 0] / totals[totals > 0]).tolist() for part in (guessed, found)]
