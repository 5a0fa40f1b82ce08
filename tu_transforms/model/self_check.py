"""Reading a model's kernels from runs on made-up records, and checking that its diagrams will be right."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tu_transforms.errors import ModelError, RecordError
from tu_transforms.model.head import Head
from tu_transforms.model.inner import InnerSite
from tu_transforms.model.layers import Layer, UnusableLayer
from tu_transforms.model.runtime import SHAPE_SUFFIX, Runtime
from tu_transforms.model.sites import Convolution, Product, Site, by_record

Values = dict[str, np.ndarray]
Usable = list[tuple[Site, Layer]]
Batches = list[tuple[list[int], Values]]  # Rows of the probe, each with the values for a batch of just those.

_VARIES = "the shape of its input varies between records"
_MIXED = "its input cannot be told apart by record"
_PROBE_RECORDS = 3
_MOST_HEAD_VALUES = 10_000_000  # In the Fréchet means of all classes.
# Another batch size or another set of outputs makes a runtime sum in another order, and a long normalisation magnifies
# that. Runs that differ only in their records round alike, and are held to `ProbeRun.tolerance`.
_REORDERED = 5e-2
_SUM_ROUNDING = 1e-5


class ProbeRun:
    """The first probe on which the model gives finite values, and the `values` of the tensors asked for.

    `constants` are tensors that do not depend on the records, which later runs leave out.
    """

    def __init__(self, runtime: Runtime, tensors: Sequence[str], constants: Sequence[str] = ()) -> None:
        self._tensors = list(dict.fromkeys(tensors))
        self._fetches = list(dict.fromkeys([*tensors, *constants]))
        self._tap, self._probes = runtime.tap(self._fetches), runtime.probes()
        self.count = runtime.batch_size or _PROBE_RECORDS
        failure = "The model gave NaN or infinity"
        for recipe in self._probes.recipes():
            self.recipe, self.probe = recipe, self._probes.make(recipe, self.count)
            try:
                self.values = dict(zip(self._fetches, self._tap(self.probe), strict=True))
            except RecordError as error:
                failure = str(error)
                continue
            if all(np.isfinite(value).all() for value in self.values.values()):
                break
        else:
            raise ModelError(
                f"The model cannot be checked, since it takes none of the made-up records tried. {failure}. "
                "Check its weights, or export a signature that takes decoded features."
            )
        self.tolerance = 3e-2 if any(value.dtype.itemsize < 4 for value in self.values.values()) else 2e-3

    def again(self, rows: Sequence[int]) -> Values | None:
        """The values for a batch of these rows of the probe, or None if the model fails on it."""
        return self._run([array[list(rows)] for array in self.probe])

    def resized(self) -> Iterator[Values]:
        """The values for records of each other size that the model takes."""
        for recipe in self._probes.resized(self.recipe):
            if values := self._run(self._probes.make(recipe, self.count)):
                yield values

    def _run(self, arrays: list[np.ndarray]) -> Values | None:
        try:
            return dict(zip(self._tensors, self._tap(arrays), strict=False))
        except RecordError:
            return None


@dataclass(frozen=True)
class LayerCheck:
    """What the self-check found. `batch_size` is set if the model works with no other number of records."""

    output: np.ndarray
    """The prediction for a few records."""
    inner: tuple[InnerSite, ...]
    """All the layers whose input can be pooled over positions."""
    layers: tuple[Layer, ...]
    sites: dict[str, Site]
    unusable: tuple[UnusableLayer, ...]
    batch_size: int | None
    recipe: object
    """How the records were made up."""
    kernels: tuple[np.ndarray, ...]
    """Those of all sites if none is usable, since nothing else then tells two encoders apart."""


def check_layers(runtime: Runtime, *, is_encoder: bool = False) -> LayerCheck:
    """Sort the sites into usable layers and others, and raise ModelError if the self-check fails.

    Of convolutions, whose activations are large, only the shapes are read. `check_convolutions` does the rest.
    An encoder has no head among its layers, and may have no usable layer at all.
    """
    head, found = runtime.head, runtime.sites
    sites = [site for site in found if isinstance(site, Site)]
    if not sites and not is_encoder:
        raise _no_layers([site for site in found if isinstance(site, UnusableLayer)])
    shapes = {tensor: tensor + SHAPE_SUFFIX for site in sites for tensor in (site.input, site.output)}
    tensors = [head.tensor, *shapes.values()]
    for site in sites:
        tensors += (site.input, site.output) if isinstance(site.form, Product) else site.form.settings
    run = ProbeRun(runtime, tensors, [name for site in sites for name in site.constants])
    _check_prediction(runtime, head, run)
    batch_size, batches = _other_batches(runtime, head, run)
    varying = {
        tensor
        for values in run.resized()
        for tensor, shape in shapes.items()
        if not np.array_equal(values[shape], run.values[shape])
    }

    def read(site: Site) -> tuple[Site, Layer] | str:
        if site.input in varying:
            return _VARIES
        if not isinstance(site.form, Product):
            return _convolution(site, site.form, run, shapes)
        return _dense(site, site.form, run, batches)

    usable, unusable = [], []
    for entry in found:
        result = read(entry) if isinstance(entry, Site) else entry.reason
        if isinstance(result, str):
            unusable.append(UnusableLayer(entry.name, entry.kind, result))
        else:
            usable.append(result)
    if not is_encoder:
        if averaged := _averaged_head(runtime, run, shapes, usable):
            usable.append(averaged)
        elif usable and usable[-1][0].name == found[-1].name and _is_head(usable[-1][1], run, head, usable):
            usable[-1] = usable[-1][0], replace(usable[-1][1], is_head=True)
        if not usable:
            raise _no_layers(unusable)
    # A graph that pads its own texts gives a record more positions in some batches than in others.
    is_padded = any(spec.dtype == "string" for spec in runtime.inputs) and runtime.batches(run.probe) is None
    checked = {site.name: site for site, _ in usable}
    inner = tuple(
        InnerSite(checked.get(site.name, site), index, width)
        for index, site in enumerate(found)
        if isinstance(site, Site) and not (is_padded and site.input in varying)
        if (width := _pooled_width(checked.get(site.name, site), run, batches, shapes))
    )
    layers = tuple(layer for _, layer in usable)
    output = run.values[head.tensor].astype(np.float32)
    kernels = () if layers else tuple(run.values[site.kernel] for site in sites)
    return LayerCheck(output, inner, layers, checked, tuple(unusable), batch_size, run.recipe, kernels)


def _is_head(last: Layer, run: ProbeRun, head: Head, usable: Usable) -> bool:
    """Say whether a model's last layer has a channel for each output, or no dense layer could stand in for it."""
    return last.shape[-1] == run.values[head.tensor][0].size or not any(layer.sees_vector for _, layer in usable)


def _averaged_head(
    runtime: Runtime, run: ProbeRun, shapes: dict[str, str], usable: Usable
) -> tuple[Site, Layer] | None:
    """Return a last convolution as a dense layer on its mean input, if its own graph is too large or varies."""
    site = runtime.sites[-1]
    if not isinstance(site, Site) or isinstance(site.form, Product):
        return None
    found = _convolution(site, site.form, run, shapes)
    if isinstance(found, str) or not _is_head(layer := found[1], run, runtime.head, usable):
        return None
    is_small = any(one is site for one, _ in usable) and layer.size * layer.shape[-1] <= _MOST_HEAD_VALUES
    if is_small or layer.shape[2] != layer.input_shape[2]:  # The second means that its channels are in groups.
        return None
    check_convolutions(runtime, runtime.head, [found])
    name, weights = f"{site.name}/mean", _frozen(layer.weights.sum(axis=(0, 1)))
    return replace(site, name=name, is_averaged=True), Layer(name, "dense", weights.shape, weights, weights.shape[:1])


def _pooled_width(site: Site, run: ProbeRun, batches: Batches, shapes: dict[str, str]) -> int:
    """Return the channels of a layer whose input has several positions a record, and else 0."""
    if not isinstance(site.form, Product):
        shape = site.form.images(np.broadcast_to(0, tuple(run.values[shapes[site.input]]))).shape
        return shape[3] if len(shape) == 4 and shape[0] == run.count and shape[1] * shape[2] > 1 else 0
    try:
        x = site.activations(run.values[site.input], run.count)
        is_own = all(close(site.activations(v[site.input], len(rows)), x[rows], _REORDERED) for rows, v in batches)
    except ValueError:  # Its rows do not divide among the records.
        return 0
    return x.shape[2] if is_own and x.shape[1] > 1 else 0


def check_convolutions(runtime: Runtime, head: Head, chosen: Sequence[tuple[Site, Layer]]) -> None:
    """Raise ModelError unless each convolution, as it was read, gives the output that the model computes."""
    tensors = [head.tensor, *(tensor for site, _ in chosen for tensor in (site.input, site.output))]
    run = ProbeRun(runtime, tensors, [name for site, _ in chosen for name in site.constants])
    rows = [run.count - 1] * run.count
    other = run.again(rows)
    for site, layer in chosen:
        x, y = (site.activations(run.values[tensor], run.count) for tensor in (site.input, site.output))
        if other is None or not close(site.activations(other[site.input], run.count), x[rows], run.tolerance):
            raise ModelError(f"Layer {layer.name} cannot be monitored: {_MIXED}. Choose another with `layers`.")
        found = layer.geometry.convolve(x.astype("f4"), layer.weights) + site.added(run.values) if layer.geometry else y
        if not close(found, y, run.tolerance):
            raise _unfaithful(f"the output of layer {layer.name} is not its input convolved with its kernel")


def _check_prediction(runtime: Runtime, head: Head, run: ProbeRun) -> None:
    output = run.values[head.tensor]
    if np.shape(output)[:1] != (run.count,):
        raise ModelError(f"Output {head.name} does not have one row a record. Export it with the batch axis first.")
    again = run.again(range(run.count))
    if again is None or not all(close(again[name], run.values[name], run.tolerance / 10) for name in again):
        raise ModelError(
            "The model answers differently when given the same records twice, as with dropout left on. "
            "Export it with training=False, or in PyTorch after model.eval()."
        )
    if not close(output, runtime.call(run.probe, head.name), _REORDERED):
        raise _unfaithful("the prediction changes when the layers are read")


def _other_batches(runtime: Runtime, head: Head, run: ProbeRun) -> tuple[int | None, Batches]:
    """The batch size that the model insists on, if any, and other batches in which records keep their prediction."""
    last = run.count - 1
    plans: dict[int | None, list[list[int]]] = {None: [[0], [last] * run.count + [0]]}
    if runtime.batch_size:
        plans[run.count] = [[last] * run.count, [*range(1, run.count), 0]]
    for batch_size, plan in plans.items() if _ignores_neighbours(head, run) else ():
        batches = [(rows, values) for rows in plan if (values := run.again(rows))]
        if len(batches) == len(plan) and all(
            close(values[head.tensor], run.values[head.tensor][rows], _REORDERED) for rows, values in batches
        ):
            return batch_size, batches
    raise ModelError(
        "The model's answer for a record depends on the rest of its batch, as with batch normalisation in "
        "training mode. Export it with training=False and the batch axis first."
    )


def _ignores_neighbours(head: Head, run: ProbeRun) -> bool:
    """Say whether the first record keeps its prediction when only the others of its batch change."""
    values = run.again([0] * run.count)
    if values is None:
        return False
    expected = run.values[head.tensor]
    return close(np.concatenate([values[head.tensor][:1], expected[1:]]), expected, run.tolerance)


def _dense(site: Site, product: Product, run: ProbeRun, batches: Batches) -> tuple[Site, Layer] | str:
    """A checked dense layer, or the reason that it is unusable."""
    matrix = product.matrix(run.values[site.kernel])
    if matrix is None:
        return "its kernel is not a plain matrix"
    weights, x = _frozen(matrix), product.inputs(run.values[site.input])
    expected = product.outputs(run.values[site.output]).reshape(-1, weights.shape[1])
    flat = x.reshape(-1, len(weights)).astype(np.float32) * np.float32(site.factor)
    rounding = _SUM_ROUNDING * float((np.abs(flat) @ np.abs(weights)).max())  # Large terms may cancel.
    if not close(flat @ weights + site.added(run.values), expected, run.tolerance, rounding):
        raise _unfaithful(f"the output of layer {site.name} is not its input times its kernel")
    others = [(rows, product.inputs(values[site.input])) for rows, values in batches]
    outer = _layout(x, others, run, run.tolerance) or _layout(x, others, run, _REORDERED)
    if outer is None:
        return _MIXED
    positions = len(expected) // run.count
    input_shape = (positions, len(weights)) if positions > 1 else (len(weights),)
    return replace(site, outer=outer), Layer(site.name, site.kind, weights.shape, weights, input_shape)


def _layout(x: np.ndarray, others: list[tuple[list[int], np.ndarray]], run: ProbeRun, tolerance: float) -> int | None:
    """The one `outer` of `by_record` under which a record has the same rows in every batch."""
    positions, rest = divmod(math.prod(x.shape[:-1]), run.count)
    if rest or any(other.size != len(rows) * positions * x.shape[-1] for rows, other in others):
        return None
    fitting = [
        outer
        for outer in range(1, positions + 1)
        if positions % outer == 0
        and all(
            close(by_record(other, len(rows), outer), by_record(x, run.count, outer)[rows], tolerance)
            for rows, other in others
        )
    ]
    if len(fitting) > 1:  # The values are too alike to tell, but an axis may have the length of each batch.
        if all(len(rows) == run.count == 1 for rows, _ in others):
            return 1
        axes = [axis for axis in range(x.ndim - 1) if x.shape[axis] == run.count]
        axes = [axis for axis in axes if all(other.shape[axis] == len(rows) for rows, other in others)]
        fitting = [outer for outer in fitting if outer in (math.prod(x.shape[:axis]) for axis in axes)]
    return fitting[0] if len(fitting) == 1 else None


def _convolution(site: Site, form: Convolution, run: ProbeRun, shapes: dict[str, str]) -> tuple[Site, Layer] | str:
    """A convolution whose shapes agree with its settings, or the reason that it is unusable."""
    source, result = (
        form.images(np.broadcast_to(0, tuple(run.values[shapes[tensor]]))).shape for tensor in (site.input, site.output)
    )
    if len(source) != 4 or source[0] != run.count:
        return "it is applied to several images of a record"
    weights = _frozen(form.kernel(run.values[site.kernel]))
    geometry = form.geometry(source[1:], weights.shape, run.values)
    if np.min(geometry.padding) < 0 or geometry.output_shape(source[1:], weights.shape) != result[1:]:
        return "its padding or dilation could not be read"
    return site, Layer(site.name, site.kind, weights.shape, weights, source[1:], geometry)


def _frozen(kernel: np.ndarray) -> np.ndarray:
    weights = np.ascontiguousarray(kernel, np.float32)
    weights.flags.writeable = False
    return weights


def _unfaithful(finding: str) -> ModelError:
    return ModelError(f"The self-check failed: {finding}. Export the model in float32, without XLA or quantisation.")


def _no_layers(unusable: Sequence[UnusableLayer]) -> ModelError:
    found = "".join(f" {layer.name}: {layer.reason}." for layer in unusable[:5])
    return ModelError(
        f"The model has no layer that can be monitored.{found} Export it with at least one dense layer or "
        "convolution of a fixed shape, outside any loop, branch or opaque call such as jax2tf's."
    )


def close(actual: np.ndarray, expected: np.ndarray, tolerance: float, rounding: float = 0) -> bool:
    """Whether two arrays agree, relative to the largest value expected, and but for an absolute `rounding`."""
    if actual.shape != expected.shape:
        return False
    if np.array_equal(actual, expected):
        return True
    actual, expected = actual.astype(np.float32), expected.astype(np.float32)
    return bool(np.abs(actual - expected).max() <= tolerance * np.abs(expected).max() + rounding)
