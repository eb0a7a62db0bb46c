"""The functions that fit a model: `train`, `cluster`, `topics` and `tune`."""

import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from terafit.commands.convergence import convergence_warning
from terafit.commands.dispatch import Commands
from terafit.commands.inputs import StrPath, StrPaths
from terafit.jobs.runners.registry import find_runner
from terafit.learner.data.memory import InMemory
from terafit.learner.data.memory.matrix import Matrix
from terafit.learner.data.storage import absolute, find_files
from terafit.learner.data.storage.temporary import run_folder
from terafit.learner.errors import DataError, OptionError, TerafitError
from terafit.learner.models.model_file import load_model
from terafit.learner.models.registry import families_of, family_named
from terafit.learner.models.settings import Range
from terafit.outputs.guard import check_fit_outputs
from terafit.python import in_process
from terafit.python.inputs import as_table, is_paths, is_table, read_input, to_builtin
from terafit.python.model import Model, with_model_files
from terafit.python.progress import Recorder, recording


class ConvergenceWarning(UserWarning):
    """The solver stopped short of the optimum. The model is returned all the same."""


def train(data: Any, y: Any = None, *, output: StrPath | None = None, **options: Any) -> Model:
    """Fits a supervised model, as `terafit train` does.

    Parameters
    ----------
    data : path, list of paths, data frame, Arrow table, or numpy or scipy matrix
        The training rows. Files are read by a job on any `runner`, and data in memory is fitted in this process.
    y : array of shape (rows,), optional
        The labels of data in memory, unless a table has them in the column that `label` names.
    output : path, optional
        Where to save the model: a local path, or a URI on `hdfs://`, `s3://`, `gs://` or `abfss://`.
    **options
        The options of `terafit train`, with `_` for `-`. In Python, `weight` may also be an array, `validation` a table
        or a pair `(X, y)`, and `init` and `prior` a `Model`. For a matrix, `categorical` takes column indices from 0,
        or a mask. `verbose=True` shows progress on standard error.

    Returns
    -------
    Model
        The fitted model.

    Examples
    --------
    >>> import terafit
    >>> visits = {"pages": [1, 2, 8, 9] * 25, "bought": ["no", "no", "yes", "yes"] * 25}
    >>> terafit.train(visits, label="bought", model="boosting").evaluate(visits)["accuracy"]
    1.0
    """
    return _warn(fit(data, y, output, options))


def cluster(data: Any, *, output: StrPath | None = None, method: str | None = None, **options: Any) -> Model:
    """Clusters rows, as `terafit cluster` does.

    Parameters
    ----------
    data, output
        As for `train`.
    method : {"kmeans", "spectral"}, default "kmeans"
        The clustering algorithm.
    **options
        The options of `terafit cluster`, such as `k`. `centres` may also be a matrix or a table.

    Returns
    -------
    Model
        The fitted model, whose `predict` gives each row's cluster.

    Examples
    --------
    >>> import terafit
    >>> terafit.cluster([[0.0], [2.0], [10.0], [12.0]], k=2).summary["inertia"]
    4.0
    """
    family = _family_of("cluster", method=method, model=options.get("model"))
    return _warn(fit(data, None, output, options | {"model": family}))


def topics(data: Any, *, output: StrPath | None = None, **options: Any) -> Model:
    """Fits a topic model (latent Dirichlet allocation), as `terafit topics` does.

    Parameters
    ----------
    data, output
        As for `train`. The rows are word counts, or a table whose `text` columns hold the documents.
    **options
        The options of `terafit topics`, such as `k`. `vocabulary` and `stop_words` may also be lists of words.

    Returns
    -------
    Model
        The fitted model, whose `decision_function` gives each document's topic shares.

    Examples
    --------
    >>> import terafit
    >>> notes = {"body": ["cats chase mice", "rates hit banks"] * 50}
    >>> terafit.topics(notes, text="body", k=2).decision_function(notes).shape
    (100, 2)
    """
    return fit(data, None, output, options | {"model": _family_of("topics", model=options.get("model"))})


def _family_of(command: str, **named: str | None) -> str:
    """Returns the family that `method=` or `model=` names, which must suit the command, or else the command's first."""
    names = [family.name for family in families_of(command)]
    for option, name in named.items():
        if name is not None and name not in names:
            raise OptionError(f"{option}= must be {' or '.join(names)}, not {name!r}")
    chosen = [name for name in named.values() if name]
    if len(set(chosen)) > 1:
        raise OptionError("method= and model= differ: give one of them")
    return (chosen or names)[0]


def tune(data: Any, y: Any = None, *, output: StrPath | None = None, **options: Any) -> Model:
    """Searches for the best settings and fits a model with them, as `terafit tune` does.

    Parameters
    ----------
    data, y, output
        As for `train`.
    **options
        The options of `terafit tune`. A setting to search is a list of values, a `Range`, or text as on the command
        line.

    Returns
    -------
    Model
        The best model. Its `summary["tuning"]` has the trials, and under `best` the options to give to `train`.

    Examples
    --------
    >>> import terafit
    >>> X, y = [[i] for i in range(200)], list(range(200))
    >>> terafit.tune(X, y, loss="squared", l2=[1, 1e9]).summary["tuning"]["best"]["l2"] == 1
    True
    """
    for name, span in options.items():
        if isinstance(span, Range):
            options[name] = f"{span.low}:{span.high}:{'log' if span.log else 'linear'}"
    return _warn(fit(data, y, output, options, "tune"))


def _warn(model: Model) -> Model:
    if warning := convergence_warning(model.family, model.summary):
        warnings.warn(warning, ConvergenceWarning, stacklevel=3)
    return model


def fit(data: Any, y: Any, output: StrPath | None, options: dict[str, Any], command: str = "train") -> Model:
    """Runs a command that fits a model, and issues any warning in its summary. Callers must check convergence."""
    model = _fit(data, y, output, options, command)
    if warning := model.summary.get("warning"):
        warnings.warn(warning, stacklevel=3)
    return model


def _fit(data: Any, y: Any, output: StrPath | None, options: dict[str, Any], command: str) -> Model:
    with recording(options) as listener, run_folder() as folder:
        categorical = options.get("categorical")
        rows = read_input(data, y, options)
        family = family_named(options.get("model"))
        if isinstance(rows, Matrix) and not rows.labels and family.settings.NEEDS_LABELS:
            raise OptionError(f"a matrix needs its labels: {command}(X, y)")
        if family.settings.READS_DOCUMENTS and isinstance(data, list | tuple) and is_paths(data):
            _require_no_documents(data)
        validation = _validation_rows(options.pop("validation", None), categorical)
        if options.get("centres") is not None and not is_paths(options["centres"]):
            shape = np.shape(options["centres"])
            if isinstance(rows, Matrix) and shape[1:] != (rows.width,):
                raise OptionError(
                    f"the starting centres have the shape {shape}, and the matrix {rows.width:,} columns"
                )
            options = options | {"centres": _write_rows(options["centres"], folder / "centres")}
        options = to_builtin(with_model_files(options, folder)) | {"validation": validation}
        if isinstance(rows, InMemory):
            return _fit_in_memory(rows, output, options, listener, command)
        if isinstance(validation, InMemory):
            raise OptionError("the data is in files, so the validation rows must be in files too")
        if not output and (options.get("resume") or find_runner(options.get("runner")).submit):
            raise OptionError("resume= and runner='emr' need output=, the place where the model is saved")
        target = absolute(os.fspath(output or folder / "model"))
        getattr(Commands(listener, in_child_process=True), command)(rows, target, **options)
        return Model(load_model(target), target if output else None, listener.notes, listener.rounds)


def _require_no_documents(places: Any) -> None:
    """Raises a helpful error if a list of paths seems to hold documents: text with a space that names no file."""
    try:
        find_files([place for place in map(os.fspath, places) if " " in place and "://" not in place][:1])
    except TerafitError as error:
        raise DataError(
            f"{error}. A list of strings names files; give documents as {{'body': documents}}, with text='body'"
        ) from None


def _write_rows(rows: Any, stem: Path) -> Path:
    """Writes a matrix or a table to a file, for an option that takes a file, and returns its path."""
    if is_table(rows):
        import pyarrow.parquet as pq

        pq.write_table(as_table(rows), file := stem.with_suffix(".parquet"))
    else:
        np.save(file := stem.with_suffix(".npy"), rows.toarray() if hasattr(rows, "toarray") else rows)
    return file


def _validation_rows(validation: Any, categorical: Any) -> StrPaths | InMemory | None:
    if validation is None or is_paths(validation):
        paths: StrPaths | None = to_builtin(validation)
        return paths
    data, y = validation if isinstance(validation, tuple) and len(validation) == 2 else (validation, None)
    rows = read_input(data, y, {"categorical": categorical})
    assert isinstance(rows, InMemory)
    rows.name = "the validation data"
    return rows


def _fit_in_memory(
    rows: InMemory, output: StrPath | None, options: dict[str, Any], listener: Recorder, command: str
) -> Model:
    run = in_process.tune if command == "tune" else in_process.train
    check_fit_outputs((), output, options)
    report = options.pop("report", None)
    fitted, outcome = run(rows, options, listener, bool(report))
    model = Model(fitted, None, listener.notes, listener.rounds)
    if output:
        model.save(output, overwrite=bool(options.get("overwrite")))
    if report:
        in_process.write_report(report, fitted, os.fspath(output or rows.name), outcome, rows, listener)
    return model
