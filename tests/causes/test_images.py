"""What alerts say of faulty images, and how urgent they are."""

import numpy as np
import pytest
from scipy import ndimage

from tests.causes.worlds import WINDOW, alerts_of, image_model, images
from tu_transforms import Reference
from tu_transforms.model.model import Model

CAMERAS = np.resize(["gate", "yard", "roof"], WINDOW)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return Model.load(image_model(tmp_path_factory.mktemp("images") / "m.onnx"), task="classification")


@pytest.fixture(scope="module")
def reference(model):
    return Reference.fit(model, images(500, 1), calibration=images(600, 2))


def windows(*changes):
    return [{"x": change(images(WINDOW, 10 + seed)).astype(np.float32)} for seed, change in enumerate(changes)]


def bgr(x):
    return x[:, ::-1]


@pytest.mark.parametrize(
    ("change", "column", "words"),
    [
        (bgr, "colour balance", "images have red and blue swapped (BGR)"),
        (lambda x: ndimage.gaussian_filter(x, 1.5, axes=(2, 3)), "sharpness", "images are blurred"),
        (lambda x: x / 3, "brightness", "images are darker"),
        (lambda x: x / 4 + 0.45, "contrast", "images have lost contrast"),
        (lambda x: x.mean(axis=1, keepdims=True).repeat(3, axis=1), "saturation", "images are greyscale"),
        (lambda x: np.random.default_rng(0).normal(x, 0.1), "noise", "images are noisy"),
        (lambda x: np.minimum(2 * x, 1), "clipping", "images are overexposed"),
        (lambda x: np.pad(x[:, :, 5:-5], ((0, 0), (0, 0), (5, 5), (0, 0))), "borders", "images have plain borders"),
        (np.zeros_like, "noise", "images are blank"),
    ],
)
def test_a_fault_is_named_and_critical(model, reference, change, column, words):
    alerts = alerts_of(model, reference, windows(np.copy, change, change, np.copy, np.copy))
    assert [(alert["column"], alert["severity"], alert["fires"]) for alert in alerts] == [
        (column, "critical", True),
        (column, "critical", False),
    ]
    assert words in alerts[0]["message"]


def test_a_camera_is_held_against_its_own_past_if_the_reference_has_none(model, reference):
    def from_yard(x):
        return np.where((CAMERAS == "yard")[:, None, None, None], bgr(x), x)

    stream = [window | {"camera": CAMERAS} for window in windows(np.copy, np.copy, from_yard, from_yard)]
    alerts = alerts_of(model, reference, stream, segment_by="camera")
    (alert,) = [alert for alert in alerts if alert["segment"]]
    assert (alert["segment"], alert["severity"]) == ("yard", "critical")
    assert "images from 'yard' have red and blue swapped" in alert["message"]
    assert all("'yard'" in alert["message"] for alert in alerts)


def test_a_camera_that_has_always_differed_does_not_page(model):
    def with_dim_yard(x):
        return np.where((np.resize(CAMERAS, len(x)) == "yard")[:, None, None, None], x / 4, x)

    reference = Reference.fit(model, with_dim_yard(images(600, 1)), calibration=with_dim_yard(images(600, 2)))
    stream = [window | {"camera": CAMERAS} for window in windows(*[with_dim_yard] * 6)]
    assert "critical" not in [alert["severity"] for alert in alerts_of(model, reference, stream, segment_by="camera")]


def test_changing_light_that_the_reference_has_seen_does_not_page_but_blur_does(model):
    def hours(first, count, seed):
        light = np.random.default_rng(seed).uniform(0.6, 1, count).repeat(WINDOW).astype(np.float32)
        times = 1_750_000_000 // 3600 * 3600 + 3600 * first + np.arange(count * WINDOW) * 3600 // WINDOW
        return {"x": images(count * WINDOW, seed) * light[:, None, None, None], "time": times}

    reference = Reference.fit(model, hours(0, 12, 1), calibration=hours(12, 12, 2), time_column="time")
    live = hours(24, 12, 3)
    live["x"][-2 * WINDOW :] = ndimage.gaussian_filter(live["x"][-2 * WINDOW :], 1.5, axes=(2, 3))
    alerts = alerts_of(model, reference, [live], window="1h", time_column="time")
    assert [alert["column"] for alert in alerts if alert["severity"] == "critical"] == ["sharpness"]


def test_blur_on_a_plain_background_is_not_called_noise(model):
    def drawings(count, seed):
        return np.where(images(count, seed)[:, 1:2] > 0.6, images(count, seed), 0).astype(np.float32)

    reference = Reference.fit(model, drawings(400, 1), calibration=drawings(400, 2), task="regression")
    blurred = ndimage.gaussian_filter(drawings(WINDOW, 3), 1, axes=(2, 3))
    (alert,) = alerts_of(model, reference, [blurred])
    assert [column["name"] for column in alert["columns"]].index("noise") > 0
    assert "images are blurred" in alert["message"]
