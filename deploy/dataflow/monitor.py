"""What the Flex Template of `tu monitor` runs."""

import sys

from parameters import to_arguments

from tu_pipelines import cli

if __name__ == "__main__":
    cli.main(to_arguments("monitor", sys.argv[1:]))
