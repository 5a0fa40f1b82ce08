"""The releases, from the git history."""

import dataclasses
import subprocess
import sys
from pathlib import Path

COMMITS = {
    "0.1.0": "843351c2e670476a1fd575dd0344e2785e877fb1",
    "0.2.0": "2cd90faea6563a0618280eb5003afd44dec578e9",
}


def unpack(folder, version, *paths):
    """Put some files or folders of a release into a folder."""
    folder.mkdir(exist_ok=True)
    archive = subprocess.check_output(["git", "archive", COMMITS[version], *paths], cwd=Path(__file__).parents[1])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


def released(folder, version="0.1.0"):
    """Unpack a release's code, and return the start of a command line that runs its `tu`."""
    unpack(folder, version, "tu_transforms", "pipelines")
    return ["env", f"PYTHONPATH={folder}:{folder / 'pipelines'}", sys.executable, "-P", "-m", "tu_pipelines"]


def cut_like(written, windows):
    """Return windows with only the fields of one that the release has written, which may have fewer."""
    return [{name: window[name] for name in written} for window in windows]


def with_its_reference(command, world, reference):
    """Return the same world with a reference that the release has built."""
    flags = ["--input", world.train, "--calibration", world.calibration, "--output", reference]
    subprocess.run([*command, "reference", "--model", world.model, *flags], check=True)
    return dataclasses.replace(world, reference=reference)
