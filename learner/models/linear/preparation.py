"""What the driver checks and decides for a linear model from the input's first rows, before any job starts."""

import math
from dataclasses import replace

from terafit.learner.data.block import Block
from terafit.learner.data.features.expansion_plan import exportable
from terafit.learner.data.labels import LabelStats
from terafit.learner.data.source import Note
from terafit.learner.errors import OptionError
from terafit.learner.models.linear.data.column_statistics import needs_float64
from terafit.learner.models.linear.model import LinearModel
from terafit.learner.models.linear.settings import ONE_OR_AUTO, LinearSettings
from terafit.learner.models.spec import DriverContext, TrainingSpec
from terafit.learner.models.supervised.targets import as_multiclass
from terafit.learner.models.supervised.training import SupervisedTrainer

Spec = TrainingSpec[LinearSettings]


def prepare_spec(spec: Spec, driver: DriverContext) -> Spec:
    """Returns the spec with its classes, scale, learning rate and solver resolved as far as the sample allows."""
    settings, (sample, given, initial, note) = spec.settings, driver
    assert initial is None or isinstance(initial, LinearModel)
    if given.get("tau") is not None and settings.tau != 0.5 and not settings.loss_function.predicts_quantile:
        note(f"--tau has no effect, since the loss is {settings.loss}: it is for --loss quantile")
    if initial:
        _require_compatible(initial.settings, settings, "--prior" if spec.prior else "--init")
    lenient = replace(spec, settings=label_settings(spec, initial))
    classes = SupervisedTrainer.prepare(lenient, driver).assumed_classes
    if lenient.settings != settings and not (classes and classes.labels[2:]):
        classes = SupervisedTrainer.prepare(spec, driver).assumed_classes
    if settings.sample_negatives < 1 and not classes:
        raise OptionError(
            "--sample-negatives needs labels of 0 and 1 or of ±1, or both classes in the first rows"
        )
    if settings.l2 != ONE_OR_AUTO:
        settings = settings.with_scale_resolved()
    if sample and settings.traits.streams and "learning_rate" not in given:
        settings = replace(settings, learning_rate=_learning_rate(settings, sample, initial, note))
    if settings.solver == "auto" and given.get("distributed") and not settings.l1:
        # Workers that know this early can make the hybrid's online pass while they parse.
        settings = replace(settings, solver="hybrid")
    source = spec.source if initial else replace(spec.source, features=exportable(spec.source.features))
    exact = settings.scale != "none" and bool(sample and needs_float64(sample.rows))
    return replace(spec, settings=settings, source=source, assumed_classes=classes, exact=exact)


def label_settings(spec: Spec, initial: LinearModel | None) -> LinearSettings:
    """Returns the settings by which labels are checked. Unless the user chose the loss, they allow many classes."""
    if initial or spec.origin.get("options", {}).get("loss"):
        return spec.settings
    try:
        return as_multiclass(spec.settings)
    except OptionError:  # Other options, such as the solver, serve two classes only.
        return spec.settings


def assumed_outputs(spec: Spec) -> int:
    """Returns the number of scores for each row that the first rows suggest."""
    classes = len(spec.assumed_classes.labels) if spec.assumed_classes else 1
    return 1 if classes == 2 and spec.settings.binary else classes


def _require_compatible(old: LinearSettings, new: LinearSettings, flag: str) -> None:
    if not new.traits.warm_starts:
        raise OptionError(f"--solver {new.solver} cannot take {flag}")
    if (old.binary, old.classifies) != (new.binary, new.classifies):
        raise OptionError(
            f"the model of {flag} has {old.loss} loss, which cannot start a fit of {new.loss} loss"
        )
    if old.positive != new.positive:
        raise OptionError(f"{flag} brings its own classes: leave --positive out")
    if flag == "--prior" and new.solver == "online" and (new.l1 or new.fixed_l2):
        raise OptionError("the online solver goes on from --prior without a penalty: drop --l1 and --l2")


def _learning_rate(settings: LinearSettings, sample: Block, initial: LinearModel | None, note: Note) -> float:
    """Returns the default learning rate, scaled to the labels, since VW's suits only labels of about size 1."""
    if initial and initial.online_state:
        return initial.settings.learning_rate
    labels = LabelStats.of(sample, classes=False)
    mean = labels.mean if settings.solver == "online" else 0  # The others start from the constant model.
    size = math.sqrt(mean**2 + labels.scatter / labels.weight) if labels.weight else 0
    if not settings.loss_function.residual or not 1e-20 < size < 1e20 or 0.01 < size < 5:
        return settings.learning_rate
    rate = float(f"{settings.learning_rate * size:.2g}")
    note(f"using --learning-rate {rate:g}, to suit the size of the labels")
    return rate
