"""The workers' image. Beam's workers reject a job from another Python or Beam, but only once they have started."""

import os
import re
import sys

import apache_beam as beam

from tu_transforms.errors import SettingsError

PYTHON, BEAM = "3.11", "2.78.0"
"""What deploy/Dockerfile installs."""


def require_same_versions(image: str) -> None:
    """Raise SettingsError unless this process has the versions that an image's name states, or else those of ours."""
    if "FLEX_TEMPLATE_PYTHON_PY_FILE" in os.environ:  # This process runs in the image.
        return
    python = _stated(r"py(?:thon)?-?(3\.\d+)", image) or PYTHON
    sdk = _stated(r"(?:beam-?|_sdk:)(2\.\d+\.\d+)", image) or BEAM
    own_python = f"{sys.version_info.major}.{sys.version_info.minor}"
    if (python, sdk) != (own_python, beam.__version__):
        raise SettingsError(
            f"The workers of {image} would reject this job: it comes from Python {own_python} and Beam "
            f"{beam.__version__}, and the image is taken to have Python {python} and Beam {sdk}. Launch from Python "
            f"{python} after `pip install apache-beam=={sdk}`. If the image has other versions, put them in its tag, "
            f"as in python{own_python}-beam{beam.__version__}."
        )


def _stated(pattern: str, image: str) -> str | None:
    found = re.search(pattern, image)
    return found[1] if found else None
