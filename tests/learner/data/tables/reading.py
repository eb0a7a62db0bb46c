"""Reads tables as a run does, and gives their rows in a form that tests can compare."""

import itertools
import json
from dataclasses import asdict, dataclass

import mmh3
import numpy as np
import pyarrow as pa

from terafit.learner.data.encoding.encoder import Encoder
from terafit.learner.data.features.options import Features
from terafit.learner.data.formats.detection import infer_source
from terafit.learner.data.listing import list_input
from terafit.learner.data.memory.frame import Frame
from terafit.learner.data.source import Source
from terafit.learner.data.splits import Split
from terafit.learner.data.tables.table import Table

WIDE = Features(bits=32)


def slot(column, name=None, seed=0):
    namespace = mmh3.hash(column, seed, signed=False)
    return namespace if name is None else mmh3.hash(name, namespace, signed=False)


def features(*terms):
    """Returns the sorted (slot, value) pairs of `(column, number)`, `(column, name)` and `(column, name, number)`."""
    full = [
        term if len(term) == 3 else (*term, 1.0) if isinstance(term[1], str) else (term[0], None, term[1])
        for term in terms
    ]
    return sorted((slot(column, name), value) for column, name, value in full)


@dataclass
class Read:
    source: Source
    blocks: list
    notes: list

    @property
    def rows(self):
        return [
            sorted(zip(rows.slots[a:b].tolist(), rows.values[a:b].tolist(), strict=True))
            for rows in (block.rows for block in self.blocks)
            for a, b in zip(rows.starts[:-1], rows.starts[1:], strict=True)
        ]

    @property
    def labels(self):
        return [
            None if np.isnan(label) else block.label_names.get(label, label)
            for block in self.blocks
            for label in block.rows.labels.tolist()
        ]

    @property
    def weights(self):
        return [weight for block in self.blocks for weight in block.rows.weights.tolist()]

    @property
    def ids(self):
        return [
            bytes(text[a:b]).decode()
            for text, starts in (block.tags for block in self.blocks)
            for a, b in itertools.pairwise(starts)
        ]

    @property
    def faults(self):
        return [f"{block.locate(at)}: {why}" for block in self.blocks for at, why in block.bad_rows]

    @property
    def roles(self):
        return {column["name"]: column["role"] for column in self.source.layout["columns"]}

    @property
    def content(self):
        return self.labels, self.weights, self.rows, self.faults


def read(path, features=WIDE, trained=None, split_bytes=None, form=None, snapshot=None, **options):
    files, notes = list_input([str(path)], lambda _: None, choice=snapshot), []
    trained = trained and trained.source
    source = infer_source(
        files, form, trained.features if trained else features, options, notes.append, trained
    )
    source = Source.from_json(json.loads(json.dumps(asdict(source))))  # As it reaches a worker.
    reader = source.reader(tags=True)
    splits = [
        Split(0, file, start, min(start + (split_bytes or file.size), file.size))
        for file in files
        for start in range(0, file.size, split_bytes or file.size or 1)
    ]
    # Parsed last and backwards, since threads may take them in any order after the file is closed.
    parsers = [parse for split in splits for parse in reader.lazy_blocks(split)]
    return Read(source, [parse() for parse in reversed(parsers)][::-1], notes)


def encode(batch, features=WIDE, trained=None, **options):
    """Reads an Arrow batch as a data frame."""
    notes, trained = [], trained and trained.source
    frame = Frame(pa.table(batch))
    source = frame.infer_source(trained.features if trained else features, options, trained, notes.append)
    return Read(source, [Encoder(source, tags=True).encode(Table.in_memory(batch))], notes)
