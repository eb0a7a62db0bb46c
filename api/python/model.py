"""A fitted model, as Python users hold it."""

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
from numpy.typing import NDArray

from terafit.commands.base import Commands
from terafit.commands.planning import Place, Places
from terafit.families.description import description_of
from terafit.learner.data.block import LARGEST_VALUE
from terafit.learner.data.memory import InMemory
from terafit.learner.data.memory.matrix import Matrix
from terafit.learner.data.memory.row import RowReader
from terafit.learner.data.storage import absolute, explained, is_local, storage_of
from terafit.learner.data.storage.temporary import run_folder
from terafit.learner.data.tables import arrays
from terafit.learner.errors import OptionError
from terafit.learner.models import model_file
from terafit.learner.models.model import Model as Fitted
from terafit.learner.models.supervised.settings import SupervisedSettings
from terafit.learner.runtime.arrays import Floats
from terafit.learner.task import Json
from terafit.outputs.file_kinds import Kind
from terafit.outputs.guard import Destination, check_outputs
from terafit.python import in_process
from terafit.python.inputs import as_table, gather, is_paths, is_table, plain
from terafit.python.listening import listening


class DriftWarning(UserWarning):
    """A column is mostly empty, or its values are mostly unseen, unlike in training."""


def load_model(place: Place) -> "Model":
    """Reads a model that Python or the command line saved: a local path, `hdfs://` or `s3://`."""
    return Model(model_file.load_model(os.fspath(place)), absolute(os.fspath(place)))


class Model:
    """Its methods take data as `terafit.train` does, and the options of the command of the same name.

    Any number of threads may use one model at once.
    """

    def __init__(
        self,
        fitted: Fitted,
        uri: str | None = None,
        notes: Sequence[str] = (),
        history: Sequence[Json] = (),
    ) -> None:
        self.fitted, self._uri = fitted, uri
        self.notes = list(notes)
        """What the command line would have said while training: the columns' roles, the chosen penalty."""
        self.history = list(history)
        """The figures of each round of training. Like the notes, they are not saved."""

    @property
    def family(self) -> str:
        return self.fitted.FAMILY

    @property
    def loss(self) -> str | None:
        """None for a model that was fitted without labels."""
        settings = self.fitted.settings
        return settings.loss if isinstance(settings, SupervisedSettings) else None

    @property
    def summary(self) -> Json:
        """As `terafit train --json` prints it."""
        return dict(self.fitted.summary)

    @cached_property
    def classes(self) -> NDArray[Any] | None:
        """In the order of `predict_proba`'s columns; of two, the positive one is last."""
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
        return np.array(names) if (np.abs(labels) > LARGEST_VALUE).any() else labels

    def predict(self, data: Any, *, output: Place | None = None, **options: Any) -> Any:
        """For each row: the positive class's probability under logistic loss, the class under the other
        classification losses, and otherwise the number.

        For data in files, `output` has the predictions written there and not returned.
        """
        if output is None:
            return self._predictions(self._scores(data, options))
        if isinstance(rows := gather(data, None, options, self.fitted.source), InMemory):
            raise OptionError("output= is for data in files: for data in memory, predictions are returned")
        self._write_predictions(rows, output, options)
        return None

    def predict_proba(self, data: Any, **options: Any) -> Floats:
        """Shape (rows, classes)."""
        self._require_probabilities()
        return self.fitted.probabilities(self._scores(data, options))

    def decision_function(self, data: Any, **options: Any) -> Floats:
        """The raw scores: shape (rows,), or (rows, classes) where each class has its own."""
        scores = self._scores(data, options)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict_interval(
        self, data: Any, level: float = 0.9, *, of_labels: bool = False, **options: Any
    ) -> Floats:
        """Lower and upper bounds of shape (rows, 2), from a model that was trained with `bootstrap`.

        They bound the prediction; or, under squared loss and with `of_labels`, a new row's label.
        """
        bounded, names = (
            self.fitted.with_interval(level),
            [f"{'label_' * of_labels}{end}" for end in ("lower", "upper")],
        )
        if of_labels and self.loss != "squared":
            raise OptionError(f"of_labels is for squared loss, and the model has {self.loss} loss")
        columns = bounded.columns(
            Model(bounded, self._uri)._scores(data, options, interval=level), "prediction"
        )
        return np.column_stack([np.asarray(columns[name]) for name in names])

    def predict_one(self, row: Any) -> Any:
        """Like `predict`, of a dictionary, a line of VW or LIBSVM text, or a row of a matrix."""
        return self._predictions(self._scores_of_one(row)).item()

    def predict_proba_one(self, row: Any) -> Floats:
        self._require_probabilities()
        chances: Floats = self.fitted.probabilities(self._scores_of_one(row))[0]
        return chances

    def decision_function_one(self, row: Any) -> Any:
        scores = self._scores_of_one(row)[0]
        return scores.item() if len(scores) == 1 else scores

    def evaluate(self, data: Any, y: Any = None, **options: Any) -> Json:
        """As `terafit evaluate --json` prints it. `baseline` may be a `Model`."""
        rows = gather(data, y, options, self.fitted.source)
        if isinstance(rows, Matrix) and not rows.labels and self.loss:
            raise OptionError("a matrix needs its labels: evaluate(X, y)")
        with listening(options) as listener, run_folder() as folder:
            given = plain(placed(options | {"model": self}, folder))
            place = given.pop("model")
            if isinstance(rows, InMemory):
                return _warned(in_process.evaluate(place, rows, given, listener))
            return _warned(Commands(listener, apart=True).evaluate(place, rows, **given).summary)

    def describe(self, names: Any = None, *, top: int = 10, **options: Any) -> Json:
        """As `terafit inspect --json` prints it. The largest weights' names are looked for in `names`."""
        with listening(options) as listener:
            facts: Json = description_of(self.fitted).describe(
                self.fitted, top, _named_in(names), listener.note, **plain(options)
            )
        return facts

    def weights(self, names: Any = None, *, top: int | None = None, **options: Any) -> Any:
        """What `terafit inspect -o` writes, as an Arrow table. Names are looked for in some files or a table."""
        with listening(options) as listener:
            return description_of(self.fitted).table(
                self.fitted, _named_in(names), top, listener.note, **plain(options)
            )

    def save(self, place: Place, *, overwrite: bool = False) -> None:
        """Replaces an earlier model once the new file is whole. Any other file needs `overwrite`."""
        check_outputs([Destination("the file", place, [Kind.MODEL])], overwrite=overwrite)
        self._write(uri := absolute(os.fspath(place)))
        self._uri = uri

    def place_for(self, runner: str | None, spare: Path) -> str:
        """Where this runner's workers can read the model. For workers on this machine, it is written to `spare`."""
        if runner not in ("hadoop", "emr"):
            self._write(str(spare))
            return str(spare)
        if self._uri is None or is_local(self._uri):
            raise OptionError("a cluster reads the model from hdfs:// or s3://: save() it there first")
        if model_file.load_model(self._uri).contents().checksum() != self.fitted.contents().checksum():
            raise OptionError(f"{self._uri} now holds another model: save() this one again")
        return self._uri

    def __repr__(self) -> str:
        summary = self.fitted.summary
        return (
            f"<terafit.Model: {description_of(self.fitted).headline(self.fitted)}, "
            f"{summary['rows']:,} rows{', not converged' * (summary.get('converged') is False)}>"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the model file, so it lasts as long as that format does."""
        self.fitted.contents().write(stream := io.BytesIO())
        return _unpickled, (stream.getvalue(), self._uri, self.notes, self.history)

    def _write(self, uri: str) -> None:
        with explained("write", uri), storage_of(uri).create(uri) as stream:
            self.fitted.contents().write(stream)

    def _require_probabilities(self) -> None:
        self.fitted.probabilities(np.empty((0, self.fitted.outputs)))  # Before any rows are read.

    def _predictions(self, scores: Floats) -> NDArray[Any]:
        predictions = self.fitted.predictions(scores)
        if self.classes is None or self.loss == "logistic":
            return predictions
        return self.classes[predictions.astype(np.intp)]

    def _scores(self, data: Any, options: dict[str, Any], **of_files: Any) -> Floats:
        rows = gather(data, None, options, self.fitted.source)
        if isinstance(rows, InMemory):
            with listening(options) as listener:
                scores, summary = in_process.scores(self.fitted, rows, plain(options), listener)
            _warned(summary)
            return scores
        if options.get("runner") in ("hadoop", "emr"):
            raise OptionError("on a cluster, predictions go to a folder: call predict with output=")
        import pyarrow.parquet as pq

        with run_folder() as folder:
            output = folder / "scores.parquet"
            self._write_predictions(rows, output, options | of_files | {"kind": "scores"})
            columns = pq.ParquetFile(output).read().columns[: self.fitted.outputs]
        return np.column_stack([arrays.floats(column.combine_chunks()) for column in columns])

    def _write_predictions(self, paths: Places, output: Place, options: dict[str, Any]) -> None:
        with listening(options) as listener, run_folder() as folder:
            place = self.place_for(options.get("runner"), folder / "model")
            _warned(Commands(listener, apart=True).predict(place, paths, output, **plain(options)).summary)

    @cached_property
    def _row_reader(self) -> RowReader:
        width, least = self.fitted.summary.get(in_process.WIDTH), in_process.least_width(self.fitted)
        return RowReader(self.fitted.source, lambda found: in_process.require_width(found, width, least))

    def _scores_of_one(self, row: Any) -> Floats:
        return self.fitted.scores(self.fitted.one_row(row, self._row_reader.read(row)))


def _warned(summary: Json) -> Json:
    """Issues the summary's warnings, at the line from which terafit was called."""
    for text in summary.get("warnings", ()):
        modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
        ours = sum(1 for _ in takewhile(lambda module: module.startswith("terafit."), modules))
        warnings.warn(text, DriftWarning, stacklevel=ours + 1)
    return summary


def _named_in(data: Any) -> Any:
    if data is None or is_paths(data):
        return data
    if not is_table(data):
        raise OptionError("names are looked for in files or in a table; a matrix's columns are its slots")
    return as_table(data)


def placed(options: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The options, with each `Model` among them replaced by a file that holds it."""
    return {
        name: option.place_for(options.get("runner"), folder / name) if isinstance(option, Model) else option
        for name, option in options.items()
    }


def _unpickled(file: bytes, *rest: Any) -> Model:
    return Model(model_file.read_model(io.BytesIO(file), "the pickled model"), *rest)
