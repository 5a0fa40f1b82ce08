"""The yardstick: a plain ONNX Runtime loop with the same decoding, on all cores. It writes nothing."""

import concurrent.futures
import io
import json
import os
from pathlib import Path

import numpy as np
import onnxruntime
import pyarrow.parquet as pq
from PIL import Image
from tokenizers import Tokenizer


def loop(folder, path, way, note):
    """Run the batches one by one on the runtime's own `threads`, or `side by side` with one thread each."""
    options, cores = onnxruntime.SessionOptions(), len(os.sched_getaffinity(0))
    options.intra_op_num_threads = cores if way == "threads" else 1
    session = onnxruntime.InferenceSession(Path(folder, "model.onnx"), options)
    crop, name = json.loads(Path(folder, "tu_model.json").read_text())["crop"], session.get_inputs()[0].name
    records = pq.read_table(path)["image" if crop else "text"].to_pylist()
    if crop:
        size, feed = 8, lambda files: {name: np.stack([_pixels(file, crop["height"]) for file in files])}
    else:  # Sorting by length spares it most of the padding.
        tokenizer = Tokenizer.from_file(str(Path(folder, "tokenizer.json")))
        tokenizer.enable_padding()
        records.sort(key=len)
        names = [wanted.name for wanted in session.get_inputs()]
        size, feed = 16, lambda texts: _tokens(tokenizer.encode_batch(texts), names)
    note(0)
    with concurrent.futures.ThreadPoolExecutor(1 if way == "threads" else cores) as pool:
        batches = (records[start : start + size] for start in range(0, len(records), size))
        list(pool.map(lambda batch: session.run(None, feed(batch)), batches))


def _pixels(file, side):
    image = Image.open(io.BytesIO(file)).convert("RGB")
    size = [int(side * length / min(image.size)) for length in image.size]
    left, top = (round((length - 224) / 2) for length in size)
    return np.asarray(image.resize(size, Image.Resampling.BICUBIC))[top : top + 224, left : left + 224]


def _tokens(encoded, names):
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return {name: np.array([getattr(one, fields[name]) for one in encoded]) for name in names}
