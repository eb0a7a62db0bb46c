"""Encodes a table's rows as a block of hashed features. Files and data frames both take this path."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from terafit.learner.data.block import Block, Rows, Tags
from terafit.learner.data.dense import DenseBlock, featureless
from terafit.learner.data.encoding.assembly import POWERS, assemble, count_absent, hash_buckets
from terafit.learner.data.encoding.columns import CategoryEncoder, NumberEncoder, VectorImputer
from terafit.learner.data.encoding.dictionaries import DictionaryCache
from terafit.learner.data.encoding.term_weights import term_weights
from terafit.learner.data.encoding.validation import CellValidator, negative_weights
from terafit.learner.data.features.hashing import hash_name
from terafit.learner.data.features.options import Features
from terafit.learner.data.schema.columns import FEATURES, LABELS, Column, Role, Shape, with_parts
from terafit.learner.data.schema.names import require
from terafit.learner.data.source import ROW_FILTER, Source
from terafit.learner.data.tables import arrays, values
from terafit.learner.data.tables.arrays import Array, DataType, RecordBatch
from terafit.learner.data.tables.cells import AS_CLASS_NUMBER, AS_NUMBER, Cells
from terafit.learner.data.tables.column_parser import ColumnParser, Ragged
from terafit.learner.data.tables.dates import part_of
from terafit.learner.data.tables.na_words import NaWords
from terafit.learner.data.tables.table import Table
from terafit.learner.errors import DataError
from terafit.learner.runtime.arrays import Floats, Indices

if TYPE_CHECKING:
    from terafit.learner.data.filters.rows import RowFilter

_LABEL, _WEIGHT, _FIRST_FEATURE = range(3)
_BUCKETS = [values.bucket(0, 0), *(values.bucket(sign, power) for power in POWERS for sign in (1, -1))]


@dataclass(frozen=True)
class _Plan:
    """Groups the columns of an Arrow schema that can be parsed together, to save a call for each."""

    schema: Any
    texts: list[tuple[list[int], tuple[str, ...]]]
    numbers: list[int]
    number_targets: Indices
    dictionaries: list[tuple[int, str]]
    separate: list[tuple[int, str]]
    nested: bool


class Encoder:
    """Parses each scalar column into a row of one float64 matrix, and then assembles sparse rows from it.

    The matrix holds the label, the weight, the numbers, the buckets and the categories, in that order.
    Text, lists and maps are parsed separately, as `Ragged` features.
    """

    def __init__(self, source: Source, *, tags: bool = False) -> None:
        self._features = features = source.features
        self._schema = source.schema
        unused = (Role.DROP,) if tags else (Role.DROP, Role.ID)
        self._inputs = [column for column in source.schema.columns if column.role not in unused]
        self._columns = {column.name: column for column in self._inputs + with_parts(self._inputs)}
        self._seeds = {name: column.seed(features) for name, column in self._columns.items()}
        self._literal_labels = any(column.literal for column in self._inputs if column.role in LABELS)
        self._tags = tags

        numbers, buckets = self._scalars(Role.NUMBER, Role.DATE), self._scalars(Role.BUCKET)
        categories = self._scalars(Role.CATEGORY)
        scalars = numbers + buckets + categories
        self._targets = {name: target for target, name in enumerate(scalars, _FIRST_FEATURE)}
        """The row of the matrix that each scalar column is parsed into."""
        self._targets |= dict.fromkeys(self._scalars(*LABELS), _LABEL)
        self._targets |= dict.fromkeys(self._scalars(Role.WEIGHT), _WEIGHT)
        self._column_at = {target: self._columns[name] for name, target in self._targets.items()}
        self._others = [name for name in self._columns if name not in self._targets]
        self._ragged = [name for name in self._others if self._columns[name].role in FEATURES]
        self._first_bucket = _FIRST_FEATURE + len(numbers)
        self._first_category = self._first_bucket + len(buckets)
        self._height = _FIRST_FEATURE + len(scalars)

        self._numbers = NumberEncoder([self._columns[name] for name in numbers], features)
        self._renamed = {name: _renamed_hashes(self._columns[name], features) for name in self._ragged}
        self._imputers = {c.name: VectorImputer(c, features) for c in self._inputs if c.means}
        self._categories = CategoryEncoder([self._columns[name] for name in categories], features)
        self._validator = CellValidator(source)
        hashes = [[hash_name(b.encode(), self._seeds[name], True) for b in _BUCKETS] for name in buckets]
        self._bucket_hashes = np.array(hashes, np.float64)
        grouped = scalars + self._ragged if features.needs_groups else []
        self._groups = np.array([features.group_of(name) for name in grouped], np.uint16)
        order = {name: index for index, name in enumerate(scalars + self._ragged)}
        self._column_order = np.array([order[name] for name in features.columns], np.int64)
        self._jobs = lru_cache(64)(self._list_jobs)
        self._plan: _Plan | None = None
        self._dictionaries = DictionaryCache()
        self._filter = filter_of(source)
        self._na = NaWords(self._schema.na, self._schema.decimal) if self._schema.na else None

    def _scalars(self, *roles: Role) -> list[str]:
        return [c.name for c in self._columns.values() if c.role in roles and c.shape == Shape.SCALAR]

    def _new_parser(self) -> ColumnParser:
        schema = self._schema
        return ColumnParser(schema.decimal, schema.version, self._features.exact_labels, self._literal_labels)

    def encode(self, table: Table) -> Block:
        """Returns the block of the rows that pass the filter and can be read. Threads may call it at once."""
        parser, table.shared_names = self._new_parser(), self._schema.shared_names
        table.raw_uuids = self._schema.version == 1
        if self._na:
            self._na.blank(table, [column.name for column in self._schema.columns if column.role == Role.ID])
        matrix = np.empty((self._height, len(table)))
        matrix[:_FIRST_FEATURE] = np.nan
        others: dict[str, Array] = {}
        if table.cells:
            self._read_cells(table.cells, table.cell_names, parser, matrix)
            for name in set(self._others).intersection(table.cell_names):
                others[name] = arrays.from_tags(table.cells.gather(table.cell_names.index(name)))
        if table.batch is not None:
            others |= self._read_batch(table, parser, matrix)
        self._categories.complete(matrix[self._first_category :], lambda name: matrix[self._targets[name]])

        ragged: dict[str, Ragged] = {}
        for name in self._ragged:
            column, array = self._columns[name], others[name]
            if array.null_count == len(array):
                ragged[name] = Ragged(np.zeros((1, len(table) + 1), np.int64), np.empty(0), np.empty(0))
                continue
            with self._explain_errors(table, column, array):
                ragged[name] = parser.ragged(array, column.role, self._seeds[name], self._renamed[name])
            if column.role == Role.TEXT:
                starts, hashes, _ = ragged[name]
                ragged[name] = Ragged(starts, hashes, term_weights(starts[0], hashes, self._features))

        errors = dict(self._row_errors(table, matrix, ragged, parser.label_names))
        wanted = np.ones(len(table), bool)
        if self._filter:
            wanted[:], undecided = self._filter.select(table)
            errors = {row: error for row, error in errors.items() if wanted[row]} | undecided
        wanted[list(errors)] = False
        kept = np.flatnonzero(wanted)
        bad_rows = sorted(table.bad_rows + [(int(table.positions[row]), errors[row]) for row in errors])
        lengths = [np.diff(features.starts[0]) for features in ragged.values()]
        for name, impute in self._imputers.items():
            ragged[name] = impute(ragged[name], arrays.nulls(others[name]))
        lists = Ragged.concatenate(list(ragged.values()))
        cells = matrix if len(kept) == len(table) else matrix.take(kept, axis=1)
        statistics = self._numbers.summarise(cells[_FIRST_FEATURE : self._first_bucket])
        rows = self._assemble(matrix, lists, kept)
        tags = self._ids(table, others, kept) if self._tags else None
        block = Block(rows, table.input_bytes, table.positions[kept], table.locate, bad_rows, tags)
        block.label_names, block.statistics = parser.label_names, statistics
        block.empty_cells = self._count_empty(cells[_FIRST_FEATURE:], np.array(lengths), kept)
        return self._dense(block, table, cells, kept) if self._features.dense else block

    def _dense(self, block: Block, table: Table, cells: Floats, kept: Indices) -> DenseBlock:
        def category_names(target: int, rows: Indices) -> list[str]:
            column = self._column_at[self._first_category + target]
            if column.part:
                days = np.nan_to_num(cells[self._targets[column.input], rows])
                return [values.PARTS[column.part][index] for index in part_of(days, column.part, column.zone)]
            array = arrays.decoded(table.column(column.name))
            texts = arrays.strings(arrays.as_text(array.take(arrays.from_numpy(kept[rows]))))
            return [unquote(values.category(text, self._schema.version)) for text in texts]

        numbers, hashes = cells[_FIRST_FEATURE : self._first_bucket], cells[self._first_category :]
        categories = np.fmax(hashes, 0).astype(np.uint32)
        return DenseBlock(
            **vars(block), numbers=numbers, categories=categories, category_names=category_names
        )

    def _count_empty(self, cells: Floats, lengths: Indices, kept: Indices) -> Indices:
        counts = np.empty(len(cells) + len(lengths), np.int64)
        count_absent(cells, counts)
        if len(lengths):
            counts[len(cells) :] = (lengths[:, kept] == 0).sum(axis=1)
        return counts[self._column_order]

    def _list_jobs(self, names: tuple[str, ...]) -> Indices:
        """Returns the jobs for `Cells.read` that parse these text columns into the matrix."""
        mode_of = self._new_parser().mode_of
        jobs = [
            (i, mode_of(self._columns[name].role), self._seeds[name], self._targets[name])
            for i, name in enumerate(names)
            if name in self._targets
        ]
        return np.array(jobs, np.int64).reshape(-1, 4)

    def _read_cells(self, cells: Cells, names: tuple[str, ...], parser: ColumnParser, matrix: Floats) -> None:
        jobs = self._jobs(names)
        for job in cells.read(jobs, self._schema.decimal, matrix):
            index, _, seed, target = jobs[job].tolist()
            column = self._columns[names[index]]
            parser.parse_remaining(cells, index, matrix[target], column.role, seed, column.date_format)
        for index, mode, _, target in jobs.tolist() if self._schema.decimal == values.UNKNOWN_MARK else ():
            if mode in (AS_NUMBER, AS_CLASS_NUMBER):
                matrix[target, cells.grouped_by_point(index)] = values.UNREADABLE

    def _read_batch(self, table: Table, parser: ColumnParser, matrix: Floats) -> dict[str, Array]:
        """Parses the scalar columns of an Arrow batch into the matrix, and returns the other columns by name."""
        batch: RecordBatch = table.batch
        plan = self._plan
        if plan is None or not plan.schema.equals(batch.schema):
            plan = self._plan = self._make_plan(table)
        if plan.nested:
            named = table.batch_columns()
            batch = pa.RecordBatch.from_arrays([array for _, array in named.values()], list(named))
        for indices, names in plan.texts:
            self._read_cells(arrays.as_cells(batch.select(indices).columns), names, parser, matrix)
        if plan.numbers and len(table):
            numbers = batch.select(plan.numbers).to_tensor(null_to_nan=True, row_major=False)
            matrix[plan.number_targets] = np.asarray(numbers).T
        for index, name in plan.dictionaries:
            parse = partial(parser.scalars, role=Role.CATEGORY, seed=self._seeds[name])
            self._dictionaries.read(name, batch.column(index), parse, matrix[self._targets[name]])
        others = {}
        for index, name in plan.separate:
            column, array = self._columns[name], batch.column(index)
            if name not in self._targets:
                others[name] = array
                continue
            with self._explain_errors(table, column, array):
                seed = self._seeds[name]
                matrix[self._targets[name]] = parser.scalars(array, column.role, seed, column.date_format)
        return others

    def _make_plan(self, table: Table) -> _Plan:
        batch: RecordBatch = table.batch
        kinds = {name: array.type for name, (_, array) in table.batch_columns().items()}
        require(self._inputs, [*table.cell_names, *kinds], table.origin)
        texts: dict[DataType, dict[int, str]] = defaultdict(dict)
        numbers, dictionaries, separate = {}, [], []
        for index, (name, kind) in enumerate(kinds.items()):
            if name not in self._columns:
                continue
            if name in self._targets and arrays.is_text(kind):
                texts[kind][index] = name
            elif name in self._targets and self._fits_tensor(kind, self._columns[name].role):
                numbers[index] = self._targets[name]
            elif (
                name in self._targets
                and self._columns[name].role == Role.CATEGORY
                and _has_text_entries(kind)
            ):
                dictionaries.append((index, name))
            else:
                separate.append((index, name))
        text_groups = [(list(named), tuple(named.values())) for named in texts.values()]
        targets = np.array(list(numbers.values()), np.int64)
        nested = list(kinds.values()) != batch.schema.types
        return _Plan(batch.schema, text_groups, list(numbers), targets, dictionaries, separate, nested)

    def _fits_tensor(self, kind: DataType, role: Role) -> bool:
        may_be_code = role in LABELS and self._features.exact_labels and kind in (pa.int64(), pa.uint64())
        plain = arrays.is_plain_number(kind) and kind != pa.float16()
        return plain and role not in (Role.CATEGORY, Role.DATE) and not may_be_code

    @staticmethod
    @contextmanager
    def _explain_errors(table: Table, column: Column, array: Array) -> Iterator[None]:
        try:
            shape = arrays.shape_of(array.type)
            if not arrays.may_have_shape(array.type, column.shape) and array.null_count < len(array):
                raise pa.ArrowInvalid(f"each row holds a {shape}, and a {column.shape} is expected")
            yield
        except arrays.ARROW_ERRORS as error:
            raise DataError(f"{table.origin}: cannot read the column {column.name}: {error}") from error

    def _row_errors(
        self, table: Table, matrix: Floats, ragged: dict[str, Ragged], words: dict[float, str]
    ) -> Iterator[tuple[int, str]]:
        """Yields each row whose cells contradict a column's role, with the message."""
        numbers = matrix[: self._first_category]
        yield from self._validator.in_numbers(table, self._column_at, numbers, words)
        if _WEIGHT in self._column_at:
            yield from negative_weights(self._column_at[_WEIGHT].name, matrix[_WEIGHT])
        for name, features in ragged.items():
            yield from self._validator.in_lists(table, self._columns[name], features)

    def _assemble(self, matrix: Floats, ragged: Ragged, kept: Indices) -> Rows:
        """Returns the sparse form of the `kept` rows. It overwrites the matrix's numbers and buckets."""
        labels, weights = matrix[_LABEL][kept], matrix[_WEIGHT][kept]
        weights[np.isnan(weights)] = 1
        if self._features.dense and not self._features.needs_groups:
            if not self._ragged:
                return featureless(labels, weights)
            matrix = matrix[:_FIRST_FEATURE]
        elif len(self._bucket_hashes):
            buckets = matrix[self._first_bucket : self._first_category]
            hash_buckets(buckets, buckets.view(np.int64), self._bucket_hashes)
        rules = self._numbers.rules
        capacity = (len(matrix) - _FIRST_FEATURE + len(rules.indicators)) * len(kept) + len(ragged.hashes)
        slots, amounts = np.empty(capacity, np.uint32), np.empty(capacity)
        groups = np.empty(capacity if len(self._groups) else 0, np.uint16)
        starts = np.empty(len(kept) + 1, np.int64)
        out = Rows(labels, weights, np.zeros(len(kept)), starts, slots, amounts, groups)
        self._numbers.adjust(matrix[_FIRST_FEATURE : self._first_bucket])
        assemble(kept, matrix[_FIRST_FEATURE:], rules, ragged, self._groups, self._features.mask, out)
        used = starts[-1]
        return out._replace(slots=slots[:used], values=amounts[:used], groups=groups[:used])

    def _ids(self, table: Table, others: dict[str, Array], kept: Indices) -> Tags:
        for name in self._others:
            if self._columns[name].role == Role.ID:
                with self._explain_errors(table, self._columns[name], others[name]):
                    return arrays.as_cells([arrays.as_text(others[name])]).gather(0, kept)
        return Tags(np.empty(0, np.uint8), np.zeros(len(kept) + 1, np.int64))


def filter_of(source: Source) -> "RowFilter | None":
    """Returns the source's row filter, if it has one. Most runs have none, and need not import it."""
    if ROW_FILTER not in source.layout:
        return None
    from terafit.learner.data.filters.rows import RowFilter

    return RowFilter(source)


def _has_text_entries(kind: DataType) -> bool:
    return pa.types.is_dictionary(kind) and arrays.is_text(kind.value_type)


def _renamed_hashes(column: Column, features: Features) -> Floats | None:
    """Returns the hashes of a vector's renamed positions, in the form that `ColumnParser.ragged` takes."""
    if not (names := list(filter(str.isdigit, column.renamed))):
        return None
    renamed = np.full(max(map(int, names)) + 2, np.nan)
    renamed[list(map(int, names))] = [column.hash_of(name, features) for name in names]
    return renamed
