"""From declared settings to the options of a command.

`--config` is a TOML file of them. What stands at its top is for every command that has such a flag.
"""

import dataclasses
import difflib
import functools
import posixpath
import sys
import tomllib
from collections.abc import Callable, Sequence
from typing import Any, cast

import click
from click.core import ParameterSource

from tu_pipelines.settings import EvaluateSettings, MonitorSettings, ReferenceSettings, SelectSettings
from tu_transforms.errors import SettingsError
from tu_transforms.settings import REQUIRED, FileSettings, Settings, flag_of, has_several

PASS_THROUGH = {"ignore_unknown_options": True}
beam_arguments = click.argument("beam_args", nargs=-1, type=click.UNPROCESSED, metavar="[BEAM OPTIONS]")

_NUMBERS: dict[Any, Any] = {float: float, float | None: float, int | None: click.IntRange(1, 65535)}

_TABLES: dict[str, type[Settings]] = {"reference": ReferenceSettings, "monitor": MonitorSettings}
_ALL = (*_TABLES.values(), EvaluateSettings, SelectSettings)


def of(settings: type[Settings]) -> Callable[[click.Command], click.Command]:
    """Return a decorator that gives a command an option for each setting, the required ones first."""

    def decorate(command: click.Command) -> click.Command:
        options = sorted(map(_option, settings.declared()), key=lambda option: not option.required)
        command.params[:0] = [*options, *([_config_option(settings)] if issubclass(settings, FileSettings) else [])]
        return command

    return decorate


def _option(declared: dataclasses.Field[Any]) -> click.Option:
    metavar = declared.metadata["metavar"]
    default = declared.default
    several = has_several(declared)
    is_plain = not (several or default in (REQUIRED, None))
    flag = flag_of(declared)
    return click.Option(
        [f"{flag}/--no-{flag[2:]}" if default is True else flag, declared.name],
        help=declared.metadata["help"],
        metavar=metavar or None,
        type=_NUMBERS.get(declared.type),
        is_flag=declared.type is bool or None,
        required=default is REQUIRED,
        multiple=several and "," not in metavar,
        callback=_pairs if "Mapping" in str(declared.type) else _comma_list if "," in metavar else None,
        **cast(Any, {"default": default, "show_default": True} if is_plain else {}),
    )


def _comma_list(_context: click.Context, _option: click.Parameter, text: str | None) -> Any:
    return tuple(name.strip() for name in (text or "").split(",") if name.strip())


def _pairs(_context: click.Context, option: click.Parameter, texts: Sequence[str]) -> Any:
    pairs = {}
    for text in texts:
        name, _, path = (part.strip() for part in text.partition("="))
        if not name or not path:
            raise SettingsError(f"{option.opts[0]} is {text!r}. Write NAME=COLUMN, such as amount=payload.txn.amount.")
        pairs[name] = path
    return pairs


def _config_option(settings: type[Settings]) -> click.Option:
    """Return the option that makes a file's values the defaults of a command, so that flags win."""

    def load(context: click.Context, _: click.Parameter, path: str | None) -> None:
        from tu_transforms.storage import files

        if path:
            context.meta[__name__] = functools.partial(_read, files.absolute(path), settings)
            context.default_map = context.meta[__name__]()

    text = "A TOML file of these flags. Paths in it are relative to it."
    return click.Option(["--config"], metavar="FILE", help=text, is_eager=True, expose_value=False, callback=load)


def rereader() -> Callable[[], dict[str, Any]] | None:
    """Return a function that gives the running command's flags with its file as it is then; None without a file."""
    context = click.get_current_context()
    if __name__ not in context.meta:
        return None
    options = [one for one in context.command.params if isinstance(one, click.Option) and one.expose_value]
    typed = [one.name for one in options if context.get_parameter_source(one.name or "") == ParameterSource.COMMANDLINE]

    def reread() -> dict[str, Any]:
        own = click.Command(None, params=[one for one in options if one.name not in typed])
        return context.params | own.make_context(None, [], default_map=context.meta[__name__]()).params

    return reread


def _read(path: str, settings: type[Settings]) -> dict[str, Any]:
    """Return the values that a file gives to some settings, as a command line would give them."""
    from tu_transforms.storage import files

    if not files.exists(path):
        raise SettingsError(f"There is no file {path}. Check --config.")
    try:
        top = tomllib.loads(files.read(path).decode("utf-8-sig"))
    except ValueError as error:
        raise SettingsError(f"{path} is not TOML in UTF-8: {error}.") from None
    tables = {name: top.pop(name) for name in _TABLES if isinstance(top.get(name), dict)}
    _require_known(top, _ALL, path)
    for name, table in tables.items():
        _require_known(table, [_TABLES[name]], f"[{name}] in {path}")
    own = [table for name, table in tables.items() if _TABLES[name] is settings]
    given = {_key(key): value for table in (top, *own) for key, value in table.items()}
    declared = _by_key(settings)
    if "preprocess" in given and files.is_local(path) and posixpath.dirname(path) not in sys.path:
        sys.path.append(posixpath.dirname(path))
    return {declared[key].name: _value(declared[key], value, path) for key, value in given.items() if key in declared}


def _key(text: str) -> str:
    return text.replace("_", "-")


def _by_key(settings: type[Settings]) -> dict[str, dataclasses.Field[Any]]:
    return {flag_of(declared).removeprefix("--"): declared for declared in settings.declared()}


def _require_known(table: dict[str, Any], groups: Sequence[type[Settings]], where: str) -> None:
    known = [key for settings in groups for key in _by_key(settings)]
    for key in table:
        if _key(key) not in known:
            close = difflib.get_close_matches(_key(key), [*known, *_TABLES], 1)
            advice = f"Did you mean {close[0]!r}?" if close else "A key is the name of a flag, without its dashes."
            raise SettingsError(f"{where} has the unknown key {key!r}. {advice}")


def _value(declared: dataclasses.Field[Any], value: Any, path: str) -> Any:
    many = has_several(declared)
    metavar = declared.metadata["metavar"]
    if "=" in metavar and isinstance(value, dict):
        value = [f"{name}={where}" for name, where in value.items()]
    items = value if many and isinstance(value, list) else [value]
    if any(isinstance(item, list | dict) or isinstance(item, bool) != (declared.type is bool) for item in items):
        wanted = "true or false" if declared.type is bool else "a list of texts" if many else "one text or number"
        raise SettingsError(f"In {path}, {flag_of(declared)[2:]} is {value!r}. Give {wanted}.")
    texts = [_located(str(item), declared, path) if declared.metadata["is_path"] else str(item) for item in items]
    return ",".join(texts) if "," in metavar else texts if many else value if declared.type is bool else texts[0]


def _located(text: str, declared: dataclasses.Field[Any], path: str) -> str:
    """Return a value with its paths taken from the file's folder. Its metavar says which parts are paths."""
    from tu_transforms.storage import files

    names = declared.metadata["metavar"].split("=")
    parts = zip(names, text.split("=", len(names) - 1), strict=False)
    folder = posixpath.dirname(path)
    return "=".join(part if name == "NAME" else files.located(part, folder) for name, part in parts)
