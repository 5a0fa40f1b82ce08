"""A converted model is the checkpoint's, and sees what its own library shows it. It needs the `torch` extra."""

import io
import json

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image

from tests.hub.checkpoints import SIZES, WORDS, bert, configure, converted, decoded, pictures, refusal, resnet, reweigh
from tests.support import tu
from tu_pipelines.convert import from_timm
from tu_pipelines.convert.checkpoint import Checkpoint
from tu_transforms import Model
from tu_transforms.records.spec import InputSpec

RANDOM = np.random.default_rng(0)
TEXTS = ["the film was good", "bad", "old water " * 11, "good " * 2000 + "it was bad " * 9]


class MeanBertForSequenceClassification(transformers.BertForSequenceClassification):
    """It has the stock weights, and could do anything with them."""


def renamed(weights):
    return {name.replace("classifier", "head"): value for name, value in weights.items()}


FAULTS = {
    "missing, and would be random (classifier.bias": lambda folder: reweigh(folder, renamed),
    "would leave out (gate.weight)": lambda folder: reweigh(folder, lambda old: old | {"gate.weight": torch.ones(2)}),
    "other shapes": lambda folder: configure(folder, id2label={0: "a", 1: "b", 2: "c"}),
    "the class MeanBert": lambda folder: bert(folder, MeanBertForSequenceClassification),
    "auto_map in config": lambda folder: configure(folder, auto_map={"AutoModelForSequenceClassification": "own.B"}),
    "merge_and_unload": lambda folder: (folder / "adapter_config.json").write_text("{}"),
    "lacks its tokenizer": lambda folder: [path.unlink() for path in folder.glob("tokenizer*")],
    "never opened": lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"),
}


@pytest.mark.parametrize("words", FAULTS)
def test_a_model_that_would_not_be_the_checkpoints_is_refused(tmp_path, words):
    FAULTS[words](folder := bert(tmp_path / "own"))
    assert words in refusal(folder)


def test_timm_may_not_make_up_a_head(tmp_path):
    configure(folder := resnet(tmp_path / "own"), model_args={"num_classes": 5})
    assert "make up weights that it lacks (fc.bias, fc.weight)" in refusal(folder)
    configure(folder, model_args={})
    reweigh(folder, lambda old: old | {"gate.weight": torch.ones(2)})
    assert "gate.weight" in refusal(folder)


def assert_as_the_pipeline(folder, model, records, longest=24):
    forward = model.forward({name: [record[name] for record in records] for name in records[0]})
    found = forward.probabilities[:, -model.output_width :]
    pipeline = transformers.pipeline("text-classification", str(folder), top_k=None)
    scores = [
        {one["label"]: one["score"] for one in row} for row in pipeline(records, truncation=True, max_length=longest)
    ]
    labels = pipeline.model.config.id2label.values()
    np.testing.assert_allclose(found, [[row[label] for label in labels] for row in scores], atol=1e-4)


def test_one_logit_means_what_it_does_to_the_pipeline(tmp_path):
    folder = bert(tmp_path / "own", num_labels=1, side="left")
    assert_as_the_pipeline(folder, Model.load(converted(folder)), [{"text": text} for text in TEXTS])
    for problem, task in {"multi_label_classification": "classification", "regression": "regression"}.items():
        configure(folder, problem_type=problem)
        assert Checkpoint.find(str(folder)).package(("score",)).task == task


def test_a_roberta_with_the_pooler_that_old_versions_saved(tmp_path):
    folder = bert(tmp_path / "own", transformers.RobertaForSequenceClassification, pad_token_id=0)
    reweigh(folder, lambda old: old | {"roberta.pooler.dense.bias": torch.ones(16)})
    assert_as_the_pipeline(folder, Model.load(converted(folder)), [{"text": text} for text in TEXTS], longest=23)


def test_a_model_of_pairs_gets_both_texts(tmp_path):
    folder = bert(tmp_path / "own", id2label={0: "entailment", 1: "neutral", 2: "contradiction"})
    pairs = [{"text": text, "text_pair": pair} for text, pair in zip(TEXTS, reversed(TEXTS), strict=True)]
    assert_as_the_pipeline(folder, Model.load(converted(folder)), pairs)


def test_records_show_a_model_of_pairs_whose_files_do_not(tmp_path):
    folder, rows = bert(tmp_path / "own"), RANDOM.choice(WORDS, (600, 2, 4))
    lines = [",".join(map(" ".join, row)) for row in rows]
    (tmp_path / "train.csv").write_text("\n".join(["text,text_pair", *lines]))
    flags = ["--input", tmp_path / "train.csv", "--output", tmp_path / "ref"]
    assert "--texts 2" in tu("reference", "--model", converted(folder), *flags, status=2).err
    model = converted(folder, "--texts", 2)
    assert_as_the_pipeline(folder, Model.load(model), [{"text": TEXTS[0], "text_pair": TEXTS[1]}])
    tu("reference", "--model", model, *flags)


@pytest.mark.parametrize(
    "processor",
    [
        lambda: transformers.ConvNextImageProcessor(size={"shortest_edge": 32}, crop_pct=0.82),
        lambda: transformers.MobileViTImageProcessor(size={"shortest_edge": 39}, crop_size=32),
    ],
)
def test_an_image_has_the_pixels_of_the_pipeline(tmp_path, processor):
    torch.manual_seed(0)
    config = transformers.ViTConfig(image_size=32, patch_size=8, initializer_range=0.1, **SIZES)
    transformers.ViTForImageClassification(config).save_pretrained(folder := tmp_path / "own")
    processor().save_pretrained(folder)
    model, files = Model.load(converted(folder)), pictures()
    pipeline = transformers.pipeline("image-classification", str(folder))
    theirs = torch.cat([pipeline.preprocess(Image.open(io.BytesIO(file)))["pixel_values"] for file in files])
    found = model.forward(decoded(model.inputs, files)).logits
    np.testing.assert_allclose(found, pipeline.model(theirs).logits.detach(), atol=5e-3)


def test_images_that_are_prepared_in_an_unknown_way_are_refused(tmp_path):
    config = transformers.ViTConfig(image_size=32, patch_size=8, **SIZES)
    transformers.ViTForImageClassification(config).save_pretrained(folder := tmp_path / "own")
    transformers.LevitImageProcessor(size={"shortest_edge": 32}, crop_size=32).save_pretrained(folder)
    assert "prepares its images in another way" in refusal(folder)


@pytest.mark.parametrize("preparation", [{}, {"crop_mode": "border"}, {"input_size": [3, 48, 64]}])
def test_an_image_has_the_pixels_of_timm(tmp_path, preparation):
    folder = resnet(tmp_path / "own", **preparation)
    configure(folder, label_names={str(index): f"kind {index}" for index in range(12)})
    original, files = from_timm.load(Checkpoint.find(str(folder))), pictures()
    spec = InputSpec("image", "uint8", tuple(original.examples["image"].shape[1:]), crop=original.package.crop)
    assert original.package.class_names == tuple(f"kind {index}" for index in range(12))
    given = json.loads((folder / "config.json").read_text())["pretrained_cfg"]
    transform = timm.data.create_transform(**timm.data.resolve_data_config(pretrained_cfg=given), normalize=False)
    theirs = torch.stack([transform(Image.open(io.BytesIO(file)).convert("RGB")) for file in files])
    np.testing.assert_array_equal(decoded([spec], files), theirs.permute(0, 2, 3, 1))
