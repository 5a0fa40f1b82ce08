"""A Keras ResNet50 with 1,000 classes, on folders of JPEG and PNG files: the time and memory of both commands."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.datasets import images
from benchmarks.running import timed_tu

_SAVE = "import sys, keras; keras.applications.ResNet50(weights=None).save(sys.argv[1])"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--images", type=int, default=600, help="how many to build the reference from")
    options = parser.parse_args()
    x = images(options.data, "cifar10", "test")[0][: options.images * 4 // 3]
    with tempfile.TemporaryDirectory() as name:
        folder, model = Path(name), Path(name) / "resnet50.keras"
        subprocess.run([sys.executable, "-c", _SAVE, model], check=True, capture_output=True)
        for part, suffix, pictures in zip(
            ("train", "live"), ("jpg", "png"), np.split(x, [options.images]), strict=True
        ):
            (folder / part).mkdir()
            for index, picture in enumerate(pictures):
                Image.fromarray(picture).resize((320, 240)).save(folder / part / f"{index}.{suffix}")
        build = ["--output", folder / "ref", "--resize", "bilinear", "--image-scale", "caffe"]
        watch = ["--reference", folder / "ref", "--output", folder / "out", "--window", 100, "--quantile", 0.95]
        for command, part, flags in (("reference", "train", build), ("monitor", "live", watch)):
            seconds, memory = timed_tu(command, "--model", model, "--input", folder / part, *flags)
            print(f"== {command}: {seconds:.0f} s, {memory:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
