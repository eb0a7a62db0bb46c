"""What the readers of table files share: sampling, partition keys, and hashing what they parse."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from terafit.learner.data.block import Block
from terafit.learner.data.compression import is_compressed
from terafit.learner.data.source import Source
from terafit.learner.data.splits import Split
from terafit.learner.data.storage import FileInfo
from terafit.learner.data.tables import arrays
from terafit.learner.data.tables.arrays import Array
from terafit.learner.data.tables.columns import Role, columns_of, partition_keys
from terafit.learner.data.tables.encoder import Encoder, filter_of
from terafit.learner.data.tables.roles import inherited_layout, settle_roles
from terafit.learner.data.tables.sample import Sample
from terafit.learner.data.tables.table import Table
from terafit.learner.data.tables.vw_lines import Feature, RowSpeller
from terafit.learner.errors import DataError, OptionError

Note = Callable[[str], None]
Parsers = Generator[Callable[[], Table], None, None]

_ENOUGH_PIECES = 8


class TableReader(ABC):
    def __init__(self, source: Source, *, tags: bool) -> None:
        self._source, self._layout, self._tags = source, source.layout, tags
        self._used = [column for column in columns_of(source.layout) if column.role != Role.DROP]
        self._filter = filter_of(source)
        self._shared_names: list[str] = source.layout.get("shared_names", [])

    @classmethod
    def settle(
        cls,
        wanted: Source,
        files: Sequence[FileInfo],
        options: dict[str, Any],
        trained: Source | None,
        note: Note,
    ) -> Source:
        if trained and "columns" not in trained.layout:
            raise DataError(f"{files[0].uri} is a table, and the model was trained on {trained.format} rows")
        layout = cls._settle_syntax(wanted.format, files, options, trained, note) | inherited_layout(trained)
        sample = cls(replace(wanted, layout={**layout, "columns": []}), tags=False)._sample(files)
        if not sample.columns or not (sample.rows or trained):
            raise DataError(f"{files[0].uri}{' and the other files' * (len(files) > 1)}: there are no rows")
        sample.add_keys([partition_keys(file.uri) for file in files])
        return settle_roles(replace(wanted, layout=layout), sample, options, trained, note)

    @classmethod
    def _settle_syntax(
        cls, form: str, files: Sequence[FileInfo], options: dict[str, Any], trained: Source | None, note: Note
    ) -> dict[str, Any]:
        """The part of the layout that `tables` needs before any column has a role."""
        for option in options.keys() & {"delimiter", "quote", "header", "no_header"}:
            flag = "--" + option.replace("_", "-")
            raise OptionError(f"{flag} is for CSV and TSV, and {files[0].uri} is read as {form}")
        return {}

    def _new_sample(self, file: FileInfo) -> Sample:
        return Sample(file.uri)

    def _sample(self, files: Sequence[FileInfo]) -> Sample:
        sample, seen = self._new_sample(files[0]), 0
        sample.shared_names = self._shared_names
        for file in files:
            with closing(self.tables(Split(0, file, 0, file.size))) as parsers:
                for parse in parsers if file.size else ():
                    table = parse()
                    if len(table.bad_rows) > len(table) + sample.rows:
                        position, fault = table.bad_rows[0]
                        raise DataError(f"{table.locate(position)}: {fault}")
                    sample.add(table)
                    seen += len(table) > 0
                    if sample.full or seen >= _ENOUGH_PIECES:
                        return sample
        return sample

    def splittable(self, file: FileInfo) -> bool:
        return not is_compressed(file)

    @abstractmethod
    def tables(self, split: Split) -> Parsers:
        """Like `pieces`, up to the hashing."""

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self._source, tags=self._tags)

    def lazy_blocks(self, split: Split) -> Generator[Callable[[], Block], None, None]:
        encoder = self._encoder

        def block(parse: Callable[[], Table]) -> Block:
            return encoder.encode(parse())

        with closing(self.whole_tables(split)) as parsers:
            for parse in parsers:
                yield partial(block, parse)

    def whole_tables(self, split: Split) -> Parsers:
        """Like `tables`, with the partition keys: what `Encoder` takes."""
        keys = partition_keys(split.file.uri)
        with closing(self.tables(split)) as parsers:
            for parse in parsers:
                yield partial(lambda parse: self._completed(parse(), keys), parse)

    def spelt_pieces(self, split: Split) -> Iterator[tuple[Block, list[list[Feature]]]]:
        """Each block with the features of each of its rows as VW text names them. It is slow."""
        speller = RowSpeller(self._source)
        for parse in self.tables(split):
            table = self._completed(parse(), partition_keys(split.file.uri))
            block, columns = self._encoder.encode(table), table.columns()
            cells = {column.name: arrays.python_values(columns[column.name]) for column in self._used}
            kept = np.searchsorted(table.positions, block.positions).tolist()
            rows = ({name: cells[name][row] for name in cells} for row in kept)
            yield block, [list(map(speller.as_hashed, speller.features(row))) for row in rows]

    def _completed(self, table: Table, keys: dict[str, str]) -> Table:
        """With a column for each partition key in use."""
        table.shared_names = self._shared_names
        if wanted := [column.name for column in self._used if column.name in keys]:
            present = {*table.cell_names, *table.batch_columns()}
            table.add_columns(
                {name: _repeated(keys[name], len(table)) for name in wanted if name not in present}
            )
        return table


def _repeated(text: str, count: int) -> Array:
    return pa.DictionaryArray.from_arrays(
        arrays.from_numpy(np.zeros(count, np.int8)), arrays.from_strings([text])
    )
