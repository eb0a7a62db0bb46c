"""Turns a solver's last state into the model that is saved, with its summary."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from terafit.learner.data.source import Source
from terafit.learner.errors import ConvergenceError, DataError
from terafit.learner.models.linear.evaluation.validation import measure_metrics, state_to_save
from terafit.learner.models.linear.model import LinearModel
from terafit.learner.models.linear.online.learner import OptimiserState
from terafit.learner.models.linear.solvers.context import FitContext
from terafit.learner.models.linear.solvers.selection import choose_solver
from terafit.learner.models.supervised.metrics import BINS
from terafit.learner.models.supervised.targets import Targets
from terafit.learner.models.supervised.training import label_summary
from terafit.learner.models.training import DatasetStats
from terafit.learner.task import Json, State

_MAX_OCCUPANCY = 0.25
"""Above this share of the hash table, so many features collide that the user is advised to raise `-b`."""


def build_model(stats: DatasetStats, fit: FitContext, last: State) -> LinearModel:
    """A collective that returns the model in raw units. Slots of weight 0 are dropped unless online state is kept."""
    settings, dataset = fit.settings, fit.dataset
    slots, scaling = dataset.union.slots, dataset.scaling
    state, stopped_early = state_to_save(last, settings)
    if not np.isfinite(state["weights"]).all():
        raise ConvergenceError("the weights overflowed, so no model was saved: rescale the labels")
    source = _with_enough_bits(stats.source, int(slots.max(initial=0)))
    summary = label_summary(dataset.targets, stats) | _summarise(fit, source, state, stopped_early)
    if settings.holdout and fit.held_out:
        summary["rows"] -= summary["validation"]["rows"]
    weights = dataset.raw_weights(state["weights"])
    if dataset.targets.loss.multiclass and settings.solver != "online":
        weights = np.vstack([weights[0] - weights[0].mean(), weights[1:]])  # Only their differences count.
    tables: dict[str, Any] = {"weights": weights}
    if settings.bootstrap:
        tables["replicates"] = dataset.raw_weights(state["replicate_weights"])
    if scaling and len(scaling.terms):
        tables["term_scales"] = np.ones(len(weights), np.float32)
        tables["term_scales"][scaling.terms] = scaling.factors[scaling.terms, 0]
    # Other rows would be scaled differently, so the state of a scaled fit would not suit them.
    resumable = settings.solver == "online" and not scaling
    if resumable and "squares" in state:
        tables["online_state"] = {name: state[name] for name in OptimiserState._fields[1:]}
    elif not (used := weights[1:].any(axis=1)).all():
        slots, tables = slots[used], {name: table[np.append(True, used)] for name, table in tables.items()}
    targets = Targets(settings, dataset.targets.classes)
    return LinearModel(
        source=source, targets=targets, slots=slots, summary=summary, origin=stats.origin, **tables
    )


def _summarise(fit: FitContext, source: Source, state: State, stopped_early: bool) -> Json:
    settings, slots = fit.settings, len(fit.dataset.union.slots)
    scalars = {name: array.item() for name, array in state.items() if not array.ndim}
    progressive = scalars.get("progressive_loss", math.nan)
    summary: Json = {
        "slots": slots,
        "table_full": _occupancy(fit, source, slots),
        "solver": choose_solver(fit),
        **({"handed_over": int(scalars["handed_over"])} if "handed_over" in scalars else {}),
        "scale": settings.scale,
        **{name: scalars.get(name) for name in ("l2", "passes", "objective", "gap")},
        "progressive_loss": progressive if math.isfinite(progressive) else None,
        "converged": scalars["gap"] <= settings.tol if "gap" in scalars else None,
    }
    if fit.held_out:
        held_out = replace(fit.held_out, targets=fit.held_out.targets.without_class_weights())
        bins = BINS // 16 if fit.search_cache else BINS  # A coarser AUC is quicker, and ranks trials.
        metrics = measure_metrics(held_out, state["weights"], bins).metrics()
        if not metrics["rows"]:
            rows = fit.label_stats.labelled
            raise DataError(f"--holdout {settings.holdout:g} holds out none of the {rows:,} rows")
        summary |= {"stopped_early": stopped_early, "validation": metrics}
    if settings.bootstrap and fit.dataset.targets.loss.quadratic and state["out_of_bag"][1]:
        summary["left_out_rmse"] = math.sqrt(2 * state["out_of_bag"][0] / state["out_of_bag"][1])
    return summary


def _with_enough_bits(source: Source, largest_slot: int) -> Source:
    """Widens the hash table to hold the largest slot, since LIBSVM's indices are not hashed."""
    features = source.features
    if features.needs_groups or largest_slot <= features.mask:
        return source
    return replace(source, features=replace(features, bits=largest_slot.bit_length()))


def _occupancy(fit: FitContext, source: Source, slots: int) -> float | None:
    """Returns the share of the hash table in use, which is also about the share of features that collide."""
    if source.format == "libsvm" and not source.features.needs_groups:
        return None
    size = 1 << source.features.bits
    share = min(slots / size, 1.0)
    if share > _MAX_OCCUPANCY:
        features = -math.log(max(1 - share, 1e-3)) * size
        bits = min(math.ceil(math.log2(features * 10)), 32)  # The table would be a tenth full.
        fit.note(
            f"the hash table is {share:.0%} full, so about that share of the features collide: try -b {bits}"
        )
    return share
