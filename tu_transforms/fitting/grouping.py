"""What the search for groups needs to know of texts, images and vectors. In a table the columns say what is new."""

from collections.abc import Sequence

import numpy as np

from tu_transforms.detectors.features import Arrays
from tu_transforms.detectors.fit import Fit
from tu_transforms.detectors.measures import sketches
from tu_transforms.detectors.sample import Sample
from tu_transforms.drift.cells import Column
from tu_transforms.drift.groups import candidates, words
from tu_transforms.fitting.watching import columns as watching
from tu_transforms.fitting.watching import fields
from tu_transforms.model.model import Model
from tu_transforms.records.batch import Batch, content_hashes, texts
from tu_transforms.records.layout import Layout
from tu_transforms.records.spec import InputSpec


def places(batch: Batch, rows: np.ndarray, keys: np.ndarray) -> Sample:
    """Return where some training records lie. Their keys choose the same ones for this sample as for the sketches."""
    chunk = batch.chunk
    source = "/".join(chunk.source.split("/")[-2:])
    if chunk.default_ids is None:
        suffixes = chunk.suffixes()
        found = [f"{source}#{chunk.positions[row]}{suffixes[row]}" for row in rows.tolist()]
    else:  # An image's position in its folder changes when another is added.
        found = [f"{source}/{path}" for path in chunk.default_ids.take(rows).to_pylist()]
    return Sample(sketches.RECORDS).add({"key": keys, "place": np.array(found, object)})


def completed(fit: Fit, columns: Sequence[Column], sampled: Arrays) -> Fit:
    """Return a fit with the `places` of its sketches, or without those if its records have turned out to be a table."""
    points = fit.sketches()
    if points is not None and (fit.is_encoded or not any(_is_value(column.key) for column in columns)):
        return Fit(fit.means, fit.arrays | {"sketch_places": sampled["place"][: len(points)]})
    return Fit(fit.means, {name: array for name, array in fit.arrays.items() if not name.startswith(sketches.PREFIX)})


def measure(batch: Batch, rows: np.ndarray, model: Model, columns: Sequence[Column], layout: Layout) -> Arrays:
    """Return the `content` hash of some records, a `fingerprint` that tells copies apart, and any `words`."""
    contents = content_hashes(batch.inputs, rows)
    ids = batch.ids.to_numpy(zero_copy_only=False)[rows]
    found = {"content": contents, "fingerprint": candidates.fingerprints(contents, ids, batch.chunk.source)}
    written = [batch.inputs[spec.name].ravel() for spec in model.inputs if _is_text(spec)]
    if not written:  # A user's function may make the inputs from a text.
        paths = watching.quotable(columns)[1]
        own = (texts(layout.view(batch.chunk).find(path), len(batch.chunk)) for path in paths)
        written = [column.to_numpy(zero_copy_only=False) for column in own]
    if written:
        found["words"] = np.array([words.of_texts(*(column[row] for column in written)) for row in rows], object)
    return found


def _is_text(spec: InputSpec) -> bool:
    return spec.dtype == "string" and spec.shape in ((), (1,)) and not spec.features and not spec.is_image_file


def _is_value(key: str) -> bool:
    return key.startswith(f"{fields.PREFIX}value/") or key.split("/")[1].isdigit()
