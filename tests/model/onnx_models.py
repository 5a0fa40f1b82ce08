"""Small ONNX files, written from plain arrays."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def graph(path, nodes, weights, shape, *, dtype=TensorProto.FLOAT, more_inputs=(), **options):
    """Write a model from the input `x` to the output `y`. A node is (operation, inputs, output, attributes)."""
    made = [helper.make_node(kind, inputs, [output], **dict(*given)) for kind, inputs, output, *given in nodes]
    arrays = {name: np.asarray(value) for name, value in weights.items()}
    tensors = [numpy_helper.from_array(a.astype("f4") if a.dtype == float else a, name) for name, a in arrays.items()]
    inputs = [helper.make_tensor_value_info("x", dtype, shape), *more_inputs]
    whole = helper.make_graph(
        made, "test", inputs, [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)], tensors
    )
    onnx.save(helper.make_model(whole, ir_version=10, opset_imports=[helper.make_opsetid("", 18)]), path, **options)
    return path


def mlp(path, weights, biases, *, ending="Softmax", batch="n", **options):
    """A ReLU network as PyTorch exports it, with the layers dense_0, dense_1 and so on."""
    nodes, arrays, x = [], {}, "x"
    for index, (kernel, bias) in enumerate(zip(weights, biases, strict=True)):
        arrays |= {f"dense_{index}.weight": np.transpose(kernel), f"dense_{index}.bias": bias}
        nodes.append(("Gemm", [x, *list(arrays)[-2:]], f"z{index}", {"transB": 1}))
        is_last = index == len(weights) - 1
        nodes.append((ending if is_last else "Relu", [f"z{index}"], x := "y" if is_last else f"h{index}"))
    return graph(path, nodes, arrays, [batch, len(weights[0])], **options)
