"""Models from the Hugging Face hub and from PyTorch, against their own libraries. It needs the `torch` extra."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from sklearn.datasets import load_sample_images

from tests.hub.checkpoints import bert, converted, refusal
from tests.oracle import scipy_diagram
from tests.support import Output, tu
from tu_transforms import Model, Scorer

BERT, RESNET = "distilbert/distilbert-base-uncased-finetuned-sst-2-english", "timm/resnet18.a1_in1k"
RANDOM = np.random.default_rng(0)


def convert(source, folder):
    command = [sys.executable, "-m", "tu_pipelines", "convert", source, "--output", folder]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    assert "leaked" not in done.stderr
    return folder


def without_pytorch(*arguments):
    script = "import sys, atexit; atexit.register(lambda: print({'torch', 'tensorflow'} & set(sys.modules)))\n"
    script += "from tu_pipelines import cli; cli.main()"
    assert subprocess.check_output([sys.executable, "-c", script, *map(str, arguments)], text=True).endswith("set()\n")


def reviews(count):
    parts = (
        ["the film", "this comedy", "her second movie", "the plot", "a sequel that nobody asked for"],
        ["is", "seems", "turns out to be", "was never"],
        ["dull", "moving", "a delight", "far too long", "clever, warm and funny", "a mess from start to finish"],
        [".", "!", ", all in all.", ", and so is the music."],
    )
    return [" ".join(RANDOM.choice(choices) for choices in parts) for _ in range(count)]


def photos(folder, count, gain=1.0):
    """Write random parts of scikit-learn's two photographs, of many sizes."""
    folder.mkdir(parents=True, exist_ok=True)
    for number, whole in enumerate(load_sample_images().images * (count // 2)):
        top, left, height, width = *RANDOM.integers(120, size=2), *RANDOM.integers(150, 300, size=2)
        part = (whole[top : top + height, left : left + width] * gain).astype(np.uint8)
        Image.fromarray(part).save(folder / f"{gain}-{number}.jpg")
    return sorted(folder.iterdir())


def test_distilbert_from_a_csv_to_an_alarm_with_its_class_names(tmp_path):
    folder = convert(BERT, tmp_path / "model")
    logs = [f"ERROR {code}: connection to db-{code % 7} timed out" for code in range(60)]
    for name, texts in (("train", reviews(250)), ("held", reviews(250)), ("live", reviews(60) + logs)):
        (tmp_path / f"{name}.csv").write_text("text\n" + "".join(f'"{text}"\n' for text in texts))
    inputs = ["--input", tmp_path / "train.csv", "--calibration", tmp_path / "held.csv"]
    without_pytorch("reference", "--model", folder, *inputs, "--output", tmp_path / "ref")
    flags = ["--reference", tmp_path / "ref", "--input", tmp_path / "live.csv", "--window", 60]
    without_pytorch("monitor", "--model", folder, *flags, "--output", tmp_path / "out")
    assert [row["shifted"] for row in Output(tmp_path / "out").windows] == [False, True]
    tu("report", tmp_path / "out", "--input", tmp_path / "live.csv")
    page = (tmp_path / "out/report.html").read_text()
    assert "class NEGATIVE" in page
    assert any(text in page for text in logs)

    texts, scorer = [*reviews(6), "Ünïcode 🙂", "so long " * 900], Scorer(folder, tmp_path / "ref")
    together = scorer.score({"text": texts}).to_pylist()
    for text, row, theirs in zip(
        texts, together, transformers.pipeline(model=BERT)(texts, truncation=True), strict=True
    ):
        assert scorer.model.class_names[row["predicted_class"]] == theirs["label"]
        assert row["confidence"] == pytest.approx(theirs["score"], abs=1e-4)
        assert row["score"] == pytest.approx(scorer.score({"text": [text]})["score"][0].as_py(), rel=1e-3)


def test_resnet_from_folders_of_jpegs_to_an_alarm(tmp_path):
    folder = convert(RESNET, tmp_path / "model")
    photos(tmp_path / "train", 120), photos(tmp_path / "held", 120), photos(tmp_path / "live", 40)
    live = photos(tmp_path / "live", 40, gain=0.3)
    inputs = ["--input", tmp_path / "train", "--calibration", tmp_path / "held"]
    without_pytorch("reference", "--model", folder, *inputs, "--output", tmp_path / "ref")
    flags = ["--reference", tmp_path / "ref", "--input", tmp_path / "live", "--window", 40]
    without_pytorch("monitor", "--model", folder, *flags, "--output", tmp_path / "out")
    output = Output(tmp_path / "out")
    assert [row["shifted"] for row in output.windows] == [True, False]
    assert output.alerts[0]["data"]["column"] in ("brightness", "contrast")

    model = timm.create_model(f"hf-hub:{RESNET}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.no_grad():
        theirs = model(torch.stack([transform(Image.open(path)) for path in live])).softmax(dim=1).max(dim=1)
    assert output.scores["predicted_class"] == theirs.indices.tolist()
    np.testing.assert_allclose(output.scores["confidence"], theirs.values, atol=1e-3)


@pytest.mark.parametrize("kind", ["ViT", "ConvNext"])
def test_a_local_image_model_of_transformers(tmp_path, kind):
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    sizes = sizes if kind == "ViT" else {"hidden_sizes": [8, 8, 16, 16], "depths": [1] * 4}
    config = getattr(transformers, f"{kind}Config")(id2label={0: "day", 1: "night", 2: "fog"}, **sizes)
    getattr(transformers, f"{kind}ForImageClassification")(config).save_pretrained(tmp_path / "own")
    size = {"height": 224, "width": 224} if kind == "ViT" else {"shortest_edge": 224}
    getattr(transformers, f"{kind}ImageProcessor")(size=size).save_pretrained(tmp_path / "own")
    model = Model.load(converted(tmp_path / "own"))
    assert model.class_names == ("day", "night", "fog")
    assert len(model.inner) == 4


def test_what_cannot_be_converted_says_why(tmp_path):
    assert "lacks config.json" in refusal(tmp_path)
    assert "fine-tuned to classify" in refusal(bert(tmp_path / "own", transformers.BertForQuestionAnswering))


def test_the_manuals_export_lines(tmp_path, monkeypatch):
    (lines,) = re.findall(
        r"```python\n(import torch\n.*?)```", (Path(__file__).parents[2] / "docs/models.md").read_text(), re.S
    )
    layers = [
        torch.nn.Conv1d(2, 4, 3),
        torch.nn.BatchNorm1d(4),
        torch.nn.Flatten(),
        torch.nn.Dropout(),
        torch.nn.Linear(24, 3),
    ]
    model, example = torch.nn.Sequential(*layers), torch.randn(2, 2, 8)
    monkeypatch.chdir(tmp_path)
    exec(lines, {"model": model, "example": example})
    loaded, x = Model.load("model.onnx", ["0", "4"]), torch.randn(5, 2, 8)
    with torch.no_grad():
        np.testing.assert_allclose(loaded.forward(x.numpy()).logits, model(x), atol=1e-5)
        expected = [scipy_diagram(model[4].weight.T, row) for row in model[:4](x)]
    np.testing.assert_allclose(loaded.diagrams(x.numpy())["4"], expected, atol=1e-5)
