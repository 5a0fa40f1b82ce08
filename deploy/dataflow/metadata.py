"""Writes the metadata of both Flex Templates from the flags of `tu`: `python deploy/dataflow/metadata.py`."""

import json
from pathlib import Path
from typing import Any

import click

from tu_pipelines import cli

_LOCAL_ONLY = ("metrics_port", "metrics_host", "fail_on_alarm")
_IN_A_BUCKET = ("model", "reference", "output", "calibration", "initial_model", "kafka_config", "state_in")
_IMAGE = click.Option(["--sdk_container_image"], required=True, help="The tu-drift image that the workers run.")
_KEEP = click.Option(
    ["--keep_output"], is_flag=True, help="Go on in the output folder of the job that this one updates."
)


def metadata(template: str) -> dict[str, Any]:
    """Return a template's metadata."""
    command = cli.tu.commands[template]
    options = [
        option for option in command.params if isinstance(option, click.Option) and option.name not in _LOCAL_ONLY
    ]
    options += [_KEEP, _IMAGE] if template == "monitor" else [_IMAGE]
    return {"name": f"tu-drift {template}", "description": command.help, "parameters": list(map(_parameter, options))}


def _parameter(option: click.Option) -> dict[str, Any]:
    name, text = option.opts[0].removeprefix("--").replace("-", "_"), option.help
    if option.multiple:
        text = f"{text} Separate several by commas."
    elif option.is_flag:
        text = f"{text} Give true or false."
    elif isinstance(option.default, str | float):
        text = f"{text} Default: {option.default}."
    forms = {"input": "(gs|pubsub|kafka)://.+"} | dict.fromkeys(_IN_A_BUCKET, "gs://.+")
    form = "(true|false)" if option.is_flag else forms.get(name)
    described = {"name": name, "label": name.replace("_", " ").capitalize(), "helpText": text}
    return described | {"isOptional": not option.required} | ({"regexes": [f"^{form}$"]} if form else {})


if __name__ == "__main__":
    for name in ("reference", "monitor"):
        Path(__file__).with_name(f"{name}.json").write_text(json.dumps(metadata(name), indent=2) + "\n")
