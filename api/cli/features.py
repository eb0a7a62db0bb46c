"""The `features` command, which prints rows as the learner sees them."""

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from terafit.cli.options import common
from terafit.cli.options.table import table_flags
from terafit.learner.errors import DataError
from terafit.outputs import streams
from terafit.outputs.progress import progress_display

if TYPE_CHECKING:
    from terafit.learner.data.block import Block
    from terafit.learner.data.features.options import Features


@click.command()
@common.data_argument
@common.feature_flags
@common.single("--oaa", "K", "Print the slots that VW uses for the first of K classes.", click.IntRange(1))
@click.option("--vw", "as_vw", is_flag=True, help="Print the line of VW text that each row becomes.")
@common.single("--like", "MODEL", "Take the columns' roles and the feature options from this model.")
@common.selection_flags
@common.format_flag
@table_flags()
def features(data: tuple[str, ...], oaa: int | None, as_vw: bool, like: str | None, **given: Any) -> None:
    """Print each row of DATA as the learner sees it: a JSON line of label, weight, tag and [slot, value] pairs.

    The intercept is listed at the slot where Vowpal Wabbit keeps it.
    """
    from terafit.commands.inputs import Input
    from terafit.commands.options import Options
    from terafit.learner.data.features.options import Features
    from terafit.learner.models.model_file import load_model

    options = Options(given)
    with progress_display() as listener:
        model = load_model(like) if like else None
        # VW's labels are numbers, however they are padded.
        defaults = model.source.features if model else Features(exact_labels=not as_vw)
        wanted = replace(defaults, **options.features())
        rows = Input.find(data, options, listener.note, wanted, model.source if model else None)
        if as_vw:
            from terafit.vw.lines import vw_lines

            lines = (line for split in rows.splits(1) for line in vw_lines(rows.source, split, model))
        else:
            stride, blocks = 1 << ((oaa or 1) - 1).bit_length(), rows.blocks(tags=True)
            lines = (line for block in blocks for line in _lines(block, rows.source.features, stride))
        printed = False
        for line in lines:
            print(line)
            printed = True
            if streams.output_is_lost():
                break
        if rows.selection and not printed:
            raise DataError(f"{rows.name}: no rows")


def _lines(block: "Block", features: "Features", stride: int) -> Iterator[str]:
    """Yields a line of JSON for each row. VW multiplies slots by `stride` to make room for the classes."""
    from terafit.commands.inputs import block_tags
    from terafit.learner.data.features.expansion import expand_block
    from terafit.learner.data.features.hashing import CONSTANT_HASH

    constant = [] if features.noconstant else [(CONSTANT_HASH & features.mask, 1.0)]
    tags = iter(block_tags(block))
    for rows in expand_block(block, features):
        all_pairs = list(zip(rows.slots.tolist(), rows.values.tolist(), strict=True))
        for row, label in enumerate(rows.labels.tolist()):
            pairs = all_pairs[rows.starts[row] : rows.starts[row + 1]] + constant
            if stride > 1:
                pairs = [(slot * stride & features.mask, value) for slot, value in pairs]
            label = None if math.isnan(label) else block.label_names.get(label, label)
            header = {"label": label, "weight": rows.weights[row], "initial": rows.offsets[row]}
            yield json.dumps(header | {"tag": next(tags), "features": sorted(pairs)})
