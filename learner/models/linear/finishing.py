"""From a solver's last state to the model that is saved, and its summary."""

import math
from dataclasses import replace

import numpy as np

from terafit.learner.data.source import Source
from terafit.learner.errors import ConvergenceError, DataError
from terafit.learner.models.linear.model import LinearModel
from terafit.learner.models.linear.online import OptimiserState
from terafit.learner.models.linear.solvers.choice import chosen
from terafit.learner.models.linear.solvers.fit import Fit
from terafit.learner.models.linear.validation import measure, round_to_keep
from terafit.learner.models.supervised.metrics import BINS
from terafit.learner.models.supervised.targets import Targets
from terafit.learner.models.supervised.training import label_summary
from terafit.learner.models.training import DatasetStats
from terafit.learner.task import Json, State

_CROWDED = 0.25


def finished_model(stats: DatasetStats, fit: Fit, last: State) -> LinearModel:
    settings, classes, slots = fit.settings, fit.examples.targets.classes, fit.examples.union.slots
    state, stopped_early = round_to_keep(last, settings.early_stop, online=settings.method.streams)
    weights = state["weights"]
    if not np.isfinite(weights).all():
        raise ConvergenceError("the weights overflowed, so no model was saved: rescale the labels")
    source = _covering(stats.source, int(slots.max(initial=0)))
    figures = {
        name: state[name].item() if name in state else None for name in ("l2", "passes", "objective", "gap")
    }
    summary: Json = {
        **label_summary(fit.examples.targets, stats),
        "slots": len(slots),
        "table_full": _occupancy(source, len(slots), fit),
        "solver": chosen(fit),
        **({"handed_over": int(state["handed_over"])} if "handed_over" in state else {}),
        "scale": settings.scale,
        **figures,
        "progressive_loss": _finite(state["progressive_loss"].item())
        if "progressive_loss" in state
        else None,
        "converged": None if figures["gap"] is None else figures["gap"] <= settings.tol,
    }
    if fit.held_out:
        held_out = replace(fit.held_out, targets=fit.held_out.targets.without_class_weights())
        bins = BINS // 16 if fit.trail else BINS
        summary |= {"stopped_early": stopped_early, "validation": measure(held_out, weights, bins).metrics()}
        if not summary["validation"]["rows"]:
            raise DataError(
                f"--holdout {settings.holdout:g} holds out none of the {fit.label_stats.labelled:,} rows"
            )
        summary["rows"] -= summary["validation"]["rows"] if settings.holdout else 0
    weights = fit.examples.raw_weights(weights)
    if settings.loss == "multinomial" and settings.solver != "online":
        weights = np.vstack([weights[0] - weights[0].mean(), weights[1:]])  # Only their differences count.
    # Other rows would be scaled differently, so the state of a scaled fit would not suit them.
    resumable = settings.solver == "online" and not fit.examples.scaling
    online_state = {name: state[name] for name in OptimiserState._fields[1:] if name in state and resumable}
    replicates = fit.examples.raw_weights(state["replicate_weights"]) if settings.bootstrap else None
    if replicates is not None and settings.loss == "squared" and state["left_out_sums"][1]:
        summary["left_out_rmse"] = math.sqrt(2 * state["left_out_sums"][0] / state["left_out_sums"][1])
    term_scales, scaling = None, fit.examples.scaling
    if scaling and len(scaling.terms):
        term_scales = np.ones(len(weights), np.float32)
        term_scales[scaling.terms] = scaling.factors[scaling.terms, 0]
    if not online_state and not (used := weights[1:].any(axis=1)).all():
        slots, kept = slots[used], np.concatenate([[True], used])
        weights, replicates = weights[kept], None if replicates is None else replicates[kept]
        term_scales = None if term_scales is None else term_scales[kept]
    return LinearModel(
        source=source,
        targets=Targets(settings, classes),
        slots=slots,
        weights=weights,
        summary=summary,
        origin=stats.origin,
        online_state=online_state,
        replicates=replicates,
        term_scales=term_scales,
    )


def _finite(number: float) -> float | None:
    return number if math.isfinite(number) else None


def _covering(source: Source, largest_slot: int) -> Source:
    """LIBSVM's indices are not hashed, so the table grows to the largest."""
    features = source.features
    if features.needs_groups or largest_slot <= features.mask:
        return source
    return replace(source, features=replace(features, bits=largest_slot.bit_length()))


def _occupancy(source: Source, slots: int, fit: Fit) -> float | None:
    """The share of the hash table in use, which is also about the share of features that collide."""
    if source.format == "libsvm" and not source.features.needs_groups:
        return None
    bits = source.features.bits
    share = min(slots / 2**bits, 1.0)
    if share > _CROWDED:
        features = -math.log(max(1 - share, 1e-3)) * 2**bits
        roomy = min(math.ceil(math.log2(features * 10)), 32)
        fit.note(
            f"the hash table is {share:.0%} full, so about that share of the features collide: try -b {roomy}"
        )
    return share
