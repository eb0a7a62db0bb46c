"""The fitted model that Python users hold, which wraps the model of any family."""

import io
import os
import re
import sys
import traceback
import warnings
from collections.abc import Sequence
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from terafit.commands.dispatch import Commands
from terafit.commands.inputs import StrPath, StrPaths
from terafit.families.description import description_of
from terafit.families.feature_names import NameFinder
from terafit.jobs.runners.registry import find_runner
from terafit.learner.data.block import MAX_MAGNITUDE
from terafit.learner.data.memory import InMemory
from terafit.learner.data.memory.matrix import Matrix
from terafit.learner.data.memory.row import RowReader
from terafit.learner.data.source import Note
from terafit.learner.data.storage import REMOTE_SCHEMES, absolute, explained, is_local, storage_of
from terafit.learner.data.storage.temporary import run_folder
from terafit.learner.data.tables import arrays
from terafit.learner.errors import OptionError
from terafit.learner.losses.registry import get_loss
from terafit.learner.models import model_file
from terafit.learner.models.model import Model as FamilyModel
from terafit.learner.runtime.arrays import Array, Floats
from terafit.learner.task import Json
from terafit.outputs.file_kinds import Kind
from terafit.outputs.guard import Destination, check_outputs
from terafit.python import in_process
from terafit.python.inputs import as_table, is_paths, is_table, read_input, to_builtin
from terafit.python.progress import recording


class DriftWarning(UserWarning):
    """The rows being scored have a column that is mostly empty, or mostly unseen values, unlike the training rows."""


def load_model(place: StrPath) -> "Model":
    """Reads a model that Python or the command line saved.

    Parameters
    ----------
    place : path
        The model file: a local path, or a URI on `hdfs://`, `s3://`, `gs://` or `abfss://`.

    Returns
    -------
    Model
        The saved model.

    Examples
    --------
    >>> import terafit
    >>> terafit.cluster([[0.0], [1.0], [9.0]], k=2).save("groups.model")
    >>> terafit.load_model("groups.model").family
    'kmeans'
    """
    return Model(model_file.load_model(os.fspath(place)), absolute(os.fspath(place)))


class Model:
    """A fitted model of any family, as `train`, `cluster`, `topics`, `tune` and `load_model` return it.

    Its methods take data in any form that `train` does, and as `**options` those of the matching command. A table's
    columns are matched by name, and a matrix's by position. Any number of threads may use one model at once.

    Attributes
    ----------
    notes : list of str
        The messages of training, such as the columns' roles and the chosen penalty. They are not saved.
    history : list of dict
        The metrics of each round of training. They are not saved.

    Examples
    --------
    >>> import terafit
    >>> model = terafit.train({"rooms": [1, 2, 3, 4]}, [10, 20, 30, 40], loss="squared", l2=0)
    >>> round(model.predict_one({"rooms": 5}))
    50
    """

    def __init__(
        self,
        fitted: FamilyModel,
        uri: str | None = None,
        notes: Sequence[str] = (),
        history: Sequence[Json] = (),
    ) -> None:
        self.fitted, self._uri = fitted, uri
        self.notes = list(notes)
        self.history = list(history)

    @property
    def family(self) -> str:
        """The name of the model's family, such as `linear` or `boosting`."""
        return self.fitted.FAMILY

    @property
    def loss(self) -> str | None:
        """The name of the training loss, or None for a model that was fitted without labels."""
        return self.fitted.target_facts().get("loss")

    @property
    def summary(self) -> Json:
        """The facts of the fit, as `terafit train --json` prints them."""
        return dict(self.fitted.summary)

    @cached_property
    def classes(self) -> Array | None:
        """The classes in the order of `predict_proba`'s columns, or None. Of two, the positive one is last."""
        classes = self.fitted.classes
        if not classes:
            return None
        labels, names = np.array(classes.labels), classes.names
        if self.fitted.origin.get("inputs", {}).get("string_labels"):
            return np.array(names)
        if {name.lower() for name in names} == {"false", "true"}:
            return np.array([name.lower() == "true" for name in names])
        if all(re.fullmatch(r"0|-?[1-9][0-9]*", name) for name in names):
            integers = [int(name) for name in names]
            return np.array(integers, np.int64 if max(map(abs, integers)) < 2**63 else object)
        return np.array(names) if (np.abs(labels) > MAX_MAGNITUDE).any() else labels

    def predict(self, data: Any, *, output: StrPath | None = None, **options: Any) -> Any:
        """Predicts each row, as `terafit predict` does.

        Parameters
        ----------
        data
            The rows.
        output : path, optional
            For data in files: write the predictions there, and keep none in memory.

        Returns
        -------
        ndarray of shape (rows,), or None with `output`
            The positive class's probability under logistic loss, the class under other classification losses, and
            otherwise the number, cluster or topic.
        """
        if output is None:
            return self._predictions(self._scores(data, options))
        if isinstance(rows := read_input(data, None, options, self.fitted.source), InMemory):
            raise OptionError("output= is for data in files: for data in memory, predictions are returned")
        self._write_predictions(rows, output, options)
        return None

    def predict_proba(self, data: Any, **options: Any) -> Floats:
        """Returns each row's probability of each of `classes`, shape (rows, classes)."""
        self._require_probabilities()
        return self.fitted.probabilities(self._scores(data, options))

    def decision_function(self, data: Any, **options: Any) -> Floats:
        """Returns the raw scores: shape (rows,), or (rows, outputs) where a row has several."""
        scores = self._scores(data, options)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict_interval(
        self, data: Any, level: float = 0.9, *, of_labels: bool = False, **options: Any
    ) -> Floats:
        """Predicts an interval for each row. The model must have been trained with `bootstrap`.

        Parameters
        ----------
        data
            The rows.
        level : float, default 0.9
            The interval's coverage.
        of_labels : bool, default False
            Under squared loss: bound a new row's label, noise included, instead of the prediction.

        Returns
        -------
        ndarray of shape (rows, 2)
            The lower and upper bounds.
        """
        bounded = self.fitted.with_interval(level)
        if of_labels and not (self.loss and get_loss(self.loss).quadratic):
            raise OptionError(f"of_labels is for squared loss, and the model has {self.loss} loss")
        scores = Model(bounded, self._uri)._scores(data, options, interval=level)
        columns, prefix = bounded.columns(scores, "prediction"), "label_" * of_labels
        return np.column_stack([np.asarray(columns[prefix + end]) for end in ("lower", "upper")])

    def predict_one(self, row: Any) -> Any:
        """Returns the prediction for one row: a dictionary, a line of VW or LIBSVM text, or a row of a matrix."""
        return self._predictions(self._scores_of_one(row)).item()

    def predict_proba_one(self, row: Any) -> Floats:
        """Returns the probability of each of `classes` for one row, given as to `predict_one`."""
        self._require_probabilities()
        probabilities: Floats = self.fitted.probabilities(self._scores_of_one(row))[0]
        return probabilities

    def decision_function_one(self, row: Any) -> Any:
        """Returns the raw score of one row, or an array where it has several."""
        scores = self._scores_of_one(row)[0]
        return scores.item() if len(scores) == 1 else scores

    def evaluate(self, data: Any, y: Any = None, **options: Any) -> Json:
        """Measures the model on labelled rows, as `terafit evaluate` does.

        Parameters
        ----------
        data, y
            The rows and their labels, as for `train`.
        **options
            Such as `require`, or `baseline`, which may be a `Model`. A failed `require` raises no exception.

        Returns
        -------
        dict
            The metrics, as `--json` prints them.
        """
        rows = read_input(data, y, options, self.fitted.source)
        if isinstance(rows, Matrix) and not rows.labels and self.loss:
            raise OptionError("a matrix needs its labels: evaluate(X, y)")
        with recording(options) as listener, run_folder() as folder:
            given = to_builtin(with_model_files(options | {"model": self}, folder))
            place = given.pop("model")
            if isinstance(rows, InMemory):
                return _warn(in_process.evaluate(place, rows, given, listener))
            return _warn(Commands(listener, in_child_process=True).evaluate(place, rows, **given).summary)

    def describe(self, names: Any = None, *, top: int = 10, **options: Any) -> Json:
        """Describes the model, as `terafit inspect` does.

        Parameters
        ----------
        names : paths or table, optional
            Rows in which to look up the names of hashed features.
        top : int, default 10
            How many of the most important features to list.

        Returns
        -------
        dict
            The description, as `--json` prints it.
        """
        with recording(options) as listener:
            return description_of(self.fitted).describe(
                self.fitted, top, _name_finder(names, options, listener.note)
            )

    def weights(self, names: Any = None, *, top: int | None = None, **options: Any) -> Any:
        """Returns the Arrow table that `terafit inspect -o` writes. `names` and `top` are as for `describe`."""
        with recording(options) as listener:
            return description_of(self.fitted).table(
                self.fitted, top, _name_finder(names, options, listener.note)
            )

    def save(self, place: StrPath, *, overwrite: bool = False) -> None:
        """Saves the model. It replaces an earlier model once the new file is whole; any other file needs
        `overwrite`.
        """
        check_outputs([Destination("the file", place, [Kind.MODEL])], overwrite=overwrite)
        self._write(uri := absolute(os.fspath(place)))
        self._uri = uri

    def uri_for(self, runner: str | None, local_path: Path) -> str:
        """Returns where this runner's workers can read the model. For local workers, it is written to `local_path`."""
        if not find_runner(runner).is_remote:
            self._write(str(local_path))
            return str(local_path)
        if self._uri is None or is_local(self._uri):
            raise OptionError(f"a cluster reads the model from {REMOTE_SCHEMES}: save() it there first")
        if model_file.load_model(self._uri).to_archive().checksum() != self.fitted.to_archive().checksum():
            raise OptionError(f"{self._uri} now holds another model: save() this one again")
        return self._uri

    def __repr__(self) -> str:
        summary = self.fitted.summary
        return (
            f"<terafit.Model: {description_of(self.fitted).headline(self.fitted)}, "
            f"{summary['rows']:,} rows{', not converged' * (summary.get('converged') is False)}>"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the model as its model file, so that a pickle lasts as long as that format does."""
        self.fitted.to_archive().write(stream := io.BytesIO())
        return _unpickled, (stream.getvalue(), self._uri, self.notes, self.history)

    def _write(self, uri: str) -> None:
        with explained("write", uri), storage_of(uri).create(uri) as stream:
            self.fitted.to_archive().write(stream)

    def _require_probabilities(self) -> None:
        self.fitted.probabilities(np.empty((0, self.fitted.outputs)))  # Before any rows are read.

    def _predictions(self, scores: Floats) -> Array:
        predictions = self.fitted.predictions(scores)
        return (
            predictions
            if self._predicted_classes is None
            else self._predicted_classes[predictions.astype(np.intp)]
        )

    @cached_property
    def _predicted_classes(self) -> Array | None:
        """The classes, if a prediction is one of them and not a probability or a number."""
        loss = get_loss(self.loss) if self.loss else None
        return None if loss and loss.binary and loss.gives_probabilities else self.classes

    def _scores(self, data: Any, options: dict[str, Any], **of_files: Any) -> Floats:
        rows = read_input(data, None, options, self.fitted.source)
        if isinstance(rows, InMemory):
            with recording(options) as listener:
                scores, summary = in_process.scores(self.fitted, rows, to_builtin(options), listener)
            _warn(summary)
            return scores
        if find_runner(options.get("runner")).is_remote:
            raise OptionError("on a cluster, predictions go to a folder: call predict with output=")
        import pyarrow.parquet as pq

        with run_folder() as folder:
            output = folder / "scores.parquet"
            self._write_predictions(rows, output, options | of_files | {"kind": "scores"})
            columns = pq.ParquetFile(output).read().columns[: self.fitted.outputs]
        return np.column_stack([arrays.floats(column.combine_chunks()) for column in columns])

    def _write_predictions(self, paths: StrPaths, output: StrPath, options: dict[str, Any]) -> None:
        with recording(options) as listener, run_folder() as folder:
            place = self.uri_for(options.get("runner"), folder / "model")
            _warn(
                Commands(listener, in_child_process=True)
                .predict(place, paths, output, **to_builtin(options))
                .summary
            )

    @cached_property
    def _row_reader(self) -> RowReader:
        width, minimum = self.fitted.summary.get(in_process.WIDTH), in_process.min_width(self.fitted)
        return RowReader(self.fitted.source, lambda found: in_process.require_width(found, width, minimum))

    def _scores_of_one(self, row: Any) -> Floats:
        return self.fitted.scores(self.fitted.prepare_row(row, self._row_reader.read(row)))


def _warn(summary: Json) -> Json:
    """Issues the summary's warnings, at the line from which terafit was called."""
    for text in summary.get("warnings", ()):
        modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
        ours = sum(1 for _ in takewhile(lambda module: module.startswith("terafit."), modules))
        warnings.warn(text, DriftWarning, stacklevel=ours + 1)
    return summary


def _name_finder(names: Any, options: Json, note: Note) -> NameFinder:
    return NameFinder(_name_source(names), to_builtin(options), note)


def _name_source(data: Any) -> Any:
    if data is None or is_paths(data):
        return data
    if not is_table(data):
        raise OptionError("names are looked for in files or in a table; a matrix's columns are its slots")
    return as_table(data)


def with_model_files(options: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Returns the options with each `Model` replaced by a URI that workers can read.

    For local workers the model is written to `folder`. For a cluster it must have been saved in remote storage.
    """
    return {
        name: option.uri_for(options.get("runner"), folder / name) if isinstance(option, Model) else option
        for name, option in options.items()
    }


def _unpickled(file: bytes, *rest: Any) -> Model:
    """Rebuilds a pickled model. Users' pickles name this function, so it must keep its name and module."""
    return Model(model_file.read_model(io.BytesIO(file), "the pickled model"), *rest)
