"""Write docs/flags.md from the command itself: python -m tests.manual.flags"""

from pathlib import Path

import click

from tu_pipelines.cli import tu

PAGE = Path(__file__).parents[2] / "docs" / "flags.md"


def text():
    lines, seen = ["# Flags", "", "This page is generated from the command, and `tu COMMAND --help` says the same."], {}
    for name in ("reference", "monitor", *sorted(set(tu.commands) - {"reference", "monitor"})):
        command = tu.commands[name]
        context = click.Context(command, info_name=f"tu {name}")
        lines += ["", f"## tu {name}", "", " ".join(command.help.split()), "", f"    {command.get_usage(context)[7:]}"]
        records = [option.get_help_record(context) for option in command.params if isinstance(option, click.Option)]
        if own := [record for record in records if record not in seen]:
            cells = ([" ".join(cell.split()).replace("|", r"\|") for cell in record] for record in own)
            lines += ["", "| flag | meaning |", "|---|---|", *(f"| `{flag}` | {meaning} |" for flag, meaning in cells)]
        if shared := [f"`{flag.split()[0]}`" for flag, meaning in records if (flag, meaning) in seen]:
            lines += ["", f"It takes these as above: {', '.join(shared)}."]
        seen |= dict.fromkeys(own)
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(text())
