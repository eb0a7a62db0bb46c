"""Combines click's option decorators, and lists options under headings in the help."""

from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Any], Any]
Section = tuple[str, str | None, str | None]
"""A heading in the help, and the option's usage and help text under it. None stands for the option's own."""


def together(*decorators: Decorator) -> Decorator:
    """Returns one decorator that acts as these do when they are stacked in this order."""

    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def list_under(option: click.Parameter, *sections: Section) -> None:
    vars(option).setdefault("sections", sections)


def group(title: str, *decorators: Decorator) -> Decorator:
    """Combines options as `together` does, and has a `GroupedCommand` list them under this heading."""

    def decorate(command: Any) -> Any:
        before = len(getattr(command, "__click_params__", ()))
        command = together(*decorators)(command)
        for option in getattr(command, "__click_params__", ())[before:]:
            list_under(option, (title, None, None))
        return command

    return decorate


class GroupedCommand(click.Command):
    """A command whose help lists each option under its headings."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Options": []}
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx)):
                for title, usage, text in getattr(option, "sections", [("Options", None, None)]):
                    sections.setdefault(title, []).append((usage or record[0], text or record[1]))
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)
