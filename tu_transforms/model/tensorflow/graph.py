"""A signature as one flat graph, whose inner tensors can be fetched.

Function calls are inlined and nothing is frozen, so variables and lookup tables stay those of the loaded model.
Tensors are named "node:index" throughout.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tu_transforms.model.runtime import SHAPE_SUFFIX

Node = Any  # A NodeDef message.

CALL_OPS = ("PartitionedCall", "StatefulPartitionedCall")
# Branches, loops and variables, as TensorFlow 1 wrote them.
_SCHEDULED_OPS = {"Switch", "RefSwitch", "Enter", "RefEnter", "Variable", "VariableV2"}
_SHAPE_OPS = {"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike"}
_PLUMBING_SCOPE = re.compile(
    r"((Stateful)?PartitionedCall|Tensordot|einsum|MatMul|matmul|convolution|separable_conv2d)(_\d+)?"
)


def node_name(tensor: str) -> str:
    return tensor.partition(":")[0]


def operands(node: Node) -> list[str]:
    """The tensors whose values, and not merely whose shapes, a node reads."""
    return [] if node.op in _SHAPE_OPS else [name for name in node.input if not name.startswith("^")]


def _is_grouped(op: Any) -> bool:
    if op.type != "Conv2D":
        return False
    images, kernel = (tensor.shape for tensor in op.inputs)
    if images.rank is None or kernel.rank is None or kernel[2] is None:
        return True
    return images[1 if op.get_attr("data_format") == b"NCHW" else -1] != kernel[2]


class FlatGraph:
    """The nodes of a signature, with its inputs in the order of `specs`."""

    def __init__(self, signature: Any, specs: Mapping[str, Any]) -> None:
        # Tracing a call of our own fixes the order of the inputs, which differs between kinds of export.
        call = tf.function(lambda *values: signature(**dict(zip(specs, values, strict=True))), autograph=False)
        traced = call.get_concrete_function(*(tf.TensorSpec(spec.shape, spec.dtype) for spec in specs.values()))
        definition = traced.graph.as_graph_def()
        self._specs = [tf.TensorSpec([None, *spec.shape[1:]], spec.dtype) for spec in specs.values()]
        self._placeholders = [tensor.name for tensor in traced.inputs]
        self._captured = traced.captured_inputs
        self._versions = definition.versions
        self._op_definition = traced.graph.op_def_for_type
        self._functions = {function.signature.name: function for function in definition.library.function}
        self._aliases: dict[str, str] = {}
        self.nodes: dict[str, Node] = {}
        for node in definition.node:
            self._add(node, node.name, [name if ":" in name or name[0] == "^" else f"{name}:0" for name in node.input])
        for node in self.nodes.values():
            node.input[:] = [self._resolve(name) for name in node.input]
        self.inputs = self._placeholders[: len(specs)]
        self.outputs = {name: self._resolve(tensor.name) for name, tensor in sorted(traced.structured_outputs.items())}
        self.output_specs = {
            name: tf.TensorSpec(tensor.shape, tensor.dtype)
            for name, tensor in sorted(traced.structured_outputs.items())
        }

    def producer(self, tensor: str) -> Node:
        return self.nodes[node_name(tensor)]

    def ancestors(self, tensor: str, stop: Callable[[Node], bool] = lambda node: False) -> list[Node]:
        """The nodes that a tensor's value comes from, in forward order, not looking behind those that `stop`."""
        order: list[Node] = []
        seen: set[str] = set()
        stack = [(self.producer(tensor), False)]
        while stack:
            node, finished = stack.pop()
            if finished:
                order.append(node)
            elif node.name not in seen:
                seen.add(node.name)
                stack.append((node, True))
                if not stop(node):
                    stack.extend((self.producer(name), False) for name in reversed(operands(node)))
        return order

    def upstream(self, node: Node) -> set[str]:
        """The tensors that a node's value comes from."""
        return {tensor for ancestor in self.ancestors(f"{node.name}:0") for tensor in operands(ancestor)}

    def captured(self, tensor: str) -> Any:
        """The loaded variable or table that a tensor stands for, or None."""
        return dict(zip(self._placeholders[len(self.inputs) :], self._captured, strict=True)).get(tensor)

    def apply_again(self, node: Node, tensor: str) -> str:
        """Add a copy of `node` with `tensor` as its first input, and return the copy's output."""
        name = f"{node_name(tensor)}/again/{node.op}"
        self.nodes[name] = tf.compat.v1.NodeDef(name=name, op=node.op, input=[tensor, *node.input[1:]], attr=node.attr)
        return f"{name}:0"

    def bodies(self, nodes: Iterable[Node]) -> Iterator[Any]:
        """The functions that loops and branches among `nodes` run, at any depth, each once."""
        pending, seen = list(nodes), set()
        while pending:
            for attribute in pending.pop().attr.values():
                for name in (attribute.func.name, *(function.name for function in attribute.list.func)):
                    if name in self._functions and name not in seen:
                        seen.add(name)
                        pending.extend(self._functions[name].node_def)
                        yield self._functions[name]

    def trace(self, fetches: Sequence[str]) -> Callable[..., list[Any]]:
        """One function from the inputs, with any number of records, to the tensors `fetches`."""
        definition = tf.compat.v1.GraphDef(node=self.nodes.values(), versions=self._versions)
        definition.library.function.extend(self.bodies(self.nodes.values()))

        def run(*values: Any) -> list[Any]:
            bound = [tf.identity(value) for value in (*values, *self._captured)]
            input_map = dict(zip(self._placeholders, bound, strict=True))
            names = [name.removesuffix(SHAPE_SUFFIX) for name in fetches]
            tensors = tf.graph_util.import_graph_def(definition, input_map, names, name="model")
            pairs = zip(fetches, tensors, strict=True)
            results = [tf.shape(tensor) if name.endswith(SHAPE_SUFFIX) else tensor for name, tensor in pairs]
            # A grouped convolution fails once fused with its bias, and one whose output is fetched is not fused.
            return results + [op.outputs[0] for op in tensors[0].graph.get_operations() if _is_grouped(op)]

        function = tf.function(run, autograph=False).get_concrete_function(*self._specs)
        executor = self._executor()

        def call(*values: Any) -> list[Any]:
            # Calling the function itself would check the arguments, which takes longer than a small model does.
            with tf.experimental.function_executor_type(executor):
                return function.inference_fn.call_flat(*values, *function.captured_inputs)[: len(fetches)]

        return call

    def _executor(self) -> str:
        """Choose the caller's own thread, which saves waking another, unless the graph needs a scheduler."""
        on_cpu = all(device.device_type == "CPU" for device in tf.config.list_logical_devices())
        plain = on_cpu and not any(node.op in _SCHEDULED_OPS for node in self.nodes.values())
        return "SINGLE_THREADED_EXECUTOR" if plain else ""

    def _add(self, node: Node, name: str, inputs: list[str]) -> None:
        called = node.attr["f"].func.name if node.op in CALL_OPS else node.op
        if called in self._functions:
            self._inline(self._functions[called], name, inputs)
            return
        if node.op == "IdentityN":  # Custom gradients tie unrelated tensors together with it.
            self._aliases.update({f"{name}:{index}": tensor for index, tensor in enumerate(inputs)})
        # Attributes with an underscore hold shapes, placement and compilation hints that belong to the old graph.
        attributes = {key: value for key, value in node.attr.items() if not key.startswith("_")}
        self.nodes[name] = tf.compat.v1.NodeDef(name=name, op=node.op, input=inputs, attr=attributes)

    def _inline(self, function: Any, scope: str, inputs: list[str]) -> None:
        arguments = {argument.name: inputs[index] for index, argument in enumerate(function.signature.input_arg)}
        body = {node.name: node for node in function.node_def}

        def rename(reference: str) -> str:
            if reference.startswith("^"):
                inner = reference[1:]
                return f"^{node_name(arguments[inner])}" if inner in arguments else f"^{scope}/{inner}"
            if reference in arguments:
                return arguments[reference]
            inner, output, index = reference.split(":")
            return f"{scope}/{inner}:{self._first_index(body[inner], output) + int(index)}"

        for node in body.values():
            self._add(node, f"{scope}/{node.name}", [rename(reference) for reference in node.input])
        for index, result in enumerate(function.signature.output_arg):
            self._aliases[f"{scope}:{index}"] = rename(function.ret[result.name])
        effects = [f"^{scope}/{name}" for name in function.control_ret.values()]
        self.nodes[scope] = tf.compat.v1.NodeDef(name=scope, op="NoOp", input=effects)

    def _first_index(self, node: Node, output: str) -> int:
        """Where a named output, which may be a list of tensors, starts among all the outputs of a node."""
        definition = self._functions[node.op].signature if node.op in self._functions else self._op_definition(node.op)
        index = 0
        for result in definition.output_arg:
            if result.name == output:
                break
            if result.number_attr:
                index += node.attr[result.number_attr].i
            elif result.type_list_attr:
                index += len(node.attr[result.type_list_attr].list.type)
            else:
                index += 1
        return index

    def _resolve(self, tensor: str) -> str:
        while tensor in self._aliases:
            tensor = self._aliases[tensor]
        return tensor


def scope(path: str) -> str:
    """The innermost scope that the model's author named, or "" if there is none."""
    scopes = [part for part in path.split("/")[:-1] if not _PLUMBING_SCOPE.fullmatch(part)]
    return scopes[-1] if scopes else ""
