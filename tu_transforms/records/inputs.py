"""From a chunk's columns to the arrays of a model's inputs."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tu_transforms.errors import InputError
from tu_transforms.records import examples, images, preprocess
from tu_transforms.records.chunk import Chunk, Column, Fault, Faults, cell
from tu_transforms.records.layout import Binding, Layout
from tu_transforms.records.spec import InputSpec
from tu_transforms.records.tensors import to_matrix, to_tensor
from tu_transforms.records.view import View

Inputs = dict[str, np.ndarray]


def model_inputs(view: View, specs: Sequence[InputSpec], layout: Layout) -> tuple[Binding, Inputs, Faults]:
    """Return the columns that were used, an array for each input, and the faults of the rows that have none.

    Only a source that declares its columns, and lacks one, raises InputError.
    """
    chunk = view.chunk
    faults: Faults = {}
    if layout.conversion.preprocess:
        columns, faults = preprocess.apply(layout.conversion.preprocess, layout.records(chunk), chunk, specs)
        view = View(Chunk(chunk.source, columns, chunk.positions), {}, None)
        layout = Layout(conversion=dataclasses.replace(layout.conversion, preprocess=None))
    try:
        if len(specs) == 1 and specs[0].features and view.find(specs[0].name) is None:
            return {specs[0].name: (specs[0].name,)}, *_examples(view, specs[0], layout)
        binding = layout.bind(view, specs)
    except InputError as error:
        if view.chunk.has_schema:
            raise
        return {}, {}, dict.fromkeys(range(len(chunk)), Fault("missing", str(error))) | faults
    inputs = {}
    for spec in specs:
        inputs[spec.name], found = _tensor(view, binding[spec.name], spec, layout, alone=len(specs) == 1)
        faults = found | faults
    return binding, inputs, faults


def _tensor(
    view: View, names: tuple[str, ...], spec: InputSpec, layout: Layout, *, alone: bool = False
) -> tuple[np.ndarray, Faults]:
    conversion, is_float = layout.conversion, "float" in spec.dtype
    found = (view.find(name) if spec.dtype == "string" else view.numbers(name) for name in names)
    columns: list[Column] = [[None] * len(view.chunk) if column is None else column for column in found]
    optional = [layout.may_be_missing(spec.name) or layout.may_be_missing(name) for name in names]
    if len(names) > 1:
        tensor, faults = to_matrix(columns, names, spec, optional)
    elif spec.dtype != "string" and images.holds_images(columns[0]):
        pixels, unreadable = images.decode_column(columns[0], spec, names[0], conversion.resize)
        if is_float and conversion.image_scale is None:
            advice = f"the model takes floats; build the reference with their `image_scale`: {', '.join(images.SCALES)}"
            unreadable = dict.fromkeys(range(len(pixels)), Fault("shape", f"{names[0]}: {advice}"))
        tensor, faults = to_tensor(pixels, spec, names[0])
        faults |= unreadable
    elif spec.is_image_file and not isinstance(columns[0], pa.BinaryArray):
        cells = (cell(columns[0], row) for row in range(len(view.chunk)))
        tensor, faults = to_tensor([images.encoded(value) or value for value in cells], spec, names[0])
    else:
        tensor, faults = to_tensor(columns[0], spec, names[0], allow_missing=optional[0])
    if conversion.image_scale and is_float and (len(spec.shape) > 1 or alone):
        tensor = images.scaled(tensor, spec, conversion.image_scale)
    return tensor, faults


def _examples(view: View, spec: InputSpec, layout: Layout) -> tuple[Inputs, Faults]:
    """Check the columns of the features that a model parses, and serialize them for it."""
    layout.bind(view, [feature for feature in spec.features if feature.required], by_name=True)
    rows: list[dict[str, np.ndarray]] = [{} for _ in range(len(view.chunk))]
    faults: Faults = {}
    for feature in spec.features:
        if (column := view.find(feature.name)) is None and not feature.required:
            continue
        values, found = _tensor(view, (feature.name,), feature, Layout(conversion=layout.conversion))
        for row, features in enumerate(rows):
            if row not in found:
                features[feature.name] = np.asarray(values[row], object if feature.dtype == "string" else feature.dtype)
            elif feature.required or not (found[row].cause == "missing" or _is_empty(column, row)):
                faults.setdefault(row, found[row])
    return {spec.name: np.array([examples.serialize(row) for row in rows], object).reshape(-1, *spec.shape)}, faults


def _is_empty(column: Column | None, row: int) -> bool:
    return column is None or np.size(cell(column, row)) == 0
