"""Tiny deep models of texts and of images, made-up records for them, and the alerts of a stream of those."""

import numpy as np
import onnx
from scipy import ndimage
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from tests.model.onnx_models import graph
from tu_transforms import Monitor
from tu_transforms.model.model import Model
from tu_transforms.model.package import TOKENIZER, WEIGHTS, Package

LETTERS = list("abcdefghijklmnopqrstuvwxyz")
WORDS = sorted({"".join(np.random.default_rng(seed).choice(LETTERS, 2 + seed % 7)) for seed in range(150)})
WINDOW = 120
_WIDTH = 12


def tokenizer(*, lowercase=True):
    pieces = dict.fromkeys(["[UNK]", *WORDS, *LETTERS, *(f"##{letter}" for letter in LETTERS), *'<>/{}":%'])
    made = Tokenizer(models.WordPiece({piece: index for index, piece in enumerate(pieces)}, unk_token="[UNK]"))
    made.normalizer = normalizers.BertNormalizer(lowercase=lowercase)
    made.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    return made


def text_model(folder):
    """Write a model as `tu convert` does."""
    random, own = np.random.default_rng(0), tokenizer()
    shapes = {"words": (own.get_vocab_size(), _WIDTH), "w": (_WIDTH, _WIDTH), "v": (_WIDTH, 2)}
    weights = {name: random.normal(size=shape) for name, shape in shapes.items()} | {"axes": [1]}
    nodes = [
        ("Gather", ["words", "x"], "e"),
        ("MatMul", ["e", "w"], "z"),
        ("Tanh", ["z"], "h"),
        ("ReduceMean", ["h", "axes"], "m", {"keepdims": 0}),
        ("MatMul", ["m", "v"], "y"),
    ]
    model = onnx.load(graph(folder / WEIGHTS, nodes, weights, ["n", "length"], dtype=onnx.TensorProto.INT64))
    model.graph.input[0].name = model.graph.node[0].input[1] = "input_ids"
    onnx.save(model, folder / WEIGHTS)
    own.save(str(folder / TOKENIZER))
    Package(source="test", task="classification", class_names=("no", "yes"), max_tokens=128).write(folder)
    return folder


def texts(count, seed):
    random = np.random.default_rng(seed)
    return [" ".join(random.choice(WORDS, random.integers(5, 25))) for _ in range(count)]


def image_model(path):
    random = np.random.default_rng(0)
    shapes = {"first": (8, 3, 3, 3), "second": (8, 8, 3, 3), "v": (8, 2)}
    weights = {name: random.normal(size=shape) / 10 for name, shape in shapes.items()}
    nodes = [
        ("Conv", ["x", "first"], "a"),
        ("Relu", ["a"], "b"),
        ("Conv", ["b", "second"], "c", {"strides": [3, 3]}),
        ("Relu", ["c"], "d"),
        ("GlobalAveragePool", ["d"], "e"),
        ("Flatten", ["e"], "f"),
        ("Gemm", ["f", "v", "bias"], "y"),
    ]
    plain = Model.load(graph(path, nodes, weights | {"bias": np.zeros(2)}, ["n", 3, 24, 24]))
    bias = -np.median(plain.forward(images(100, 0)).outputs, axis=0)  # So that both classes occur.
    return graph(path, nodes, weights | {"bias": bias}, ["n", 3, 24, 24])


def images(count, seed):
    """Return smooth reddish pictures from 0 to 1, with their channels first."""
    random = np.random.default_rng(seed)
    waves = ndimage.gaussian_filter(random.normal(size=(count, 4, 24, 24)), 1, axes=(2, 3))
    colours = random.normal([0.55, 0.5, 0.45], 0.04, (count, 3)) + random.normal(0, 0.05, (count, 1))
    pictures = colours[..., None, None] + random.uniform(0.2, 0.5, (count, 1, 1, 1)) * (waves[:, :1] + waves[:, 1:] / 3)
    return pictures.clip(0, 1).astype(np.float32)


def alerts_of(model, reference, windows, **settings):
    """Return the `data` of each alert, with its subject and whether it `fires`."""
    monitor = Monitor(model, reference, **{"window": WINDOW} | settings)
    alerts = [alert for window in windows for alert in monitor.observe(window).alerts] + monitor.close().alerts
    return [alert["data"] | {"subject": alert["subject"], "fires": "firing" in alert["type"]} for alert in alerts]
