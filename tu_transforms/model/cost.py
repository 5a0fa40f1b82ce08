"""What the diagrams of each layer cost per record, found within a few seconds."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tu_transforms.model.layers import Layer

_BUDGET_SECONDS = 3.0
_SAMPLE_EDGES = 4_000_000
_MAX_RECORDS = 64


@dataclass(frozen=True)
class Cost:
    """Seconds per record on one core. An estimate is scaled by edges, from part of the layer or from other layers."""

    seconds: float
    estimated: bool


def measure_costs(layers: Sequence[Layer]) -> dict[str, Cost]:
    """The cost of each layer on random rectified inputs, by name."""
    compiled = {_form(layer): layer for layer in sorted(layers, key=lambda layer: -layer.edges)}
    for layer in compiled.values():
        _time(_sample(layer))  # The first call may compile.
    deadline = time.perf_counter() + _BUDGET_SECONDS
    rates: dict[tuple[str, bool], list[float]] = {form: [] for form in compiled}
    costs = {}
    for layer in sorted(layers, key=lambda layer: not layer.default):
        known = rates[_form(layer)]
        if known and time.perf_counter() > deadline:
            costs[layer.name] = Cost(float(np.median(known)) * layer.edges, estimated=True)
        else:
            sample = _sample(layer)
            known.append(_time(sample) / sample.edges)
            costs[layer.name] = Cost(known[-1] * layer.edges, estimated=sample.edges < layer.edges)
    return costs


def _form(layer: Layer) -> tuple[str, bool]:
    return layer.kind, layer.sees_vector


def _sample(layer: Layer) -> Layer:
    """The layer, or a part of it with about `_SAMPLE_EDGES` edges."""
    share = _SAMPLE_EDGES / layer.edges
    if share >= 1:
        return layer
    if layer.geometry:
        height, width, channels = layer.input_shape
        rows = min(height, max(layer.geometry.reach(layer.shape, 0), round(height * math.sqrt(share))))
        columns = min(width, max(layer.geometry.reach(layer.shape, 1), round(width * share * height / rows)))
        return replace(layer, input_shape=(rows, columns, channels))
    side = math.sqrt(min(1, _SAMPLE_EDGES / layer.weights.size))
    weights = layer.weights[: math.ceil(layer.shape[0] * side), : math.ceil(layer.shape[1] * side)]
    positions = () if layer.sees_vector else (math.ceil(layer.positions * share),)
    return replace(layer, shape=weights.shape, weights=weights, input_shape=(*positions, len(weights)))


def _time(layer: Layer) -> float:
    graph = layer.activation_graph()
    records = min(_MAX_RECORDS, max(1, _SAMPLE_EDGES // layer.edges) * (8 if layer.sees_vector else 1))
    x = np.random.default_rng(0).standard_normal((records, *layer.input_shape), np.float32).clip(min=0)
    start = time.thread_time()
    graph.diagrams(x)
    return (time.thread_time() - start) / records
