"""From a Flex Template's parameters, which all come as `--some_name=text`, to the arguments of `tu`."""

import re
import sys
from collections.abc import Iterator, Sequence

import click

from tu_pipelines import cli
from tu_pipelines.launch.launcher import is_switch

# The commas between the brokers of a Kafka address do not end an item.
_ITEM = re.compile(r"\s*(kafka://[^/]*/[^,]*|[^,]+)")


def to_arguments(command: str, parameters: Sequence[str]) -> list[str]:
    """Return a command line. What is not a flag of the command is passed on, for Beam."""
    options = (option for option in cli.tu.commands[command].params if isinstance(option, click.Option))
    ours = {option.opts[0]: option for option in options}
    arguments = [command]
    for parameter in parameters:
        name, equals, value = parameter.partition("=")
        if equals and (option := ours.get(name.replace("_", "-"))):
            arguments += _flags(option, value)
        elif equals and is_switch(name):
            arguments += _switch(name, value)
        else:
            arguments.append(parameter)
    return arguments


def _flags(option: click.Option, value: str) -> Iterator[str]:
    if option.is_flag:
        yield from _switch(option.opts[0], value)
        return
    for item in _ITEM.findall(value) if option.multiple else [value]:
        if item.strip():  # An empty parameter stands for the default.
            yield f"{option.opts[0]}={item.strip()}"


def _switch(flag: str, value: str) -> list[str]:
    if value.lower() not in ("true", "false", ""):
        click.echo(f"Error: The parameter {flag.removeprefix('--')} is true or false, not {value!r}.", err=True)
        sys.exit(2)
    return [flag] if value.lower() == "true" else []
