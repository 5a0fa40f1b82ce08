"""Flags and drift alarms for a trained classifier, from the topology of its activations.

Names are imported on first use, so that reading alerts never loads TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tu_transforms.beam.build_reference import BuildReference as BuildReference
    from tu_transforms.beam.detect_shift import DetectShift as DetectShift
    from tu_transforms.beam.handler import TUModelHandler as TUModelHandler
    from tu_transforms.beam.score import Score as Score
    from tu_transforms.connectors.alerts import Alert as Alert
    from tu_transforms.connectors.alerts import read_alerts as read_alerts
    from tu_transforms.errors import TuDriftError as TuDriftError
    from tu_transforms.model.model import Model as Model
    from tu_transforms.monitor import Monitor as Monitor
    from tu_transforms.reference import Reference as Reference
    from tu_transforms.scorer import Scorer as Scorer
    from tu_transforms.topology.dense import DenseGraph as DenseGraph

_HOMES = {
    "Alert": "connectors.alerts",
    "BuildReference": "beam.build_reference",
    "DenseGraph": "topology.dense",
    "DetectShift": "beam.detect_shift",
    "Model": "model.model",
    "Monitor": "monitor",
    "Reference": "reference",
    "Score": "beam.score",
    "Scorer": "scorer",
    "TUModelHandler": "beam.handler",
    "TuDriftError": "errors",
    "read_alerts": "connectors.alerts",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
