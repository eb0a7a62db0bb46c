"""Saves the model files that a VW command line asks for."""

import glob

from terafit.jobs.resources import machine_cores
from terafit.learner.data.storage import absolute, find_files
from terafit.learner.errors import DataError
from terafit.learner.models.linear.model import LinearModel
from terafit.outputs.destinations import STANDARD_STREAMS, open_output
from terafit.outputs.file_kinds import Kind
from terafit.outputs.guard import Destination, check_outputs
from terafit.vw.command_line import CommandLine, Files
from terafit.vw.conversion import class_bits, constant_slot, require_no_constant_collision, to_vw
from terafit.vw.examples import Examples
from terafit.vw.file_format import write_readable

_BINARY_MODELS = Kind.MODEL, Kind.VW_BINARY
"""What `-f` may replace. VW itself may have written the previous model."""


def check_files(args: CommandLine) -> None:
    """Checks all outputs before training starts. The new model may replace that of `-i`, as in VW."""
    files = args.files
    outputs = [
        *(Destination("-f", uri, _BINARY_MODELS) for uri in (files.final_regressor, *_pass_files(args))),
        Destination("--readable_model", files.readable_model, [Kind.VW_READABLE]),
        Destination("--invert_hash", files.invert_hash, [Kind.VW_READABLE]),
        Destination("-p", files.predictions, [Kind.PREDICTION_LINES]),
        Destination("-r", files.raw_predictions, [Kind.PREDICTION_LINES]),
    ]
    inputs = ["/dev/stdin" if files.data in (None, "-") else files.data, files.cache_file]
    outputs = [output for output in outputs if output.path not in STANDARD_STREAMS]
    check_outputs(outputs, inputs, overwrite=files.overwrite)


def _pass_files(args: CommandLine) -> list[str]:
    """Returns the existing files that `--save_per_pass` may replace."""
    if not (args.files.save_per_pass and args.files.final_regressor):
        return []
    stem = f"{absolute(args.files.final_regressor)}."
    try:
        suffixes = [file.uri.removeprefix(stem) for file in find_files([f"{glob.escape(stem)}[1-9]*"])]
    except DataError:
        return []
    passes = args.schedule.passes
    return [stem + suffix for suffix in suffixes if suffix.isdecimal() and int(suffix) <= passes]


def save_pass(files: Files, model: LinearModel, number: int) -> None:
    if files.save_per_pass:
        with open_output(f"{files.final_regressor}.{number}") as stream:
            model.to_archive().write(stream)


def save_model(args: CommandLine, model: LinearModel, examples: Examples) -> None:
    files = args.files
    if files.final_regressor:
        with open_output(files.final_regressor) as stream:
            model.to_archive().write(stream)
    if not (files.readable_model or files.invert_hash):
        return
    require_no_constant_collision(model, "or read the weights with `terafit inspect`")
    resumes = model.online_state and not files.predict_only_model
    file = to_vw(model, args.rule if resumes else None)
    if files.readable_model:
        with open_output(files.readable_model) as stream:
            write_readable(file, stream)
    if files.invert_hash:
        with open_output(files.invert_hash) as stream:
            write_readable(file, stream, _names(model, examples))


def _names(model: LinearModel, examples: Examples) -> dict[int, list[str]]:
    """Returns the feature names of each of VW's weight indices, as `--invert_hash` writes them."""
    from terafit.learner.data.feature_names.named_blocks import named_blocks
    from terafit.learner.data.feature_names.search import NameSearch

    features, outputs = model.source.features, model.targets.outputs
    search = NameSearch(features, model.slots)
    blocks = (parse for split in examples.splits for parse in named_blocks(examples.source, split))
    search.read(blocks, machine_cores())
    found = [(constant_slot(features), "Constant")] * (not features.noconstant)
    found += zip(model.slots[search.owners].tolist(), search.names, strict=True)
    names: dict[int, list[str]] = {}
    for slot, name in found:
        for output in range(outputs):
            text = name.replace(" ", "^").replace(":", "^") + (f"[{output}]" if output else "")
            names.setdefault((slot << class_bits(outputs)) + output, []).append(text)
    return names
