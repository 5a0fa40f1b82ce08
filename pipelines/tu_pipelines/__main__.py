"""`python -m tu_pipelines` is the `tu` command."""

from tu_pipelines.cli import main

main()
