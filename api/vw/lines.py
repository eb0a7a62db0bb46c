"""Converts the rows of a table or a LIBSVM file to lines of VW text, which an exported model can score."""

import math
import re
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from terafit.commands.inputs import block_tags
from terafit.learner.data.bad_rows import SkippedRows
from terafit.learner.data.block import Block
from terafit.learner.data.encoding.row_encoder import Feature, vw_line
from terafit.learner.data.formats.table_reader import TableReader
from terafit.learner.data.labels import number_text
from terafit.learner.data.source import Source
from terafit.learner.data.splits import Split
from terafit.learner.errors import OptionError
from terafit.learner.models.model import Model
from terafit.learner.models.supervised.model import SupervisedModel


def vw_lines(source: Source, split: Split, model: Model | None) -> Iterator[str]:
    """Yields a line for each row of the split. With a classifier, labels are numbered as in its export."""
    for block, rows in _named_blocks(source, split):
        SkippedRows(allowed=0).take(block)
        for header, features in zip(_headers(block, model), rows, strict=True):
            # VW crosses namespaces that share a first letter in the line's order, and terafit by name.
            yield header + vw_line(sorted(features, key=lambda feature: feature.namespace))


def _named_blocks(source: Source, split: Split) -> Iterator[tuple[Block, list[list[Feature]]]]:
    """Yields each block of the split, with the named features of each of its rows."""
    reader = source.reader(tags=True)
    if isinstance(reader, TableReader):
        yield from reader.blocks_with_features(split)
    elif source.format == "libsvm":
        for block in (parse() for parse in reader.lazy_blocks(split)):
            pairs = zip(block.rows.slots.tolist(), block.rows.values.tolist(), strict=True)
            features = [Feature("", str(slot), value) for slot, value in pairs]
            yield block, [features[begin:end] for begin, end in pairwise(block.rows.starts.tolist())]
    else:
        raise OptionError(f"{split.file.uri} is VW text already")


def _headers(block: Block, model: Model | None) -> Iterator[str]:
    """Yields the start of each row's line: its label, its weight and its tag, as far as it has them."""
    labels = block.rows.labels
    if isinstance(model, SupervisedModel) and model.classes:
        labels = model.targets.encode(block.rows).labels + (not model.settings.binary)
    else:
        labels = np.where(np.isin(labels, list(block.label_names)), np.nan, labels)
    weights = block.rows.weights.tolist()
    for label, weight, tag in zip(labels.tolist(), weights, block_tags(block), strict=True):
        numbers = [] if math.isnan(label) else [label] if weight == 1 else [label, weight]
        tag = re.sub(r"[\x00-\x20%|]", lambda match: f"%{ord(match[0]):02X}", tag)
        yield "".join(f"{word} " for word in [*map(number_text, numbers), *[f"'{tag}"] * bool(tag)])
