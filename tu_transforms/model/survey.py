"""Running a model on made-up records, to read its kernels and to check that its diagrams will be right."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tu_transforms.errors import ModelError, RecordError
from tu_transforms.model.head import Head
from tu_transforms.model.layers import Layer, UnusableLayer
from tu_transforms.model.signature import Signature, Tap
from tu_transforms.model.sites import Site
from tu_transforms.records.spec import InputSpec

_PROBE_RECORDS = 3
_OPEN_AXIS_LENGTHS = (32, 224)

Values = dict[str, np.ndarray]


@dataclass(frozen=True)
class Survey:
    """What the trial runs showed. `batch_size` is set if the model works with no other number of records."""

    classes: int
    layers: tuple[Layer, ...]
    unusable: tuple[UnusableLayer, ...]
    batch_size: int | None


def survey(signature: Signature, head: Head, sites: Sequence[Site]) -> Survey:
    """Sort the sites into usable layers and others, and raise ModelError if the self-check fails."""
    reachable = [site for site in sites if site.obstacle is None]
    if not reachable:
        raise _no_layers([UnusableLayer(site.name, site.kind, site.obstacle or "") for site in sites])
    tensors = (tensor for site in reachable for tensor in (site.input, site.kernel, site.output))
    fetches = list(dict.fromkeys([head.tensor, *tensors]))
    tap = signature.tap(fetches)
    count = signature.batch_size or _PROBE_RECORDS
    probe, results = _first_accepted(tap, signature.inputs, count)
    values = dict(zip(fetches, results, strict=True))
    tolerance = 3e-2 if any(result.dtype.itemsize < 4 for result in results) else 2e-3

    def run(rows: Sequence[int]) -> Values:
        return dict(zip(fetches, tap([array[list(rows)] for array in probe]), strict=True))

    output = values[head.tensor]
    if np.shape(output)[:1] != (count,):
        raise ModelError(f"Output {head.name} does not have one row a record. Export it with the batch axis first.")
    again = run(range(count))
    if not all(_close(again[name], values[name], tolerance / 10) for name in fetches):
        raise ModelError(
            "The model answers differently when given the same records twice, as with dropout left on. "
            "Export it with training=False."
        )
    if not _close(output, signature.call(probe, head.name), tolerance):
        raise _unfaithful("the prediction changes when the layers are read")

    obstacles = {site.name: site.obstacle or _obstacle(site, values, count) for site in sites}
    unusable = tuple(UnusableLayer(site.name, site.kind, why) for site in sites if (why := obstacles[site.name]))
    usable = [site for site in sites if not obstacles[site.name]]
    if not usable:
        raise _no_layers(unusable)
    layers = tuple(_checked_layer(site, values, tolerance) for site in usable)

    def independent(rows: Sequence[int]) -> bool:
        """Whether these rows of the probe give on their own what they gave in the whole of it."""
        try:
            other = run(rows)
        except RecordError:
            return False
        return _close(other[head.tensor], output[list(rows)], tolerance) and all(
            _close(site.orient(other[site.input]), site.orient(values[site.input])[list(rows)], tolerance)
            for site in usable
        )

    any_size = all(independent(rows) for rows in ([0], [count - 1] * (count + 1)))
    if not any_size and not (signature.batch_size and independent([count - 1] * count)):
        raise ModelError(
            "The model's answer for a record depends on the rest of its batch, as with batch normalisation in "
            "training mode. Export it with training=False and the batch axis first."
        )
    return Survey(head.count_classes(output.astype(np.float32)), layers, unusable, None if any_size else count)


def _first_accepted(tap: Tap, specs: Sequence[InputSpec], count: int) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The first probe on which the model gives finite values, and those values."""
    failure = "The model gave NaN or infinity"
    for probe in _probes(specs, count):
        try:
            results = tap(probe)
        except RecordError as error:
            failure = str(error)
            continue
        if all(np.isfinite(result).all() for result in results):
            return probe, results
    raise ModelError(
        f"The model cannot be checked, since it takes none of the made-up records tried. {failure}. "
        "Check its weights, or export a signature that takes decoded features."
    )


def _probes(specs: Sequence[InputSpec], count: int) -> Iterator[list[np.ndarray]]:
    generator = np.random.default_rng(0)
    for length in _OPEN_AXIS_LENGTHS:
        for constant in (None, 1, 0):
            probe = []
            for spec in specs:
                shape = (count, *(length if axis is None else axis for axis in spec.shape))
                draws = generator.random(shape) if constant is None else np.full(shape, constant)
                probe.append(_as_type(draws, spec.dtype))
            yield probe


def _as_type(draws: np.ndarray, dtype: str) -> np.ndarray:
    """Turn numbers in [0, 1] into pixels, into indices that any embedding has, or into digits."""
    if dtype == "string":
        return draws.round().astype(int).astype(str).astype(object)
    if dtype == "uint8" and draws.dtype.kind == "f":
        return (draws * 255).astype(dtype)
    return (draws if "float" in dtype else draws.round()).astype(dtype)


def _obstacle(site: Site, values: Values, count: int) -> str | None:
    if values[site.kernel].ndim != 2:
        return "its kernel is not a plain matrix"
    x = site.orient(values[site.input])
    if len(x) != count or x.size != count * x.shape[-1]:
        return "it is applied at several positions of a record"
    return None


def _checked_layer(site: Site, values: Values, tolerance: float) -> Layer:
    kernel, output = values[site.kernel], values[site.output]
    weights = np.ascontiguousarray(kernel.T if site.kernel_transposed else kernel, np.float32)
    weights.flags.writeable = False
    product = site.orient(values[site.input]).astype(np.float32) @ weights
    if not _close(product, output.swapaxes(-1, -2) if site.output_transposed else output, tolerance):
        raise _unfaithful(f"the output of layer {site.name} is not its input times its kernel")
    return Layer(site.name, site.kind, weights.shape, weights)


def _close(actual: np.ndarray, expected: np.ndarray, tolerance: float) -> bool:
    """Whether two arrays agree, relative to the largest value expected."""
    if actual.shape != expected.shape:
        return False
    if np.array_equal(actual, expected):
        return True
    actual, expected = actual.astype(np.float32), expected.astype(np.float32)
    return bool(np.abs(actual - expected).max() <= tolerance * np.abs(expected).max())


def _unfaithful(finding: str) -> ModelError:
    return ModelError(f"The self-check failed: {finding}. Export the model in float32, without XLA or quantisation.")


def _no_layers(unusable: Sequence[UnusableLayer]) -> ModelError:
    found = "".join(f" {layer.name}: {layer.reason}." for layer in unusable[:5])
    return ModelError(
        f"The model has no dense layer that can be monitored.{found} Export it with at least one dense layer that "
        "sees one vector a record, outside any loop, branch or opaque call such as jax2tf's."
    )
