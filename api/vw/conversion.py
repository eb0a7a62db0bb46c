"""Between terafit's linear models and VW's.

In VW's table, the classes of a feature lie side by side, and the intercept is the weight of one more feature.
"""

import io
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from terafit import __version__
from terafit.learner.data.block import Slots
from terafit.learner.data.features import Features
from terafit.learner.data.hashing import CONSTANT_HASH
from terafit.learner.data.labels import Classes
from terafit.learner.data.source import Source
from terafit.learner.data.storage import absolute, explained, storage_of
from terafit.learner.data.terms import in_vw_order
from terafit.learner.errors import DataError, OptionError
from terafit.learner.models.linear.model import LinearModel, linear
from terafit.learner.models.linear.online import OptimiserState
from terafit.learner.models.linear.settings import LinearSettings
from terafit.learner.models.linear.states import optimiser_state_of
from terafit.learner.models.linear.vw_online import ftrl_duals
from terafit.learner.models.linear.vw_rule import VwRule
from terafit.learner.models.model_file import read_model
from terafit.learner.models.supervised.targets import Targets
from terafit.learner.runtime.arrays import Floats
from terafit.learner.task import Json
from terafit.vw.model_files import LARGEST_FLOAT, Option, VwFile, is_vw_model, read_vw_model
from terafit.vw.spelling import FULL_NAMES, vw_options

RULE_SWITCHES = ("sgd", "adaptive", "normalized", "invariant", "ftrl")
RATE_FLAGS = ("learning_rate", "power_t")
"""Kept only by a model that has the state to go on learning."""
KEPT_FLAGS = {
    **dict.fromkeys((*RULE_SWITCHES, "binary"), bool),
    **{"link": str, "oaa": int, "indexing": int, "loss_function": str, "quantile_tau": float},
    **dict.fromkeys(RATE_FLAGS, float),
}
"""What a model remembers of its command line, beside the features."""
_UNKNOWN_TO_VW_FILES = ("loss_function", "quantile_tau")
_ALIASES = {"quadratic": "interactions", "cubic": "interactions", FULL_NAMES: "interactions"}
_WITHOUT_BEARING = ("bfgs", "random_seed", "id", "probabilities", "scores")


def class_bits(outputs: int) -> int:
    return (outputs - 1).bit_length()


def constant_slot(features: Features) -> int:
    return CONSTANT_HASH & features.mask


def vw_record(model: LinearModel) -> Json:
    """`model.vw`, or for a model of `terafit train`, one under which VW predicts as it does."""
    if model.vw:
        return model.vw
    settings = model.targets.settings
    flags: Json = {"loss_function": settings.loss, "quantile_tau": settings.tau}
    if settings.loss == "multinomial":
        flags |= {"loss_function": "logistic", "oaa": model.targets.outputs}
    elif settings.loss in ("logistic", "poisson"):
        flags["link"] = settings.loss
    elif settings.binary:
        flags["binary"] = True
    return {"flags": flags, "lowest": -LARGEST_FLOAT, "highest": LARGEST_FLOAT, "time": 0.0}


def targets_for(flags: Json, **settings: Any) -> Targets[LinearSettings]:
    """What the rest of terafit makes of a model with these flags."""
    loss = flags.get("loss_function", "squared")
    labels = [-1, 1]
    if "oaa" in flags:
        loss, labels = "multinomial", [flags.get("indexing", 1) + i for i in range(flags["oaa"])]
    made = LinearSettings(loss=loss, tau=flags.get("quantile_tau", 0.5), **settings)
    classes = Classes(tuple(map(float, labels)), tuple(map(str, labels)))
    return Targets(made, classes if made.classifies else None)


def model_of(
    features: Features,
    targets: Targets[LinearSettings],
    slots: Slots,
    memory: OptimiserState,
    vw: Json,
    summary: Json,
) -> LinearModel:
    state = (
        {name: getattr(memory, name) for name in OptimiserState._fields[1:]} if memory.scales.any() else {}
    )
    summary = {"rows": None, "slots": len(slots), "l2": None, "converged": None} | summary
    origin = {"terafit": __version__}
    return LinearModel(
        source=Source("vw", features),
        targets=targets,
        slots=slots,
        weights=memory.weights,
        summary=summary,
        origin=origin,
        online_state=state,
        vw=vw,
    )


def shared_with_constant(model: LinearModel) -> Floats | None:
    """The weights of the feature that has the constant's slot, if they are not the intercept's or 0."""
    if model.source.features.noconstant:
        return None
    rows = model.weights[1:][model.slots == constant_slot(model.source.features)]
    return rows[0] if rows.any() and not np.array_equal(rows[0], model.weights[0]) else None


def require_room_for_constant(model: LinearModel, other_remedy: str) -> None:
    if shared_with_constant(model) is not None:
        raise OptionError(
            f"a feature has slot {constant_slot(model.source.features)}, where VW keeps the intercept, and one "
            f"weight cannot serve both: train with another --hash_seed or a larger -b, {other_remedy}"
        )


def to_vw(model: LinearModel, rule: VwRule | None = None) -> VwFile:
    """With a `rule`, the file has the state to go on learning by it."""
    features, record = model.source.features, vw_record(model)
    if model.source.format == "libsvm":  # Its indices are slots, as VW's digits are by default.
        features = replace(features, hash="strings", hash_seed=0)
    if (largest := int(model.slots.max(initial=0))) > features.mask:
        raise OptionError(
            f"VW would fold the index {largest} onto another: train with -b {largest.bit_length()}"
        )
    flags = {name: value for name, value in record["flags"].items() if name not in _UNKNOWN_TO_VW_FILES}
    options: list[Option] = [(name, None if value is True else str(value)) for name, value in flags.items()]
    memory = optimiser_state_of(model, model.slots)
    tables = np.stack(_columns(memory, rule), axis=-1)
    slots = np.concatenate([[constant_slot(features)], model.slots]).astype(np.int64)
    wanted = np.ones(len(slots), bool) if features.noconstant else slots != slots[0]
    wanted[0] = not features.noconstant
    shift = class_bits(model.targets.outputs)
    indices = ((slots[wanted, None] << shift) + np.arange(model.targets.outputs)).ravel()
    columns = tables[wanted].reshape(len(indices), tables.shape[-1])
    if np.abs(columns).max(initial=0) > LARGEST_FLOAT:
        raise DataError("the model has weights beyond VW's 32-bit floats: rescale the labels")
    order = np.argsort(indices)
    order = order[columns[order].any(axis=1)]
    lowest, highest = record["lowest"], record["highest"]
    totals = {
        **{"norm normalizer": memory.norms[0, 1], "total_weight": memory.norms[0, 0], "t": record["time"]},
        **{"min_label": lowest, "max_label": highest, "dump_interval": 1, "l2_state": 1},
    }
    return VwFile(
        *(features.bits + shift, lowest, highest, vw_options(features) + options),
        *(indices[order], columns[order].astype(np.float32).astype(np.float64)),
        totals | {"initial_t": rule.initial_t} if rule else {},
    )


def _columns(memory: OptimiserState, rule: VwRule | None) -> list[Any]:
    if not rule:
        return [memory.weights]
    squares = memory.squares * memory.scales**2
    if rule.ftrl:
        return [memory.weights, ftrl_duals(rule, memory.weights, squares), squares]
    return [memory.weights, *[squares] * rule.adaptive, *[memory.scales] * rule.normalized]


def load_any_model(uri: str) -> LinearModel:
    """One of terafit's, or of VW's, binary or readable."""
    place = absolute(uri)
    with explained("read", uri):
        if not storage_of(place).stat(place):
            raise DataError(f"{uri}: no such model file")
        with storage_of(place).open(place) as stream:
            content = stream.read()
    if is_vw_model(content):
        return _from_vw(read_vw_model(content, uri), uri)
    return linear(read_model(io.BytesIO(content), uri), "Vowpal Wabbit's format")


def _from_vw(file: VwFile, name: str) -> LinearModel:
    try:
        given, flags = _sorted_options(file.options)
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
    memory = _memory(np.array(tables[..., : targets.outputs]), flags, file.totals)
    record = {
        "flags": flags,
        "lowest": file.lowest,
        "highest": file.highest,
        "time": file.totals.get("t", 0.0) - file.totals.get("weighted_unlabeled_examples", 0.0),
    }
    return model_of(features, targets, slots.astype(np.uint32), memory, record, {})


def _sorted_options(options: list[Option]) -> tuple[dict[str, Any], Json]:
    """Into the fields of `Features`, and the kept flags."""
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
        elif name not in _WITHOUT_BEARING:
            raise OptionError(f"it was trained with --{name}, which terafit lacks")
    return given, flags


def _memory(tables: Floats, flags: Json, totals: dict[str, float]) -> OptimiserState:
    """From VW's columns, whose weights still await the penalties."""
    raw, *state = tables
    weights = totals.get("l2_state", 1) * np.sign(raw) * (np.abs(raw) - totals.get("l1_state", 0)).clip(0)
    memory = OptimiserState.starting_at(weights)
    if not state:
        return memory
    if "ftrl" in flags:
        squares, scales = state[-1], state[-1] > 0
    elif len(state) > 1:
        squares, scales = state[:2]
    else:
        squares, scales = (state[0], state[0] > 0) if "adaptive" in flags else (0 * raw, state[0])
    memory.scales[:] = scales
    np.divide(squares, np.square(scales, dtype=np.float64), out=memory.squares, where=scales > 0)
    memory.norms[:] = totals.get("total_weight", 0), totals.get("norm normalizer", 0)
    return memory
