"""The line of VW text that each row of a table or a LIBSVM file becomes, for a model that VW serves."""

import math
import re
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from terafit.learner.data.bad_rows import SkippedRows
from terafit.learner.data.block import Block
from terafit.learner.data.labels import number_text
from terafit.learner.data.source import Source
from terafit.learner.data.splits import Split
from terafit.learner.data.tables.reader import TableReader
from terafit.learner.data.tables.vw_lines import Feature, vw_line
from terafit.learner.errors import OptionError
from terafit.learner.models.linear.settings import LinearSettings
from terafit.learner.models.supervised.targets import Targets


def vw_lines(source: Source, split: Split, targets: Targets[LinearSettings] | None) -> Iterator[str]:
    """With a model's targets, labels are numbered as in its export."""
    for block, rows in _spelt(source, split):
        SkippedRows(allowed=0).take(block)
        for header, features in zip(_headers(block, targets), rows, strict=True):
            # VW crosses namespaces that share a first letter in the line's order, and terafit by name.
            yield header + vw_line(sorted(features, key=lambda feature: feature.namespace))


def _spelt(source: Source, split: Split) -> Iterator[tuple[Block, list[list[Feature]]]]:
    reader = source.reader(tags=True)
    if isinstance(reader, TableReader):
        yield from reader.spelt_pieces(split)
    elif source.format == "libsvm":
        for block in (parse() for parse in reader.lazy_blocks(split)):
            pairs = zip(block.rows.slots.tolist(), block.rows.values.tolist(), strict=True)
            features = [Feature("", str(slot), value) for slot, value in pairs]
            yield block, [features[begin:end] for begin, end in pairwise(block.rows.starts.tolist())]
    else:
        raise OptionError(f"{split.file.uri} is VW text already")


def _headers(block: Block, targets: Targets[LinearSettings] | None) -> Iterator[str]:
    labels, tags = block.rows.labels, block.tags
    if targets and targets.classes:
        labels = targets.encode(block.rows).labels + (not targets.settings.binary)
    else:
        labels = np.where(np.isin(labels, list(block.label_names)), np.nan, labels)
    for row, (label, weight) in enumerate(zip(labels.tolist(), block.rows.weights.tolist(), strict=True)):
        numbers = [] if math.isnan(label) else [label] if weight == 1 else [label, weight]
        tag = (
            tags.text[tags.starts[row] : tags.starts[row + 1]].tobytes().decode(errors="replace")
            if tags
            else ""
        )
        tag = re.sub(r"[\x00-\x20%|]", lambda match: f"%{ord(match[0]):02X}", tag)
        yield "".join(f"{word} " for word in [*map(number_text, numbers), *[f"'{tag}"] * bool(tag)])
