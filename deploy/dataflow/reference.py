"""What the Flex Template of `tu reference` runs."""

import sys

from parameters import to_arguments

from tu_pipelines import cli

if __name__ == "__main__":
    cli.main(to_arguments("reference", sys.argv[1:]))
