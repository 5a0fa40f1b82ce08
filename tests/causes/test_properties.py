"""The properties of single texts and images."""

import pickle

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from tests.causes.worlds import WORDS, images, tokenizer
from tu_transforms.model.onnx.tokenizing import tokenizing_of
from tu_transforms.records import image_properties, text_properties


@pytest.mark.parametrize(
    ("text", "name", "kind"),
    [
        ('<a href="x">fine</a>', "markup", "HTML"),
        ("fish &amp; chips", "markup", "HTML"),
        ('{"body": "fine"}', "markup", "JSON"),
        ("it is **very** good", "markup", "Markdown"),
        ("1 < 2 and 3 > 2, R&D; <3", "markup", "none"),
        ("café".encode().decode("cp1252"), "encoding", "garbled"),
        ("café".encode("cp1252"), "encoding", "garbled"),
        ("fine".encode("utf-16-le"), "encoding", "garbled"),
        ("very%20good", "encoding", "URL"),
        ("caf\\u00e9", "encoding", "escaped"),
        ("Âgé, 100% sûr, at https://example.org/a%20b", "encoding", "none"),
        ("очень хороший iPhone", "script", "Cyrillic"),
        ("很好", "script", "Chinese"),
        ("très bon, à 5 μm près", "script", "Latin"),
        ("12:30", "script", "none"),
        ("VERY GOOD", "case", "upper"),
        ("very good    ", "padding", "padded"),
        ("very good\n", "padding", "none"),
    ],
)
def test_the_kind_of_a_text(text, name, kind):
    assert text_properties.properties([text], None)[name].tolist() == [kind]


def test_what_the_tokenizer_removes_changes_no_property():
    tokenizing = pickle.loads(pickle.dumps(tokenizing_of(tokenizer())))
    texts = ["a good cafe", "  A GOOD CAFE".ljust(99), "a go\u200bod café", "a good \N{GRINNING FACE}"]
    found = text_properties.properties(texts, tokenizing)
    assert set(found) == set(text_properties.OF_TEXTS) - {"case", "padding"}
    assert all(values[0] == values[1] for values in found.values())
    assert found["seen length"].tolist() == [11, 11, 11, 11]
    assert (found["unknown tokens"] > 0).tolist() == [False, False, False, True]
    assert "case" in text_properties.watched(tokenizing_of(tokenizer(lowercase=False)))


def test_a_unigram_tokenizer_has_unknown_tokens_too():
    unigram = Tokenizer(models.Unigram([("<unk>", 0.0), (WORDS[0], -1.0)], unk_id=0))
    unigram.pre_tokenizer = pre_tokenizers.Whitespace()
    assert tokenizing_of(unigram).count(f"{WORDS[0]} 7") == (2, 1, 2)


def test_empty_and_broken_texts_are_measured():
    found = text_properties.properties(["", None, "   ", "\ud800", b"\xff"], tokenizing_of(tokenizer()))
    assert np.isnan(found["seen length"]).tolist() == [True, True, True, False, False]


def test_an_images_properties_depend_on_neither_its_scale_nor_its_axes():
    pixels = (images(5, 0) * 255).astype(np.uint8)
    found = image_properties.properties(pixels)
    np.testing.assert_allclose(image_properties.properties(np.moveaxis(pixels, 1, -1) / 128 - 1), found, atol=1e-3)
    np.testing.assert_allclose(image_properties.properties(pixels[:, ::-1])[:, 3], -found[:, 3], rtol=1e-4)
    np.testing.assert_allclose(image_properties.properties(pixels[:, 1])[:, 3:], np.nan)
    assert np.isnan(image_properties.properties(np.full((1, 8, 8, 3), 0.3))).all()


def test_a_series_is_no_picture_and_a_grey_one_has_no_colours():
    counts = [len(image_properties.watched(shape)) for shape in ((100, 12), (28, 28), (1, 28, 40), (None, None, 3))]
    assert counts == [0, 3, 3, 6]
