"""Writes the reference pages from the source: `python docs/generate.py`. A test fails if they are stale."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterable, Iterator
from importlib import import_module
from itertools import pairwise
from pathlib import Path

import click

import terafit
from terafit.cli import terafit as root_command
from terafit.python.estimators.aliases import aliases_of

NOTICE = "<!-- Generated from the source by docs/generate.py. Do not edit. -->"

SUBMODULES = {
    "terafit.allreduce": "Coordinator join TreeCommunicator AllreduceError LinkError ProtocolError",
    "terafit.learner.task": "Task TaskSpec Context Round Outcome",
    "terafit.jobs.child": "run",
    "terafit.jobs.where": "Where",
    "terafit.jobs.listener": "Quiet",
    "terafit.learner.data.storage": "find_files",
    "terafit.learner.data.splits": "cut",
    "terafit.clicks": "click_table write_clicks",
}
"""The public names outside the top level of the package, by module."""

INTERNAL = {"Model.uri_for", "Where.from_options", "Where.option_names", "Where.tasks"}
"""Members without an underscore that only terafit's other modules use."""

_LIST_SECTIONS = {"Parameters", "Other Parameters", "Attributes", "Returns", "Yields", "Raises", "Warns"}
"""The numpydoc sections that hold `name : type` lines with indented descriptions."""


def escape(text: str) -> str:
    """Escapes the characters that Markdown would take for markup, except inside backticks."""
    parts = re.split(r"(`+[^`]*`+)", text)
    parts[::2] = [re.sub(r"[*\[]|\b_", r"\\\g<0>", part).replace("<", "&lt;") for part in parts[::2]]
    return "".join(parts)


def table(heads: tuple[str, str], rows: Iterable[tuple[str, str]]) -> str:
    cells = ([" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows)
    return "\n".join(f"| {left} | {right} |" for left, right in [heads, ("---", "---"), *cells])


class OptionCollector(click.HelpFormatter):
    """Collects the rows that click would print in a command's help, by section heading."""

    def __init__(self) -> None:
        super().__init__()
        self.sections: dict[str, list[tuple[str, str]]] = {}

    def write_heading(self, heading: str) -> None:
        self.heading = heading

    def write_dl(self, rows: Iterable[tuple[str, str]], *_: object, **__: object) -> None:
        self.sections[self.heading] = [(f"`{flag}`", escape(text)) for flag, text in rows]


def describe_command(context: click.Context, first_shown: dict[str, str]) -> Iterator[str]:
    """Yields the paragraphs for a command and its subcommands. A repeated table of options becomes a link."""
    command, path = context.command, context.command_path
    yield f"## {path}"
    yield f"```text\n{path} {' '.join(command.collect_usage_pieces(context))}\n```"
    for text in filter(None, [command.help, command.epilog]):
        yield escape(inspect.cleandoc(text).replace("\b\n", ""))
    command.format_options(context, collector := OptionCollector())
    for heading, rows in collector.sections.items():
        if heading == "Commands":
            continue
        options = table(("Option", "Meaning"), rows)
        owner = first_shown.setdefault(options, path)
        if owner == path or len(rows) < 3:
            yield from (f"**{heading}**", options)
        else:
            yield f"**{heading}**: the same as for [`{owner}`](#{owner.replace(' ', '-')})."
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from describe_command(click.Context(subcommand, context, name), first_shown)


def cli_page() -> Iterator[str]:
    yield "# Command line"
    yield "This page has the same text as `terafit COMMAND --help`."
    summaries = (
        (f"[`{name}`](#terafit-{name})", escape(command.get_short_help_str(limit=200)))
        for name, command in root_command.commands.items()
    )
    yield table(("Command", "Purpose"), summaries)
    context = click.Context(root_command, info_name="terafit", **root_command.context_settings)
    yield from describe_command(context, {})


def convert_docstring(docstring: str | None) -> Iterator[str]:
    """Yields the paragraphs of a numpydoc docstring as Markdown."""
    summary, *sections = re.split(r"(?m)^(\w[\w ]*)\n-{3,}\n", inspect.cleandoc(docstring or ""))
    yield escape(summary.strip())
    for title, body in zip(sections[::2], map(str.strip, sections[1::2]), strict=True):
        yield f"**{title}**"
        if title in _LIST_SECTIONS:
            yield "\n".join(map(convert_entry, re.split(r"\n+(?=\S)", body)))
        else:
            for paragraph in body.split("\n\n"):
                yield f"```pycon\n{paragraph}\n```" if paragraph.startswith(">>>") else escape(paragraph)


def convert_entry(entry: str) -> str:
    """Returns a Markdown list item for one `name : type` line and its description."""
    head, _, description = entry.partition("\n")
    name, _, kind = head.partition(" : ")
    label = f"`{name}`" if re.fullmatch(r"[\w*.]+(, \w+)*", name) else escape(name)
    label += f" ({escape(kind)})" if kind else ""
    return f"- {label}: {escape(' '.join(description.split()))}".removesuffix(": ")


def format_call(name: str, function: object) -> str:
    """Returns a code block with the signature, without annotations: the docstring gives the types in words."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    call = f"{name}{inspect.Signature(parameters)}"
    return f"```text\n{textwrap.fill(call, 100, subsequent_indent='    ', break_on_hyphens=False)}\n```"


def public_members(cls: type) -> dict[str, object]:
    """Returns the public methods and properties that terafit's own code defines for a class or its bases."""
    members = {name: inspect.getattr_static(cls, name) for name in dir(cls) if name[0] != "_"}
    functions = {
        name: getattr(member, "fget", None) or getattr(member, "func", member)
        for name, member in members.items()
        if hasattr(member, "__get__") and f"{cls.__name__}.{name}" not in INTERNAL
    }
    return {name: members[name] for name, function in functions.items() if is_ours(function)}


def is_ours(thing: object) -> bool:
    return getattr(thing, "__module__", "").startswith("terafit.")


def documented_fields(cls: type) -> str:
    """Returns a Markdown list of the fields that have a docstring below them, which only the source holds."""
    body = ast.parse(inspect.getsource(cls)).body[0].body
    return "\n".join(
        convert_entry(f"{field.target.id}\n{below.value.value}")
        for field, below in pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr)
    )


def describe_object(name: str, thing: object, first_shown: dict[object, str]) -> Iterator[str]:
    """Yields the paragraphs for a function or class. A method that classes share is described once."""
    yield f"### {name}"
    is_class = isinstance(thing, type)
    if not (is_class and (issubclass(thing, BaseException) or getattr(thing, "_is_protocol", False))):
        yield format_call(name, thing)
    yield from convert_docstring(thing.__doc__)
    if is_class:
        yield documented_fields(thing)
    if hasattr(thing, "fit") and hasattr(terafit, name):
        pairs = (f"`{alias}` for `{parameter}`" for alias, parameter in aliases_of(thing).items())
        yield f"It also takes scikit-learn's parameter names: {', '.join(pairs)}."
    shared = []
    for member_name, member in public_members(thing).items() if is_class else ():
        if (owner := first_shown.setdefault(member, name)) != name:
            shared.append(f"[`{member_name}`](#{owner.lower()}{member_name})")
            continue
        yield f"#### {name}.{member_name}"
        if inspect.isfunction(function := inspect.unwrap(member)):
            yield format_call(member_name, function)
        yield from convert_docstring(member.__doc__)
    if shared:
        yield f"`{name}` also has {', '.join(shared)}."


def python_page() -> Iterator[str]:
    yield "# Python API"
    yield (
        "The guides to [Python](../guides/python.md) and [scikit-learn](../guides/scikit-learn.md) introduce "
        "these names. The options that functions take are those of the [command line](cli.md)."
    )
    found = {name: getattr(terafit, name) for name in dir(terafit) if name[0] != "_"}
    headings = "Functions", "Classes", "Estimator base classes", "Estimators", "Exceptions"
    groups: dict[str, dict[str, object]] = {heading: {} for heading in headings}
    for name, thing in found.items():
        if not is_ours(thing):
            continue
        if not isinstance(thing, type):
            groups["Functions"][name] = thing
        elif issubclass(thing, BaseException):
            groups["Exceptions"][name] = thing
        else:
            groups["Estimators" if hasattr(thing, "fit") else "Classes"][name] = thing
    bases = [base for estimator in groups["Estimators"].values() for base in estimator.__mro__[:0:-1]]
    groups["Estimator base classes"] = {
        base.__name__: base for base in bases if is_ours(base) and "Parameters\n" in (base.__doc__ or "")
    }
    for module, names in SUBMODULES.items():
        groups[module] = {name: getattr(import_module(module), name) for name in names.split()}
    first_shown: dict[object, str] = {}
    for heading, group in groups.items():
        yield f"## {heading}"
        for name, thing in group.items():
            yield from describe_object(name, thing, first_shown)


def reference_pages() -> dict[Path, str]:
    """Returns the text of each generated page, by its path."""
    pages = {"cli.md": cli_page(), "python.md": python_page()}
    return {
        Path(__file__).parent / "reference" / name: "\n\n".join([NOTICE, *filter(None, paragraphs)]) + "\n"
        for name, paragraphs in pages.items()
    }


if __name__ == "__main__":
    for path, text in reference_pages().items():
        path.write_text(text)
