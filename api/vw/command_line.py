"""What a VW command line asks for, with VW's defaults, on top of what the model of `-i` keeps."""

import math
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

from terafit.commands.options import Options
from terafit.learner.data.features import Features
from terafit.learner.data.labels import MOST_CLASSES
from terafit.learner.errors import OptionError
from terafit.learner.losses import Loss
from terafit.learner.models.linear.model import LinearModel
from terafit.learner.models.linear.vw_rule import VwRule
from terafit.learner.task import Json
from terafit.vw.conversion import KEPT_FLAGS, RATE_FLAGS, RULE_SWITCHES, class_bits, load_any_model, vw_record

_DEFAULT_BITS = 18
_WIDEST_SCORE = 50.0


@dataclass(frozen=True)
class Files:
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
    files: Files
    schedule: Schedule
    features: Features
    """Its bits are those that the classes leave."""
    rule: VwRule
    flags: Json
    """Those of `KEPT_FLAGS` that are set."""
    layout: str
    """Of `--oaa`'s predictions: `class`, `scores` or `probabilities`."""
    initial_model: LinearModel | None

    @classmethod
    def settle(cls, given: dict[str, Any]) -> "CommandLine":
        given = {name: value for name, value in given.items() if value is not None and value != ()}
        for name, value in given.items():
            if isinstance(value, float) and not abs(value) < 1e38:
                raise OptionError(f"--{name} must be a finite number, not {value}")
        options = Options(given)
        initial_model = load_any_model(uri) if (uri := options.take("initial_regressor")) else None
        flags = _flags(options.take_all(KEPT_FLAGS), initial_model)
        files, schedule = (
            kind(**options.take_all(field.name for field in fields(kind))) for kind in (Files, Schedule)
        )
        assert isinstance(files, Files) and isinstance(schedule, Schedule)
        layout = next((name for name in ("probabilities", "scores") if name in given), "class")
        features = _features(options.features().given, flags.get("oaa", 1), initial_model)
        _check(given, flags)
        return cls(files, schedule, features, _rule(options, flags), flags, layout, initial_model)

    @property
    def outputs(self) -> int:
        return int(self.flags.get("oaa", 1))

    @property
    def loss_name(self) -> str:
        return str(self.flags.get("loss_function", "squared"))

    @property
    def loss(self) -> Loss:
        return Loss.named(self.loss_name, self.flags.get("quantile_tau", 0.5))

    @property
    def starting_gauges(self) -> tuple[float, float, float]:
        reach = _WIDEST_SCORE if self.loss_name in ("logistic", "poisson") else float(self.outputs > 1)
        record = (
            vw_record(self.initial_model)
            if self.initial_model
            else {"lowest": -reach, "highest": reach, "time": 0}
        )
        lowest, highest = self.rule.min_prediction, self.rule.max_prediction
        return (
            min(record["lowest"], math.inf if highest is None else highest) if lowest is None else lowest,
            max(record["highest"], -math.inf if lowest is None else lowest) if highest is None else highest,
            record["time"] or self.rule.initial_t,
        )

    def shared(self) -> Json:
        """What all nodes of a cluster must have alike."""
        start = self.initial_model and self.initial_model.contents().checksum()
        records = (asdict(record) for record in (self.schedule, self.features, self.rule))
        return {name: value for record in records for name, value in record.items()} | {
            **dict.fromkeys(KEPT_FLAGS),
            **self.flags,
            "initial_regressor": start,
        }


def _flags(given: Json, initial_model: LinearModel | None) -> Json:
    kept: Json = vw_record(initial_model)["flags"] if initial_model else {}
    if initial_model and given.get("oaa", kept.get("oaa")) != kept.get("oaa"):
        raise OptionError(f"--oaa {given['oaa']} does not fit the model of -i")
    if given.keys() & RULE_SWITCHES:
        kept = {name: value for name, value in kept.items() if name not in RULE_SWITCHES}
    return kept | given


def _features(given: dict[str, Any], outputs: int, initial_model: LinearModel | None) -> Features:
    if not 1 <= outputs <= MOST_CLASSES:
        raise OptionError(f"--oaa takes at most {MOST_CLASSES:,} classes")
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
            raise OptionError(
                f"{'-b' if name == 'bits' else '--' + name} differs from that of the model of -i"
            )
    return replace(kept, **given)


def _rule(options: Options, flags: Json) -> VwRule:
    given = options.take_all(field.name for field in fields(VwRule))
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
    present = given.keys() | flags.keys()
    for name, needed in [
        *(
            ("probabilities", "oaa"),
            ("scores", "oaa"),
            ("indexing", "oaa"),
            ("save_per_pass", "final_regressor"),
        ),
        *(("ftrl_alpha", "ftrl"), ("ftrl_beta", "ftrl"), ("testonly", "initial_regressor")),
    ]:
        if name in given and needed not in present:
            raise OptionError(f"--{name} needs --{needed}")
    for first, second in [
        ("probabilities", "scores"),
        ("bfgs", "holdout_after"),
        ("bfgs", "holdout_period"),
        ("bfgs", "ftrl"),
    ]:
        if first in given and second in given:
            raise OptionError(f"--{first} and --{second} do not go together")
    if "oaa" in flags and ("binary" in flags or flags.get("loss_function") == "poisson"):
        raise OptionError("--oaa goes neither with --binary nor with Poisson loss")
