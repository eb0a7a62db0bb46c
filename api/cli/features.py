"""`terafit features`."""

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from terafit.cli import flags, streams
from terafit.cli.display import display
from terafit.cli.table_options import table_options
from terafit.learner.errors import DataError

if TYPE_CHECKING:
    from terafit.commands.planning import Input
    from terafit.learner.data.block import Block
    from terafit.learner.data.features import Features


@click.command()
@flags.data_argument
@flags.feature_flags
@click.option(
    "--oaa",
    type=click.IntRange(1),
    default=1,
    metavar="K",
    help="Number the slots as VW does for the first of K classes.",
)
@click.option("--vw", "as_vw", is_flag=True, help="Print the line of VW text that each row becomes.")
@click.option("--like", metavar="MODEL", help="Take the columns' roles and the feature options from a model.")
@flags.selection_flag
@flags.format_flag
@table_options
def features(data: tuple[str, ...], oaa: int, as_vw: bool, like: str | None, **given: Any) -> None:
    """Print each row of DATA as the learner sees it: a JSON line of label, weight, tag and [slot, value] pairs.

    The intercept is listed at the slot where Vowpal Wabbit keeps it.
    """
    from terafit.commands.options import Options
    from terafit.commands.planning import Input
    from terafit.learner.models.model_file import load_model
    from terafit.learner.models.supervised.model import SupervisedModel

    options = Options(given)
    with display() as listener:
        model = load_model(like) if like else None
        trained = model.source if model else None
        wanted = options.features().over(trained.features if trained else None)
        if as_vw and not trained:  # VW's labels are numbers, however they are padded.
            wanted = replace(wanted, exact_labels=False)
        found = Input.find(data, options, listener.note, wanted, trained)
        if as_vw:
            from terafit.vw.lines import vw_lines

            targets = model.targets if isinstance(model, SupervisedModel) else None
            lines = (line for split in found.splits(1) for line in vw_lines(found.source, split, targets))
        else:
            lines = (json.dumps(row) for row in _all_rows(found, 1 << (oaa - 1).bit_length()))
        printed = False
        for line in lines:
            print(line)
            printed = True
            if streams.output_is_lost():
                break
        if found.selection and not printed:
            raise DataError(f"{found.name}: no rows")


def _all_rows(found: "Input", stride: int) -> Iterator[dict[str, Any]]:
    from terafit.learner.data.bad_rows import SkippedRows

    reader = found.source.reader(tags=True)
    for split in found.splits(1):
        for parse in reader.lazy_blocks(split):
            block = parse()
            SkippedRows(allowed=0).take(block)
            yield from _rows(block, found.source.features, stride)


def _rows(block: "Block", settings: "Features", stride: int) -> Iterator[dict[str, Any]]:
    from terafit.learner.data.expansion import expand_block
    from terafit.learner.data.hashing import CONSTANT_HASH

    constant = [] if settings.noconstant else [(CONSTANT_HASH & settings.mask, 1.0)]
    done = 0
    for rows in expand_block(block, settings):
        pairs = list(zip(rows.slots.tolist(), rows.values.tolist(), strict=True))
        for row, label in enumerate(rows.labels.tolist()):
            own = pairs[rows.starts[row] : rows.starts[row + 1]] + constant
            tag = (
                block.tags.text[block.tags.starts[done] : block.tags.starts[done + 1]].tobytes()
                if block.tags
                else b""
            )
            done += 1
            yield {
                "label": None if math.isnan(label) else block.label_names.get(label, label),
                "weight": rows.weights[row],
                "initial": rows.offsets[row],
                "tag": tag.decode(errors="replace"),
                "features": sorted(
                    (slot * stride & settings.mask if stride > 1 else slot, value) for slot, value in own
                ),
            }
