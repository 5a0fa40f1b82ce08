"""From declared settings to the options of a command."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, cast

import click

from tu_pipelines.cli import config
from tu_transforms.errors import SettingsError
from tu_transforms.settings import REQUIRED, FileSettings, Settings, flag_of, has_several

PASS_THROUGH = {"ignore_unknown_options": True}
beam_arguments = click.argument("beam_args", nargs=-1, type=click.UNPROCESSED, metavar="[BEAM OPTIONS]")

_NUMBERS: dict[Any, Any] = {float: float, float | None: float, int | None: click.IntRange(1, 65535)}


def of(settings: type[Settings]) -> Callable[[click.Command], click.Command]:
    """Return a decorator that gives a command an option for each setting, the required ones first."""

    def decorate(command: click.Command) -> click.Command:
        options = sorted(map(_option, settings.declared()), key=lambda option: not option.required)
        command.params[:0] = [*options, *([config.option(settings)] if issubclass(settings, FileSettings) else [])]
        return command

    return decorate


def _option(declared: dataclasses.Field[Any]) -> click.Option:
    metavar, default, several = declared.metadata["metavar"], declared.default, has_several(declared)
    is_plain = not (several or default in (REQUIRED, None))
    return click.Option(
        [flag_of(declared), declared.name],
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
