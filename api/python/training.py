"""`terafit.train`."""

import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from terafit.commands.base import Commands
from terafit.commands.convergence import shortfall
from terafit.commands.planning import Place, Places
from terafit.learner.data.memory import InMemory
from terafit.learner.data.memory.matrix import Matrix
from terafit.learner.data.storage import absolute, find_files
from terafit.learner.data.storage.temporary import run_folder
from terafit.learner.errors import DataError, OptionError, TerafitError
from terafit.learner.models.model_file import load_model
from terafit.learner.models.registry import FAMILIES, family_named
from terafit.learner.models.settings import Range
from terafit.learner.models.supervised.settings import SupervisedSettings
from terafit.outputs.guard import check_fit_outputs
from terafit.python import in_process
from terafit.python.inputs import as_table, gather, is_paths, is_table, plain
from terafit.python.listening import Recorder, listening
from terafit.python.model import Model, placed


class ConvergenceWarning(UserWarning):
    """The solver stopped short of the optimum. The model is returned all the same."""


def train(data: Any, y: Any = None, *, output: Place | None = None, **options: Any) -> Model:
    """Fits a model and returns it; with `output`, also saves it there.

    `data` is a path, a list of paths, a numpy or scipy matrix, a pandas or polars data frame, or an Arrow
    table. `y` holds the labels of data in memory, unless a table has them in the column that `label` names.

    The options are those of `terafit train`, with `_` for `-`. Beyond those, `weight` may be an array,
    `validation` a table or a pair of rows and labels, and `init` and `prior` a `Model`. `verbose=True` shows
    progress on standard error. `overwrite=True` lets an output replace a file of any kind.
    """
    return _warned(fit(data, y, output, options))


def cluster(data: Any, *, output: Place | None = None, method: str | None = None, **options: Any) -> Model:
    """Like `train`, for `terafit cluster`. `centres` may also be a matrix or a table."""
    family = _family_of("cluster", method=method, model=options.get("model"))
    return _warned(fit(data, None, output, options | {"model": family}))


def topics(data: Any, *, output: Place | None = None, **options: Any) -> Model:
    """Like `train`, for `terafit topics`. `vocabulary` and `stop_words` may also be lists of words."""
    return fit(data, None, output, options | {"model": _family_of("topics", model=options.get("model"))})


def _family_of(command: str, **named: str | None) -> str:
    """The one of this command's families that the options name, or else its first."""
    names = [name for name, family in FAMILIES.items() if family.command == command]
    for option, name in named.items():
        if name is not None and name not in names:
            raise OptionError(f"{option}= must be {' or '.join(names)}, not {name!r}")
    chosen = [name for name in named.values() if name]
    if len(set(chosen)) > 1:
        raise OptionError("method= and model= differ: give one of them")
    return (chosen or names)[0]


def tune(data: Any, y: Any = None, *, output: Place | None = None, **options: Any) -> Model:
    """Like `train`, for `terafit tune`: searches for the best settings, and returns their model.

    A setting may be a list of values, a `Range`, or text as on the command line. The model's
    `summary["tuning"]` has the trials, and under `best` the options to give to `train`.
    """
    for name, span in options.items():
        if isinstance(span, Range):
            options[name] = f"{span.low}:{span.high}:{'log' if span.log else 'linear'}"
    return _warned(fit(data, y, output, options, "tune"))


def _warned(model: Model) -> Model:
    if warning := shortfall(model.summary):
        warnings.warn(warning, ConvergenceWarning, stacklevel=3)
    return model


def fit(data: Any, y: Any, output: Place | None, options: dict[str, Any], command: str = "train") -> Model:
    """`train` without its warning of not converging."""
    model = _fit(data, y, output, options, command)
    if warning := model.summary.get("warning"):
        warnings.warn(warning, stacklevel=3)
    return model


def _fit(data: Any, y: Any, output: Place | None, options: dict[str, Any], command: str) -> Model:
    with listening(options) as listener, run_folder() as folder:
        rows = gather(data, y, options)
        family = family_named(options.get("model") or "linear")
        if isinstance(rows, Matrix) and not rows.labels and issubclass(family.settings, SupervisedSettings):
            raise OptionError(f"a matrix needs its labels: {command}(X, y)")
        if family.command == "topics" and isinstance(data, list | tuple) and is_paths(data):
            _require_no_documents(data)
        validation = _held_out(options.pop("validation", None))
        if options.get("centres") is not None and not is_paths(options["centres"]):
            shape = np.shape(options["centres"])
            if isinstance(rows, Matrix) and shape[1:] != (rows.width,):
                raise OptionError(
                    f"the starting centres have the shape {shape}, and the matrix {rows.width:,} columns"
                )
            options = options | {"centres": _written(options["centres"], folder / "centres")}
        options = plain(placed(options, folder)) | {"validation": validation}
        if isinstance(rows, InMemory):
            return _fit_here(rows, output, options, listener, command)
        if isinstance(validation, InMemory):
            raise OptionError("the data is in files, so the validation rows must be in files too")
        if not output and (options.get("resume") or options.get("runner") == "emr"):
            raise OptionError("resume= and runner='emr' need output=, the place where the model is saved")
        target = absolute(os.fspath(output or folder / "model"))
        getattr(Commands(listener, apart=True), command)(rows, target, **options)
        return Model(load_model(target), target if output else None, listener.notes, listener.rounds)


def _require_no_documents(places: Any) -> None:
    try:
        find_files([place for place in map(os.fspath, places) if " " in place and "://" not in place][:1])
    except TerafitError as error:
        raise DataError(
            f"{error}. A list of strings names files; give documents as {{'body': documents}}, with text='body'"
        ) from None


def _written(rows: Any, stem: Path) -> Path:
    """A matrix or a table, as a file for an option that names one."""
    if is_table(rows):
        import pyarrow.parquet as pq

        pq.write_table(as_table(rows), file := stem.with_suffix(".parquet"))
    else:
        np.save(file := stem.with_suffix(".npy"), rows.toarray() if hasattr(rows, "toarray") else rows)
    return file


def _held_out(validation: Any) -> Places | InMemory | None:
    if validation is None or is_paths(validation):
        paths: Places | None = plain(validation)
        return paths
    data, y = validation if isinstance(validation, tuple) and len(validation) == 2 else (validation, None)
    rows = gather(data, y, {})
    assert isinstance(rows, InMemory)
    rows.name = "the validation data"
    return rows


def _fit_here(
    rows: InMemory, output: Place | None, options: dict[str, Any], listener: Recorder, command: str
) -> Model:
    run = in_process.tune if command == "tune" else in_process.train
    if options.get("report"):
        raise OptionError(
            "report= is for data in files; for data in memory, see the model's history and weights()"
        )
    check_fit_outputs((), output, options)
    model = Model(run(rows, options, listener), None, listener.notes, listener.rounds)
    if output:
        model.save(output, overwrite=bool(options.get("overwrite")))
    return model
