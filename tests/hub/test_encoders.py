"""A converted encoder gives the vectors of its own library. It needs the `torch` extra and sentence-transformers."""

import io
import json
import shutil

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from tests.hub.checkpoints import SIZES, WORDS, bert, configure, converted, decoded, pictures, refusal, resnet, reweigh
from tests.support import Output, tu
from tu_pipelines.convert import from_transformers
from tu_pipelines.convert.checkpoint import Checkpoint
from tu_transforms import Model, Monitor

TEXTS = ["the film was good", "", "Bad WATER", "it [SEP] was new", "old water " * 40]
MODES = ("lasttoken", "cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean")


def sentence_model(folder, *later, **settings):
    """Save a tiny encoder with the `later` modules, whose tokenizer keeps the case."""
    base = bert(folder.with_name("base"), transformers.BertModel)
    configure(base, "tokenizer_config.json", do_lower_case=False)
    later = later or (modules.Pooling(16), modules.Dense(16, 8), modules.Normalize())
    model = SentenceTransformer(modules=[modules.Transformer(str(base)), *later], device="cpu", **settings)
    model.save(str(folder), create_model_card=False)
    return folder


def theirs(folder, texts=TEXTS):
    return SentenceTransformer(str(folder), device="cpu").encode(texts)


def unexported(folder):
    """Return what the module that would be exported gives for some texts, and what the library gives."""
    original = from_transformers.load(Checkpoint.find(str(folder)), None)
    with torch.no_grad():
        return original.outputs({}), theirs(folder, original.records["text"])


def test_every_pooling_and_dense_layers_from_a_csv_to_an_alarm(tmp_path):
    dense = modules.Dense(96, 12, activation_function=torch.nn.GELU(), use_residual=True)
    later = modules.Pooling(16, MODES), dense, modules.Dropout(), modules.LayerNorm(12), modules.Normalize()
    folder = sentence_model(tmp_path / "own", *later, truncate_dim=10)
    configure(folder, "sentence_bert_config.json", max_seq_length=12, do_lower_case=True)
    model, random = converted(folder), np.random.default_rng(0)
    usual, new = ([" ".join(row) for row in random.choice(words, (700, 6))] for words in (WORDS[:9], WORDS[9:]))
    for name, texts in (("train", usual[:600]), ("live", usual[600:] + new[:100])):
        (tmp_path / f"{name}.csv").write_text("\n".join(["text", *texts]))
    tu("reference", "--model", model, "--input", tmp_path / "train.csv", "--output", tmp_path / "ref")
    flags = ["--reference", tmp_path / "ref", "--input", tmp_path / "live.csv", "--window", 100]
    tu("monitor", "--model", model, *flags, "--output", tmp_path / "out")
    output = Output(tmp_path / "out")
    assert [row["shifted"] for row in output.windows] == [False, True]
    assert min(output.scores["tu"]) > 0
    texts = [text for text in TEXTS if text]
    found = Monitor(model, tmp_path / "ref", window=100).observe({"text": texts}).outputs
    np.testing.assert_allclose(found, theirs(folder, texts), atol=1e-5)


@pytest.fixture(scope="module")
def prompted(tmp_path_factory):
    """Return a checkpoint with a prompt and no dense layer, its converted folder, and what the command said."""
    pooling, prompts = modules.Pooling(16, MODES, include_prompt=False), {"query": "the new word ", "document": "no "}
    folder = sentence_model(tmp_path_factory.mktemp("prompted") / "own", pooling, prompts=prompts)
    configure(folder, "config_sentence_transformers.json", default_prompt_name="query")
    return folder, (output := folder.with_name("model")), tu("convert", folder, "--output", output).out


def test_a_default_prompt_comes_before_each_text(prompted):
    folder, output, said = prompted
    assert "Its embedding is the last token beside the first token" in said
    assert "'the new word ' is put before each text" in said
    np.testing.assert_allclose(Model.load(output).forward({"text": TEXTS}).outputs, theirs(folder), atol=1e-4)


def test_the_fingerprint_follows_the_weights_although_no_layer_is_usable(prompted, tmp_path):
    first = Model.load(prompted[1])
    assert not first.available_layers
    weights = shutil.copytree(prompted[1], tmp_path / "other") / "model.onnx.data"
    (2 * np.fromfile(weights, np.float32)).tofile(weights)
    assert Model.load(weights.parent).fingerprint != first.fingerprint


def test_the_layout_of_earlier_versions(tmp_path):
    folder = sentence_model(
        tmp_path / "own", modules.Pooling(32), modules.Dense(32, 8, bias=False), modules.Normalize()
    )
    listed = json.loads((folder / "modules.json").read_text())
    for module in listed:
        module["type"] = f"sentence_transformers.models.{module['type'].rpartition('.')[2]}"
    pooling = {"word_embedding_dimension": 16, "pooling_mode_max_tokens": True, "pooling_mode_cls_token": True}
    files = {
        "modules.json": listed,
        "1_Pooling/config.json": pooling | {"pooling_mode_mean_tokens": False},
        "sentence_bert_config.json": {"max_seq_length": 8, "do_lower_case": False},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    for name in ("config_sentence_transformers.json", "3_Normalize/config.json"):
        (folder / name).unlink()
    np.testing.assert_allclose(*unexported(folder), atol=1e-5)


@pytest.mark.parametrize("kind", ["BertModel", "BertForPreTraining", "RobertaForMaskedLM", "LlamaForCausalLM"])
def test_a_bare_text_model_is_pooled_as_by_sentence_transformers(tmp_path, kind):
    folder = bert(tmp_path / "own", getattr(transformers, kind), pad_token_id=0)
    configure(folder, "tokenizer_config.json", model_max_length=20)
    np.testing.assert_allclose(*unexported(folder), atol=1e-4)


def retype(folder, name):
    listed = json.loads((folder / "modules.json").read_text())
    (folder / "modules.json").write_text(json.dumps([*listed[:-1], listed[-1] | {"type": name}]))


DENSE, ENCODER = "2_Dense/config.json", "sentence_bert_config.json"
FAULTS = {
    "own.Step is code of its own": lambda folder: retype(folder, "own.Step"),
    "Pooling, Dense, Router": lambda folder: retype(folder, "sentence_transformers.models.Router"),
    "lacks 2_Dense/model.safetensors": lambda folder: (folder / "2_Dense/model.safetensors").unlink(),
    "do not fit (linear.bias)": lambda folder: configure(folder, DENSE, bias=False),
    "own.Tanh is not one of": lambda folder: configure(folder, DENSE, activation_function="own.Tanh"),
    "sets module_input_name": lambda folder: configure(folder, DENSE, module_input_name="token_embeddings"),
    "its pooling is median": lambda folder: configure(folder, "1_Pooling/config.json", pooling_mode="median"),
    "sets processing_kwargs": lambda folder: configure(folder, ENCODER, processing_kwargs={"text": {"max_length": 4}}),
    "SparseEncoder": lambda folder: configure(folder, "config_sentence_transformers.json", model_type="SparseEncoder"),
    "leave out (linear.weight)": lambda folder: reweigh(folder, lambda old: old | {"linear.weight": torch.ones(2)}),
    "would be random": lambda folder: configure(folder, num_hidden_layers=2),
}


@pytest.mark.parametrize("words", FAULTS)
def test_an_embedding_that_cannot_be_matched_is_refused(tmp_path, words):
    FAULTS[words](folder := sentence_model(tmp_path / "own"))
    assert words in refusal(folder)


@pytest.mark.parametrize("has_pooler", [True, False])
def test_an_image_encoder_uses_its_pooler_only_if_that_was_saved(tmp_path, has_pooler):
    torch.manual_seed(0)
    config = transformers.ViTConfig(image_size=32, patch_size=8, initializer_range=0.1, **SIZES)
    (model := transformers.ViTModel(config, add_pooling_layer=has_pooler).eval()).save_pretrained(tmp_path / "own")
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(tmp_path / "own")
    original = from_transformers.load(Checkpoint.find(str(tmp_path / "own")), None)
    pixels = torch.randint(256, (3, 32, 32, 3), dtype=torch.uint8)
    with torch.no_grad():
        found = model(pixels.permute(0, 3, 1, 2) / 127.5 - 1)
        expected = found.pooler_output if has_pooler else found.last_hidden_state.mean(dim=1)
        np.testing.assert_allclose(original.module(pixels), expected, atol=1e-5)
    assert ("pooler_output" in original.pooling) == has_pooler


def test_timm_without_classes_gives_its_pooled_features(tmp_path):
    configure(folder := resnet(tmp_path / "own"), num_classes=0)
    reweigh(folder, lambda old: {name: value for name, value in old.items() if not name.startswith("fc.")})
    model, files = Model.load(converted(folder)), pictures()
    own = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(own))
    with torch.no_grad():
        expected = own(torch.stack([transform(Image.open(io.BytesIO(file)).convert("RGB")) for file in files]))
    assert model.task == "embedding"
    np.testing.assert_allclose(model.forward(decoded(model.inputs, files)).outputs, expected, atol=1e-5)
