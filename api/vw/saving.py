"""The model files that a VW command line asks for."""

from terafit.jobs.resources import machine_cores
from terafit.learner.linear.model import LinearModel
from terafit.vw.command_line import CommandLine
from terafit.vw.conversion import class_bits, constant_slot, require_room_for_constant, to_vw
from terafit.vw.destinations import created, require_writable
from terafit.vw.examples import Examples
from terafit.vw.model_files import write_readable


class ModelFiles:
    def __init__(self, line: CommandLine) -> None:
        """Finds out now, and not after the training, whether they can be written."""
        self._line = line
        for uri in filter(
            None, (line.files.final_regressor, line.files.readable_model, line.files.invert_hash)
        ):
            require_writable(uri)

    def save_pass(self, model: LinearModel, number: int) -> None:
        if self._line.files.save_per_pass:
            with created(f"{self._line.files.final_regressor}.{number}") as stream:
                model.contents().write(stream)

    def save(self, model: LinearModel, examples: Examples) -> None:
        files = self._line.files
        if files.final_regressor:
            with created(files.final_regressor) as stream:
                model.contents().write(stream)
        if not (files.readable_model or files.invert_hash):
            return
        require_room_for_constant(model, "or read the weights with `terafit inspect`")
        resumes = model.online_state and not files.predict_only_model
        file = to_vw(model, self._line.rule if resumes else None)
        if files.readable_model:
            with created(files.readable_model) as stream:
                write_readable(file, stream)
        if files.invert_hash:
            with created(files.invert_hash) as stream:
                write_readable(file, stream, _names(model, examples))


def _names(model: LinearModel, examples: Examples) -> dict[int, list[str]]:
    """For each of VW's indices, in its spelling."""
    from terafit.learner.names.search import NameSearch
    from terafit.learner.names.spelling import spelt_pieces

    features, outputs = model.source.features, model.targets.outputs
    search = NameSearch(features, model.slots)
    search.read(
        (parse for split in examples.splits for parse in spelt_pieces(examples.source, split)),
        machine_cores(),
    )
    found = [(constant_slot(features), "Constant")] * (not features.noconstant)
    found += zip(model.slots[search.owners].tolist(), search.names, strict=True)
    names: dict[int, list[str]] = {}
    for slot, name in found:
        for output in range(outputs):
            spelt = name.replace(" ", "^").replace(":", "^") + (f"[{output}]" if output else "")
            names.setdefault((slot << class_bits(outputs)) + output, []).append(spelt)
    return names
