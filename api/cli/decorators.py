"""Joining click's decorators, and sorting options under headings in the help."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])


def together(*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


Section = tuple[str, str | None, str | None]
"""A heading, and where the option reads differently under it, its spelling and its help."""


def list_under(option: click.Parameter, *sections: Section) -> None:
    vars(option).setdefault("sections", sections)


def group(title: str, *decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    """Like `together`, for options that a `Grouped` command lists under a heading."""

    def decorate(command: Command) -> Command:
        before = len(getattr(command, "__click_params__", ()))
        command = together(*decorators)(command)
        for option in vars(command)["__click_params__"][before:]:
            list_under(option, (title, None, None))
        return command

    return decorate


class Grouped(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Options": []}
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx)):
                for title, spelling, text in getattr(option, "sections", [("Options", None, None)]):
                    sections.setdefault(title, []).append((spelling or record[0], text or record[1]))
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)
