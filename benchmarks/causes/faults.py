"""The faults, each with the property that its alert should name. Those that are `tuned` were seen in development."""

import json
import urllib.parse
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageFilter

_CYRILLIC = str.maketrans("abcdefghijklmnopqrstuvwxyz", "абцдефгхийклмнопярстувшжыз")
_ACCENTED = str.maketrans("aeiou", "áéíóú")


class Fault(NamedTuple):
    """`column` is None for a change that the tokenizer removes, or that no property stands for."""

    name: str
    change: Callable[[Any, np.random.Generator], Any]
    column: str | None
    tuned: bool = False


def _with_html(text, random):
    words = text.split()
    words.insert(random.integers(len(words) + 1), "<br />")
    return f'<div class="review"><p>{" ".join(words)}</p></div>'


def _with_emoji(text, random):
    return " ".join("\N{GRINNING FACE}" if random.random() < 0.4 else word for word in text.split())


def _invisibly_changed(text, _):
    return text.translate(_ACCENTED).replace(" ", " \N{ZERO WIDTH SPACE}")


TEXTS = [
    Fault("cut to 40 characters", lambda text, _: text[:40], "text cut-off", tuned=True),
    Fault("HTML left in", _with_html, "text markup", tuned=True),
    Fault("upper case and padding", lambda text, _: f"  {text.upper()}".ljust(300), None, tuned=True),
    Fault("cut to 24 characters", lambda text, _: text[:24], "text cut-off"),
    Fault("wrapped in JSON", lambda text, _: json.dumps({"body": text, "lang": "en"}), "text markup"),
    Fault("in Cyrillic letters", lambda text, _: text.lower().translate(_CYRILLIC), "text script"),
    Fault("URL-encoded", lambda text, _: urllib.parse.quote(text), "text encoding"),
    Fault("40% of the words are emoji", _with_emoji, "text unknown tokens"),
    Fault("spaces lost", lambda text, _: text.replace(" ", ""), "text word length"),
    Fault("accents and zero-width spaces", _invisibly_changed, None),
]


def _as_bytes(values):
    return np.clip(np.rint(values), 0, 255).astype(np.uint8)


def _blurred(image, _):
    return np.asarray(Image.fromarray(image).filter(ImageFilter.GaussianBlur(2)))


def _grey(image, _):
    return np.asarray(Image.fromarray(image).convert("L").convert("RGB"))


def _letterboxed(image, _):
    squeezed = np.asarray(Image.fromarray(image).resize((224, 126)))
    return np.pad(squeezed, ((49, 49), (0, 0), (0, 0)))


IMAGES = [
    Fault("BGR", lambda image, _: image[..., ::-1], "colour balance", tuned=True),
    Fault("blurred by 2 pixels", _blurred, "sharpness", tuned=True),
    Fault("a quarter as bright", lambda image, _: _as_bytes(image * 0.25), "brightness", tuned=True),
    Fault("greyscale", _grey, "saturation"),
    Fault("noise of 25 levels", lambda image, random: _as_bytes(random.normal(image, 25)), "noise"),
    Fault("overexposed 2.5 times", lambda image, _: _as_bytes(image * 2.5), "clipping"),
    Fault("letterboxed to 16:9", _letterboxed, "borders"),
    Fault("fog", lambda image, _: _as_bytes(image * 0.3 + 140), "contrast"),
    Fault("turned by 90 degrees", lambda image, _: np.rot90(image), None),
]
