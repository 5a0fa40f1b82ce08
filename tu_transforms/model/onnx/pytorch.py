"""A PyTorch module in memory, which is exported to ONNX and run as that."""

import copy
import inspect
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import onnxscript  # noqa: F401 (The exporter would report its absence without the fix.)
import torch

from tu_transforms.errors import ModelError
from tu_transforms.model.onnx.graph import Graph
from tu_transforms.model.onnx.session import Session
from tu_transforms.model.onnx.unfolding import unfolded
from tu_transforms.model.runtime import first_line

_RECORDS = 2  # The exporter would take a batch of one for a fixed size.
_TRUTHS = {"label", "labels", "target", "targets", "y"}  # Given these, a module returns its loss.

Tensors = dict[str, Any]


def open_module(module: Any, example: Any, output: str | None) -> Session:
    """Export a copy of a module. `example` is a batch of its input, or a dict of batches that holds its inputs."""
    module = copy.deepcopy(getattr(module, "_orig_mod", module)).cpu().eval()
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        program = exported(module, _accepted(module, example))
    return Session(Graph(unfolded(program.model_proto)), output)


def exported(module: Any, tensors: Tensors, open_axes: int = 1, output_names: list[str] | None = None) -> Any:
    """Return the ONNX program of a module whose arguments are those tensors, of any length in their first axes."""
    axes = dict.fromkeys(range(open_axes), torch.export.Dim.DYNAMIC)
    required, optional = _split(module, tensors)
    program = torch.onnx.export(
        module,
        required,
        kwargs=optional,
        input_names=list(tensors),
        output_names=output_names,
        dynamic_shapes=tuple(axes for _ in tensors),
        verbose=False,
    )
    for node in program.model.graph:  # The other notes are stack traces, with the paths of this machine.
        for key in [key for key in node.metadata_props if not key.endswith("name_scopes")]:
            del node.metadata_props[key]
    return program


def _accepted(module: Any, example: Any) -> Tensors:
    """Return the first of the likely inputs on which the module runs."""
    failures = []
    for tensors in _likely_inputs(module, example):
        required, optional = _split(module, tensors)
        try:
            module(*required, **optional)
        except Exception as error:  # The module is the user's own code.
            shapes = ", ".join(str(tuple(tensor.shape[1:])) for tensor in tensors.values())
            failures.append(f" On records of shape {shapes} it fails: {first_line(error)}.")
        else:
            return tensors
    raise ModelError(
        f"The PyTorch module needs an example of its input ({', '.join(_arguments(module))}).{''.join(failures[:1])} "
        "Give the records as arrays of the shape that it takes, or give Model.load(module, example=batch) as the model."
    )


def _likely_inputs(module: Any, example: Any) -> Iterator[Tensors]:
    names = _arguments(module)
    offered = example if isinstance(example, Mapping) else {names[0]: example}
    offered = {name: torch.as_tensor(values) for name, values in offered.items() if values is not None}
    floats = next((weights.dtype for weights in module.parameters()), torch.float32)
    if len(names) > 1:
        choices = [{name: offered[name] for name in names}] if offered.keys() >= set(names) else []
    else:
        batches = [offered[name] for name in sorted(offered, key=lambda name: name not in names)]
        dense = [layer for layer in module.modules() if isinstance(layer, torch.nn.Linear)]
        batches += [torch.zeros(1, layer.in_features) for layer in dense[:1]]
        choices = [{names[0]: batch} for batch in batches if batch.ndim > 1]
    optional = {name: offered[name] for name in _parameters(module) if name in offered.keys() - {*names, *_TRUTHS}}
    for chosen in (required | optional for required in choices):
        zeros = {name: batch.new_zeros(_RECORDS, *batch.shape[1:], device="cpu") for name, batch in chosen.items()}
        masks = {name: batch for name, batch in zeros.items() if name != names[0] and batch.dtype == torch.bool}
        for whole in (floats, torch.int64):  # Whole numbers may be quantities, or the indices of an embedding.
            cast = {name: batch.to(floats if batch.is_floating_point() else whole) for name, batch in zeros.items()}
            if masks:  # Attention would add a mask of numbers to its scores.
                yield cast | masks
            yield cast


def _split(module: Any, tensors: Tensors) -> tuple[tuple[Any, ...], Tensors]:
    """Return the tensors that a call takes by place, and the optional ones, which it takes by name."""
    count = len(_arguments(module))
    return tuple(tensors.values())[:count], dict(list(tensors.items())[count:])


def _parameters(module: Any) -> dict[str, inspect.Parameter]:
    found = inspect.signature(module.forward).parameters.values()
    return {one.name: one for one in found if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)}


def _arguments(module: Any) -> list[str]:
    """Return the names of the arguments that a call must have, or else that of the first."""
    named = [one for one in _parameters(module).values() if one.kind != one.KEYWORD_ONLY]
    required = [one for one in named if one.default is one.empty] or named[:1]
    return [one.name for one in required] or ["x"]
