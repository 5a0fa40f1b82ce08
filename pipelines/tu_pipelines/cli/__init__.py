"""The `tu` command."""

from tu_pipelines.cli.commands import main, tu

__all__ = ["main", "tu"]
