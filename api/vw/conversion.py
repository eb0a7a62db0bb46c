"""Converts between terafit's linear models and VW's.

In VW's weight table, the classes of a feature lie side by side, and the intercept is the weight of a constant feature.
"""

import io
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from terafit import __version__
from terafit.learner.data.features.expansion_plan import in_vw_order
from terafit.learner.data.features.hashing import CONSTANT_HASH
from terafit.learner.data.features.options import Features
from terafit.learner.data.labels import Classes
from terafit.learner.data.source import Source
from terafit.learner.errors import DataError, OptionError
from terafit.learner.models.linear.model import LinearModel, require_linear
from terafit.learner.models.linear.online import OptimiserState
from terafit.learner.models.linear.online.vw_learner import ftrl_duals
from terafit.learner.models.linear.online.vw_rule import VwRule
from terafit.learner.models.linear.settings import LinearSettings
from terafit.learner.models.linear.states import optimiser_state_of
from terafit.learner.models.model_file import open_model_file, read_model
from terafit.learner.models.supervised.targets import Targets
from terafit.learner.runtime.arrays import Floats, Slots
from terafit.learner.task import Json
from terafit.vw.feature_options import FULL_NAMES, vw_options
from terafit.vw.file_format import MAX_FLOAT32, Option, VwFile, is_vw_model, read_vw_model

RULE_SWITCHES = ("sgd", "adaptive", "normalized", "invariant", "ftrl")
"""The flags that choose the update rule."""
RATE_FLAGS = ("learning_rate", "power_t")
"""The flags that a model remembers only if it also has the state to go on learning."""
KEPT_FLAGS = {
    **dict.fromkeys((*RULE_SWITCHES, "binary"), bool),
    **{"link": str, "oaa": int, "indexing": int, "loss_function": str, "quantile_tau": float},
    **dict.fromkeys(RATE_FLAGS, float),
}
"""The flags that a model remembers besides its feature options, each with its type."""
_UNKNOWN_TO_VW_FILES = ("loss_function", "quantile_tau")
_ALIASES = {"quadratic": "interactions", "cubic": "interactions", FULL_NAMES: "interactions"}
_IGNORED_FLAGS = ("bfgs", "random_seed", "id", "probabilities", "scores")
"""Flags in a VW model file that do not affect its scores."""


def class_bits(outputs: int) -> int:
    """Returns the number of low bits of a VW weight index that hold the class."""
    return (outputs - 1).bit_length()


def constant_slot(features: Features) -> int:
    return CONSTANT_HASH & features.mask


def vw_metadata(model: LinearModel) -> Json:
    """Returns a model's VW flags, prediction bounds and `time`, the position in VW's learning rate schedule.

    A model from `terafit train` has none stored, and gets those with which VW predicts as terafit does.
    """
    if model.vw:
        return model.vw
    settings, loss = model.settings, model.targets.loss
    flags: Json = {"loss_function": settings.loss, "quantile_tau": settings.tau}
    if loss.multiclass:
        flags |= {"loss_function": "logistic", "oaa": model.targets.outputs}
    elif loss.gives_probabilities or loss.log_link:
        flags["link"] = "poisson" if loss.log_link else "logistic"
    elif loss.binary:
        flags["binary"] = True
    return batch_metadata(flags)


def batch_metadata(flags: Json, low: float | None = None, high: float | None = None) -> Json:
    """Returns what `vw_metadata` does, for a model that was not learnt online. A bound of None does not clip."""
    low, high = -MAX_FLOAT32 if low is None else low, MAX_FLOAT32 if high is None else high
    return {"flags": flags, "lowest": low, "highest": high, "time": 0.0}


def targets_for(flags: Json, **settings: Any) -> Targets[LinearSettings]:
    """Returns the loss settings and classes that these VW flags imply. `settings` sets more of `LinearSettings`."""
    loss = flags.get("loss_function", "squared")
    labels = [-1, 1]
    if "oaa" in flags:
        loss, labels = "multinomial", [flags.get("indexing", 1) + i for i in range(flags["oaa"])]
    linear_settings = LinearSettings(loss=loss, tau=flags.get("quantile_tau", 0.5), **settings)
    classes = Classes(tuple(map(float, labels)), tuple(map(str, labels)))
    return Targets(linear_settings, classes if linear_settings.classifies else None)


def make_model(
    features: Features,
    targets: Targets[LinearSettings],
    slots: Slots,
    state: OptimiserState,
    vw: Json,
    summary: Json,
) -> LinearModel:
    """Builds a model from a VW run or file. It keeps the optimiser's tables only if they have been learnt."""
    tables = {name: getattr(state, name) for name in OptimiserState._fields[1:] if state.scales.any()}
    summary = {"rows": None, "slots": len(slots), "l2": None, "converged": None} | summary
    return LinearModel(
        source=Source("vw", features),
        targets=targets,
        slots=slots,
        weights=state.weights,
        summary=summary,
        origin={"terafit": __version__},
        online_state=tables,
        vw=vw,
    )


def collides_with_constant(model: LinearModel) -> bool:
    """Returns whether a feature has the constant's slot, with weights that are neither 0 nor the intercept's."""
    if model.source.features.noconstant:
        return False
    rows = model.weights[1:][model.slots == constant_slot(model.source.features)]
    return bool(rows.any()) and not np.array_equal(rows[0], model.weights[0])


def require_no_constant_collision(model: LinearModel, other_remedy: str) -> None:
    """Refuses a model that VW cannot represent, because a feature collides with the constant."""
    if collides_with_constant(model):
        raise OptionError(
            f"a feature has slot {constant_slot(model.source.features)}, where VW keeps the intercept, and one "
            f"weight cannot serve both: train with another --hash_seed or a larger -b, {other_remedy}"
        )


def to_vw(model: LinearModel, rule: VwRule | None = None) -> VwFile:
    """Converts a model to a VW file. With an update `rule`, the file also holds the state to resume learning."""
    features, metadata = model.source.features, vw_metadata(model)
    if model.source.format == "libsvm":  # Its indices are slots, as VW's digits are by default.
        features = replace(features, hash="strings", hash_seed=0)
    if (largest := int(model.slots.max(initial=0))) > features.mask:
        bits = largest.bit_length()
        raise OptionError(f"VW would fold the index {largest} onto another: train with -b {bits}")
    flags = {name: value for name, value in metadata["flags"].items() if name not in _UNKNOWN_TO_VW_FILES}
    options: list[Option] = [(name, None if value is True else str(value)) for name, value in flags.items()]
    state = optimiser_state_of(model, model.slots)
    tables = np.stack(_columns(state, rule), axis=-1)
    slots = np.concatenate([[constant_slot(features)], model.slots]).astype(np.int64)
    wanted = np.ones(len(slots), bool) if features.noconstant else slots != slots[0]
    wanted[0] = not features.noconstant
    shift = class_bits(model.targets.outputs)
    indices = ((slots[wanted, None] << shift) + np.arange(model.targets.outputs)).ravel()
    columns = tables[wanted].reshape(len(indices), tables.shape[-1])
    if np.abs(columns).max(initial=0) > MAX_FLOAT32:
        raise DataError("the model has weights beyond VW's 32-bit floats: rescale the labels")
    order = np.argsort(indices)
    order = order[columns[order].any(axis=1)]
    lowest, highest = metadata["lowest"], metadata["highest"]
    totals = {"norm normalizer": state.norms[0, 1], "total_weight": state.norms[0, 0], "t": metadata["time"]}
    totals |= {"min_label": lowest, "max_label": highest, "dump_interval": 1, "l2_state": 1}
    totals = totals | {"initial_t": rule.initial_t} if rule else {}
    options, columns = vw_options(features) + options, columns[order].astype(np.float32).astype(np.float64)
    return VwFile(features.bits + shift, lowest, highest, options, indices[order], columns, totals)


def _columns(state: OptimiserState, rule: VwRule | None) -> list[Any]:
    """Returns the tables that VW stores under this rule: the weights, and then the rule's state."""
    if not rule:
        return [state.weights]
    squares = state.squares * state.scales**2
    if rule.ftrl:
        return [state.weights, ftrl_duals(rule, state.weights, squares), squares]
    return [state.weights, *[squares] * rule.adaptive, *[state.scales] * rule.normalized]


def load_any_model(uri: str) -> LinearModel:
    """Loads a linear model from terafit's file or from VW's, binary or readable."""
    with open_model_file(uri) as stream:
        content = stream.read()
    if is_vw_model(content):
        return _from_vw(read_vw_model(content, uri), uri)
    return require_linear(read_model(io.BytesIO(content), uri), "Vowpal Wabbit's format")


def _from_vw(file: VwFile, name: str) -> LinearModel:
    try:
        given, flags = _split_options(file.options)
        targets = targets_for(flags)
        features = Features(bits=file.bits - class_bits(targets.outputs), **given)
    except ValueError as error:
        raise DataError(f"{name}: {error}") from error
    shift = class_bits(targets.outputs)
    slots, rows = np.unique(np.append(file.indices >> shift, constant_slot(features)), return_inverse=True)
    tables = np.zeros((file.columns.shape[1], len(slots) + 1, 1 << shift))
    tables[:, rows[:-1] + 1, file.indices & ((1 << shift) - 1)] = file.columns.T
    if not features.noconstant:
        tables[:, 0] = tables[:, rows[-1] + 1]
    state = _optimiser_state(np.array(tables[..., : targets.outputs]), flags, file.totals)
    time = file.totals.get("t", 0.0) - file.totals.get("weighted_unlabeled_examples", 0.0)
    metadata = {"flags": flags, "lowest": file.lowest, "highest": file.highest, "time": time}
    return make_model(features, targets, slots.astype(np.uint32), state, metadata, {})


def _split_options(options: list[Option]) -> tuple[dict[str, Any], Json]:
    """Splits the options of a VW file into fields of `Features` and the flags in `KEPT_FLAGS`."""
    defaults = asdict(Features())
    given: dict[str, Any] = {}
    flags: Json = {}
    for written, value in options:
        name = _ALIASES.get(written, written)
        if name in KEPT_FLAGS:
            flags[name] = value is None or KEPT_FLAGS[name](value)
        elif defaults.get(name) == () and value:
            text = value.replace(",", "\\x2c")
            if written == FULL_NAMES:
                text = ",".join(in_vw_order(value.split("|"), int(dict(options).get("hash_seed") or 0)))
            given[name] = (*given.get(name, ()), text)
        elif name in defaults:
            given[name] = value is None or type(defaults[name])(value)
        elif name not in _IGNORED_FLAGS:
            raise OptionError(f"it was trained with --{name}, which terafit lacks")
    return given, flags


def _optimiser_state(tables: Floats, flags: Json, totals: dict[str, float]) -> OptimiserState:
    """Returns the optimiser state for VW's tables. VW stores its weights before the pending penalties are applied."""
    raw, *rest = tables
    weights = totals.get("l2_state", 1) * np.sign(raw) * (np.abs(raw) - totals.get("l1_state", 0)).clip(0)
    state = OptimiserState.starting_at(weights)
    if not rest:
        return state
    if "ftrl" in flags:
        squares, scales = rest[-1], rest[-1] > 0
    elif len(rest) > 1:
        squares, scales = rest[:2]
    else:
        squares, scales = (rest[0], rest[0] > 0) if "adaptive" in flags else (0 * raw, rest[0])
    state.scales[:] = scales
    np.divide(squares, np.square(scales, dtype=np.float64), out=state.squares, where=scales > 0)
    state.norms[:] = totals.get("total_weight", 0), totals.get("norm normalizer", 0)
    return state
