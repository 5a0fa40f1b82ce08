"""The flags that several commands share."""

from collections.abc import Callable
from typing import Any

import click

PASS_THROUGH = {"ignore_unknown_options": True}


def comma_list(_context: click.Context, _parameter: click.Parameter, text: str | None) -> tuple[str, ...]:
    """Read `A,B` as a list."""
    return tuple(name.strip() for name in text.split(",") if name.strip()) if text else ()


def together(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Return one decorator for several options."""

    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


model = click.option("--model", required=True, metavar="PATH", help="A SavedModel, or a .keras or .h5 file.")
reference = click.option("--reference", required=True, metavar="PATH", help="What `tu reference` wrote for the model.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
kafka_config = click.option("--kafka-config", metavar="FILE", help="Kafka client properties, for SASL and TLS.")
beam = click.argument("beam_args", nargs=-1, type=click.UNPROCESSED, metavar="[BEAM OPTIONS]")
columns = together(
    click.option("--features", callback=comma_list, metavar="A,B", help="The scalar columns of the input, in order."),
    click.option("--column", multiple=True, metavar="NAME=PATH", help="Where an input or feature is, such as a=b.c."),
    click.option("--id-column", default="id", show_default=True, metavar="COLUMN", help="A record's id."),
    click.option("--time-column", default="timestamp", show_default=True, metavar="COLUMN", help="Its event time."),
    click.option("--timezone", default="UTC", show_default=True, metavar="ZONE", help="The zone of times without one."),
    click.option("--time-format", metavar="FORMAT", help="How times are written, such as '%d/%m/%Y %H:%M'."),
    click.option("--path-pattern", metavar="PATTERN", help="Columns from paths: '{camera}/{timestamp}.jpg'."),
    click.option("--preprocess", metavar="MODULE:FUNCTION", help="Your function from a record to the model's input."),
)
model_parts = together(
    click.option("--signature", metavar="NAME", help="The model's signature, if it has several."),
    click.option("--model-output", metavar="NAME", help="The output that is the prediction, if several could be."),
)
