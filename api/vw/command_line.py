"""Resolves a VW command line: the given flags, then those that the model of `-i` remembers, then VW's defaults."""

import math
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

from terafit.commands.options import Options
from terafit.learner.data.features.options import Features
from terafit.learner.data.labels import MAX_CLASSES
from terafit.learner.errors import OptionError
from terafit.learner.losses.base import Loss
from terafit.learner.losses.registry import get_loss
from terafit.learner.models.linear.model import LinearModel
from terafit.learner.models.linear.online.vw_rule import VwRule
from terafit.learner.task import Json
from terafit.vw.conversion import (
    KEPT_FLAGS,
    RATE_FLAGS,
    RULE_SWITCHES,
    class_bits,
    load_any_model,
    vw_metadata,
)

_NEEDS = dict.fromkeys(("probabilities", "scores", "indexing"), "oaa") | {"save_per_pass": "final_regressor"}
_NEEDS |= {"ftrl_alpha": "ftrl", "ftrl_beta": "ftrl", "testonly": "initial_regressor"}
"""The flags that need another flag."""
_ONLINE_ONLY = ("holdout_after", "holdout_period", "ftrl")
_DEFAULT_BITS = 18
_MAX_SCORE = 50.0
"""VW clips the scores of logistic and Poisson loss to plus or minus this."""


@dataclass(frozen=True)
class Files:
    """The flags that name inputs and outputs, or say how they are treated."""

    data: str | None = None
    cache_file: str | None = None
    kill_cache: bool = False
    compressed: bool = False
    final_regressor: str | None = None
    readable_model: str | None = None
    invert_hash: str | None = None
    predictions: str | None = None
    raw_predictions: str | None = None
    predict_only_model: bool = False
    save_per_pass: bool = False
    overwrite: bool = False


@dataclass(frozen=True)
class Schedule:
    """VW's flags for passes, holdout and early stopping, and those of its BFGS optimiser."""

    testonly: bool = False
    passes: int = 1
    holdout_off: bool = False
    holdout_period: int = 10
    holdout_after: int | None = None
    early_terminate: int = 3
    bfgs: bool = False
    termination: float = 1e-4
    no_bias_regularization: bool = False

    @property
    def holds_out(self) -> bool:
        wanted = self.passes > 1 or self.holdout_after is not None
        return wanted and not (self.holdout_off or self.testonly or self.bfgs)


@dataclass(frozen=True)
class CommandLine:
    """Everything that one run of `terafit vw` is asked to do."""

    files: Files
    schedule: Schedule
    features: Features
    """The feature options. Their `bits` are `-b` less the bits that VW reserves for the class."""
    rule: VwRule
    flags: Json
    """Those of `KEPT_FLAGS` that are set."""
    prediction_kind: str
    """What `--oaa` predicts: "class", "scores" or "probabilities"."""
    initial_model: LinearModel | None

    @classmethod
    def resolve(cls, given: dict[str, Any]) -> "CommandLine":
        given = {name: value for name, value in given.items() if value is not None and value != ()}
        for name, value in given.items():
            if isinstance(value, float) and not abs(value) < 1e38:
                raise OptionError(f"--{name} must be a finite number, not {value}")
        options = Options(given)
        initial_model = load_any_model(uri) if (uri := options.take("initial_regressor")) else None
        flags = _flags(options.take_all(KEPT_FLAGS), initial_model)
        files, schedule = Files(**options.take_fields(Files)), Schedule(**options.take_fields(Schedule))
        prediction_kind = next((name for name in ("probabilities", "scores") if name in given), "class")
        features = _features(options.features(), flags.get("oaa", 1), initial_model)
        _check(given, flags)
        return cls(files, schedule, features, _rule(options, flags), flags, prediction_kind, initial_model)

    @property
    def outputs(self) -> int:
        return int(self.flags.get("oaa", 1))

    @property
    def loss_name(self) -> str:
        return str(self.flags.get("loss_function", "squared"))

    @property
    def first_class(self) -> int:
        return int(self.flags.get("indexing", 1))

    @cached_property
    def loss(self) -> Loss:
        return get_loss(self.loss_name, self.flags.get("quantile_tau", 0.5))

    @property
    def initial_bounds_and_time(self) -> tuple[float, float, float]:
        """The bounds to which the first predictions are clipped, and the learning rate's starting time."""
        bound = _MAX_SCORE if self.loss_name in ("logistic", "poisson") else float(self.outputs > 1)
        metadata: Json = {"lowest": -bound, "highest": bound, "time": 0}
        if self.initial_model:
            metadata = vw_metadata(self.initial_model)
        lowest, highest = self.rule.min_prediction, self.rule.max_prediction
        return (
            min(metadata["lowest"], math.inf if highest is None else highest) if lowest is None else lowest,
            max(metadata["highest"], -math.inf if lowest is None else lowest) if highest is None else highest,
            metadata["time"] or self.rule.initial_t,
        )

    def cluster_settings(self) -> Json:
        """Returns the settings that must be the same on all nodes of a cluster."""
        start = self.initial_model and self.initial_model.to_archive().checksum()
        settings = asdict(self.schedule) | asdict(self.features) | asdict(self.rule)
        return settings | dict.fromkeys(KEPT_FLAGS) | self.flags | {"initial_regressor": start}


def _flags(given: Json, initial_model: LinearModel | None) -> Json:
    """Returns the given flags on top of those that the initial model remembers."""
    kept: Json = vw_metadata(initial_model)["flags"] if initial_model else {}
    if initial_model and given.get("oaa", kept.get("oaa")) != kept.get("oaa"):
        raise OptionError(f"--oaa {given['oaa']} does not fit the model of -i")
    if given.keys() & RULE_SWITCHES:
        kept = {name: value for name, value in kept.items() if name not in RULE_SWITCHES}
    return kept | given


def _features(given: dict[str, Any], outputs: int, initial_model: LinearModel | None) -> Features:
    """Returns the feature options. Given lists extend the initial model's, and its hashing options cannot change."""
    if not 1 <= outputs <= MAX_CLASSES:
        raise OptionError(f"--oaa takes at most {MAX_CLASSES:,} classes")
    if "bits" in given:
        if given["bits"] <= class_bits(outputs):
            raise OptionError(f"-b {given['bits']} leaves no room for features")
        given["bits"] -= class_bits(outputs)
    if not initial_model:
        return replace(Features(bits=_DEFAULT_BITS - class_bits(outputs)), **given)
    kept = initial_model.source.features
    if initial_model.source.format == "libsvm":
        kept = replace(kept, hash="strings", hash_seed=0)
    for name, value in given.items():
        if isinstance(value, tuple):
            given[name] = tuple(dict.fromkeys(getattr(kept, name) + value))
        elif name in ("bits", "hash", "hash_seed", "noconstant") and value != getattr(kept, name):
            flag = "-b" if name == "bits" else f"--{name}"
            raise OptionError(f"{flag} differs from that of the model of -i")
    return replace(kept, **given)


def _rule(options: Options, flags: Json) -> VwRule:
    """Returns the update rule, with the defaults that VW chooses for it."""
    given = options.take_fields(VwRule)
    given |= {name: flags[name] for name in RATE_FLAGS if name in flags}
    if flags.keys() & {"sgd", "adaptive", "normalized", "invariant"}:
        given |= {name: name in flags for name in ("adaptive", "normalized", "invariant")}
        if not (given["adaptive"] and given["normalized"]):
            given.setdefault("learning_rate", 10.0)
        if not (given["adaptive"] or given["normalized"]):
            given.setdefault("initial_t", 1.0)
    rule = VwRule(**given, ftrl="ftrl" in flags)
    if given.get("min_prediction", -math.inf) > given.get("max_prediction", math.inf):
        raise OptionError("--min_prediction is above --max_prediction")
    return rule


def _check(given: dict[str, Any], flags: Json) -> None:
    """Refuses flags that lack another flag, or that conflict."""
    present = given.keys() | flags.keys()
    for name, needed in _NEEDS.items():
        if name in given and needed not in present:
            raise OptionError(f"--{name} needs --{needed}")
    for first, second in ("probabilities", "scores"), *(("bfgs", name) for name in _ONLINE_ONLY):
        if first in given and second in given:
            raise OptionError(f"--{first} and --{second} do not go together")
    if "oaa" in flags and ("binary" in flags or flags.get("loss_function") == "poisson"):
        raise OptionError("--oaa goes neither with --binary nor with Poisson loss")
