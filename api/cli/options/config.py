"""Reads `--config FILE`, a TOML file of options. They become the command's defaults, so the command line wins."""

import difflib
import tomllib
from typing import Any

import click

from terafit.learner.data.storage import absolute, explained, storage_of
from terafit.learner.errors import OptionError

_MAX_BYTES = 1 << 20


def read_defaults(context: click.Context, uri: str) -> dict[str, Any]:
    """Returns click's default map, from the file's top-level keys and then from the command's own table."""
    document, command = _read(uri), context.command
    root = context.find_root().command
    commands = root.commands if isinstance(root, click.Group) else {command.name or "": command}
    sections = {name: document.pop(name) for name in commands if isinstance(document.get(name), dict)}
    parameters = {
        _key(flag): (parameter, flag)
        for parameter in command.params
        for flag in parameter.opts + parameter.secondary_opts
        if parameter.expose_value
    }
    defaults = {}
    for key, value in [*document.items(), *sections.get(command.name or "", {}).items()]:
        if _key(key) not in parameters:
            close = difflib.get_close_matches(_key(key), commands if isinstance(value, dict) else (), n=1)
            close = close or difflib.get_close_matches(_key(key), parameters, n=1)
            hint = f"; did you mean {close[0]!r}?" if close else ""
            raise OptionError(f"{uri}: {command.name} has no option {key!r}{hint}")
        parameter, flag = parameters[_key(key)]
        try:
            defaults[parameter.name or ""] = default = _as_argument(parameter, flag, value)
            parameter.type_cast_value(context, default)
        except click.BadParameter as error:
            raise OptionError(f"{uri}: {key}: {error.message}") from None
    return {name: default for name, default in defaults.items() if default is not None}


def _read(uri: str) -> dict[str, Any]:
    location = absolute(uri)
    with explained("read", uri):
        if not storage_of(location).stat(location):
            raise OptionError(f"--config {uri}: no such file")
        with storage_of(location).open(location) as stream:
            content = stream.read(_MAX_BYTES + 1)
    if len(content) > _MAX_BYTES:
        raise OptionError(f"--config {uri} is past the limit of {_MAX_BYTES >> 20} MiB")
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise OptionError(f"{uri} is not TOML in UTF-8: {error}") from None


def _key(flag: str) -> str:
    return flag.lstrip("-").replace("_", "-")


def _as_argument(parameter: click.Parameter, flag: str, value: Any) -> Any:
    """Converts a TOML value to what the command line would give, so that it meets the same checks."""
    if isinstance(parameter, click.Option) and parameter.is_flag:
        if not isinstance(value, bool):
            raise click.BadParameter(f"it is true or false, not {value!r}")
        if parameter.secondary_opts:
            return value != (flag in parameter.secondary_opts)
        return (parameter.is_bool_flag or parameter.flag_value) if value else None
    if not (parameter.multiple or parameter.nargs == -1):
        return _text(value)
    if isinstance(value, dict):
        return [f"{name}={_text(item)}" for name, item in value.items()]
    return [_text(item) for item in (value if isinstance(value, list) else [value])]


def _text(value: Any) -> str:
    if isinstance(value, list | dict):
        raise click.BadParameter("it takes a single value")
    return str(value).lower() if isinstance(value, bool) else str(value)
