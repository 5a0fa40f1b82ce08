"""Tiny checkpoints, and `tu convert` in this process, which spares each test the import of PyTorch."""

import io
import json

import numpy as np
import safetensors.torch
import timm
import torch
import transformers
from PIL import ExifTags, Image

from tests.support import tu
from tu_transforms.records.batch import decode
from tu_transforms.records.chunk import Chunk
from tu_transforms.records.layout import Layout

WORDS = ["good", "bad", "time", "water", "old", "new", "day", "and", "the", "film", "was", "it", "no", "word"]
SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}


def bert(folder, kind=transformers.BertForSequenceClassification, side="right", **settings):
    torch.manual_seed(0)
    vocabulary = {word: index for index, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS])}
    sizes = SIZES | {"vocab_size": len(vocabulary), "max_position_embeddings": 24, "initializer_range": 0.5}
    kind(kind.config_class(**sizes, **settings)).save_pretrained(folder)
    transformers.BertTokenizer(vocab=vocabulary, truncation_side=side).save_pretrained(folder)
    return folder


def resnet(folder, **preparation):
    torch.manual_seed(0)
    model = timm.create_model("test_resnet", num_classes=12)
    folder.mkdir()
    safetensors.torch.save_file(model.state_dict(), folder / "model.safetensors")
    given = {"input_size": [3, 64, 64], "crop_pct": 0.9, "mean": [0.4, 0.5, 0.6], "std": [0.2, 0.3, 0.4]} | preparation
    config = {"architecture": "test_resnet", "num_classes": 12, "pretrained_cfg": given | {"classifier": "fc"}}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def configure(folder, name="config.json", **changes):
    (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | changes, sort_keys=True))


def reweigh(folder, change):
    weights = safetensors.torch.load_file(path := folder / "model.safetensors")
    weights = change({name: value.clone() for name, value in weights.items()})
    safetensors.torch.save_file(weights, path, {"format": "pt"})


def converted(folder, *flags):
    tu("convert", folder, "--output", output := folder.with_name("model"), *flags)
    return output


def refusal(folder):
    said = tu("convert", folder, "--output", output := folder.with_name("model"), status=2).err
    assert not output.exists()
    return said


def pictures():
    """Noise in files of odd sizes, with every EXIF rotation and several kinds of colour."""
    files, random = [], np.random.default_rng(0)
    for turn, mode in enumerate(["RGB", "L", "RGBA", "P", "RGB", "CMYK", "RGB", "RGB"], 1):
        noise = Image.fromarray(random.integers(256, size=(*random.integers(60, 130, size=2), 3), dtype=np.uint8))
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = turn
        noise.convert(mode).save(file := io.BytesIO(), "png" if mode in ("RGBA", "P") else "jpeg", exif=exif)
        files.append(file.getvalue())
    return files


def decoded(specs, files):
    return decode(Chunk("files", {"image": files}, np.arange(len(files))), specs, Layout()).inputs["image"]
