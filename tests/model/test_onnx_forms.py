"""The forms that exporters, optimisers and caches give an ONNX model, against the plain form or its own library."""

import json
import os
import pickle
import warnings

import numpy as np
import onnx
import pytest
from onnx import helper

from tests.model.onnx_models import graph, mlp
from tests.oracle import scipy_diagram
from tests.support import network, records
from tu_transforms import Model, Reference, Scorer
from tu_transforms.errors import ModelError
from tu_transforms.model.layers import fingerprint
from tu_transforms.records.spec import Crop

X = records(7, 0)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def run(path, x, saved_as=None):
    """Return what ONNX Runtime itself makes of a file, and perhaps save the graph as it optimises it."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(saved_as or "")
    return onnxruntime.InferenceSession(path, options).run(None, {"x": x})[0]


def with_domain(path, domain):
    model = onnx.load(path)
    model.opset_import.append(helper.make_opsetid(domain, 1))
    onnx.save(model, path)
    return path


def assert_same(found, expected, x):
    for one, other in zip(found.diagrams(x).values(), expected.diagrams(x).values(), strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(found.forward(x).probabilities, expected.forward(x).probabilities, atol=1e-5)


@pytest.mark.parametrize(
    "activation",
    [("Relu", []), ("LeakyRelu", [], {"alpha": 0.3}), ("HardSigmoid", [], {"beta": 0.1}), ("Clip", ["low", "high"])],
)
def test_an_optimised_graph_has_the_layers_of_the_plain_one(tmp_path, activation):
    kind, more, *given = activation
    nodes = [("Conv", ["x", "k", "b"], "c"), (kind, ["c", *more], "a", *given), ("Flatten", ["a"], "f")]
    nodes += [("Gemm", ["f", "u", "b"], "g"), (kind, ["g", *more], "h", *given)]
    nodes += [
        ("MatMul", ["h", "v"], "m"),
        ("Mul", ["m", "half"], "s"),
        ("Gemm", ["s", "w"], "z"),
        ("Sigmoid", ["z"], "y"),
    ]
    weights = {"k": normal(3, 1, 2, 2), "b": normal(3), "u": normal(12, 3), "v": normal(3, 4), "w": normal(4, 1)}
    plain = graph(tmp_path / "m.onnx", nodes, weights | {"low": -0.5, "high": 1.0, "half": 0.5}, ["n", 1, 3, 3])
    expected = run(plain, x := normal(5, 1, 3, 3), fused := tmp_path / "fused.onnx")
    assert {"FusedConv", "FusedGemm", "FusedMatMul"} <= {node.op_type for node in onnx.load(fused).graph.node}
    names = ["conv_0", "dense_1", "dense_2", "dense_3"]
    assert_same(model := Model.load(fused, names), Model.load(plain, names), x)
    np.testing.assert_allclose(model.forward(x).probabilities[:, 1:], expected, atol=1e-5)


def test_a_reference_of_format_2_that_lacks_the_fused_layers_gives_its_scores(tmp_path):
    run(mlp(tmp_path / "m.onnx", *network()), X, fused := tmp_path / "fused.onnx")
    last = Model.load(fused).layers[-1]
    reference = Reference.fit(fused, records(600, 1), layers=[last.name], task="classification")
    expected = Scorer(fused, reference).score(X)
    reference.manifest["model"]["layers"][0]["index"] = 0
    reference.manifest["model"]["fingerprint"] = fingerprint([last])
    assert Scorer(fused, reference).score(X) == expected


def test_a_fused_residual_and_a_fused_attention_are_read(tmp_path):
    vendor = {"domain": "com.microsoft"}
    nodes = [("FusedConv", ["x", "k", "b", "x"], "c", vendor | {"activation": "Relu"}), ("Reshape", ["c", "to"], "t")]
    nodes += [("Attention", ["t", "qkv", "bias"], "a", vendor | {"num_heads": 2}), ("Flatten", ["a"], "f")]
    weights = {"k": normal(2, 2, 1, 1), "b": normal(2), "to": [-1, 2, 4], "qkv": normal(4, 12), "bias": normal(12)}
    path = graph(
        tmp_path / "m.onnx", [*nodes, ("MatMul", ["f", "w"], "y")], weights | {"w": normal(8, 3)}, ["n", 2, 2, 2]
    )
    model, x = Model.load(with_domain(path, "com.microsoft")), normal(5, 2, 2, 2)
    assert [layer.shape for layer in model.available_layers] == [(1, 1, 2, 2), (4, 12), (8, 3)]
    np.testing.assert_allclose(model.forward(x).logits, run(path, x), atol=1e-5)


def test_layers_in_a_machines_own_layout_are_refused_by_name(tmp_path):
    nodes = [("Conv", ["x", "k"], "c", {"domain": "com.microsoft.nchwc"}), ("Flatten", ["c"], "f")]
    weights = {"k": normal(8, 1, 1, 1), "w": normal(8, 2)}
    path = graph(tmp_path / "m.onnx", [*nodes, ("MatMul", ["f", "w"], "y")], weights, ["n", 1, 1, 1])
    with pytest.raises(ModelError, match=r"nchwc\.Conv.*as it was exported"):
        Model.load(with_domain(path, "com.microsoft.nchwc"))


def test_layers_inside_nested_functions_are_read(tmp_path):
    plain = mlp(tmp_path / "m.onnx", *network())
    model = onnx.load(with_domain(mlp(tmp_path / "folded.onnx", *network()), "own"))
    gemm, relu, *rest = list(model.graph.node)
    ends, opsets = (list(gemm.input), list(relu.output)), list(model.opset_import)
    inner, outer = (helper.make_node(name, *ends, domain="own") for name in ("Layer", "Block"))
    model.functions.append(helper.make_function("own", "Layer", *ends, [gemm, relu], opsets))
    model.functions.append(helper.make_function("own", "Block", *ends, [inner], opsets))
    model.graph.ClearField("node")
    model.graph.node.extend([outer, *rest])
    onnx.save(model, tmp_path / "folded.onnx")
    assert_same(Model.load(tmp_path / "folded.onnx"), Model.load(plain), X)


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("one_file", [True, False])
def test_weights_may_be_links_into_a_cache(tmp_path, link, one_file):
    for name in ("blobs", "snapshot"):
        (tmp_path / name).mkdir()
    options = {"save_as_external_data": True, "all_tensors_to_one_file": one_file, "size_threshold": 0}
    mlp(tmp_path / "blobs/m.onnx", *network(), location="m.onnx_data", **options)
    for number, file in enumerate(list((tmp_path / "blobs").iterdir())):
        link(file.rename(file.with_name(f"hash{number}")), tmp_path / "snapshot" / file.name)
    model = Model.load(tmp_path / "snapshot/m.onnx")
    for found in (model, pickle.loads(pickle.dumps(model))):
        assert_same(found, Model.load(mlp(tmp_path / "plain.onnx", *network())), X)


def test_a_model_cannot_name_weights_outside_its_folder(tmp_path):
    path = mlp(tmp_path / "m.onnx", *network(), save_as_external_data=True, location="w.data")
    model = onnx.load(path, load_external_data=False)
    for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
        entry.value = entry.value.replace("w.data", "../w.data")
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner/m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match="not beside it"):
        Model.load(tmp_path / "inner/m.onnx")


@pytest.mark.parametrize("names", [["no", "yes"], ["owl", "cat", "emu"]])
@pytest.mark.parametrize("zipmap", [True, False, "columns"])
@pytest.mark.parametrize("wrapper", ["none", "one against the rest", "stack"])
def test_wrapped_mlps_keep_their_probabilities_and_classes_in_every_output_form(tmp_path, wrapper, zipmap, names):
    import skl2onnx
    from sklearn import ensemble, multiclass, neural_network

    x, one = normal(60, 4), neural_network.MLPClassifier((4,), max_iter=5, random_state=0)
    wrappers = {"one against the rest": multiclass.OneVsRestClassifier(one)}
    wrappers["stack"] = ensemble.StackingClassifier([("one", one)], cv=2)
    with warnings.catch_warnings(action="ignore"):
        whole = wrappers.get(wrapper, one).fit(x, np.resize(names, len(x)))
    onnx.save(skl2onnx.to_onnx(whole, x[:1], options={id(whole): {"zipmap": zipmap}}), tmp_path / "m.onnx")
    model = Model.load(tmp_path / "m.onnx")
    assert model.class_names == tuple(whole.classes_)
    np.testing.assert_allclose(model.forward(x).probabilities, whole.predict_proba(x), atol=1e-5)


@pytest.mark.parametrize("pool", ["GlobalAveragePool", "GlobalMaxPool"])
def test_a_convolution_before_a_global_pool_is_the_head(tmp_path, pool):
    nodes = [("Conv", ["x", "body.weight"], "c"), ("Relu", ["c"], "r"), ("Conv", ["r", "head.weight"], "h")]
    nodes += [(pool, ["h"], "p"), ("Flatten", ["p"], "y")]
    body, head = normal(5, 2, 1, 1), normal(3, 5, 1, 1)
    model = Model.load(graph(tmp_path / "m.onnx", nodes, {"body.weight": body, "head.weight": head}, ["n", 2, 1, 1]))
    x = normal(4, 2, 1, 1)
    expected = [scipy_diagram(head[..., 0, 0].T, row) for row in np.maximum(x[..., 0, 0] @ body[..., 0, 0].T, 0)]
    assert list(model.diagrams(x)) == ["head"]
    np.testing.assert_allclose(model.diagrams(x)["head"], expected, atol=1e-5)


@pytest.mark.parametrize(("side", "classes"), [(13, 300), ("any", 3)])
def test_a_head_too_large_or_of_any_size_is_a_dense_layer_on_its_mean_input(tmp_path, side, classes):
    nodes = [("Conv", ["x", "head.weight"], "h"), ("GlobalAveragePool", ["h"], "p"), ("Flatten", ["p"], "y")]
    head, x = normal(classes, 5, 1, 1), normal(2, 5, 13, 13)
    model = Model.load(graph(tmp_path / "m.onnx", nodes, {"head.weight": head}, ["n", 5, side, side]))
    expected = [scipy_diagram(head[..., 0, 0].T, row) for row in x.mean(axis=(2, 3))]
    assert list(model.diagrams(x)) == ["head/mean"]
    np.testing.assert_allclose(model.diagrams(x)["head/mean"], expected, atol=1e-5)


@pytest.mark.parametrize("name", ["", "model.onnx"])
def test_a_folder_of_the_first_converter_keeps_its_task_and_its_crop(tmp_path, name):
    nodes = [("Flatten", ["x"], "f"), ("MatMul", ["f", "w"], "y")]
    graph(tmp_path / "model.onnx", nodes, {"w": normal(12, 2)}, ["n", 2, 2, 3])
    crop = {"method": "bicubic", "height": 3, "width": 3, "keeps_aspect": True}
    stored = {"source": "a/b", "task": "multilabel", "class_names": ["c", "d"], "max_tokens": None, "crop": crop}
    (tmp_path / "tu_model.json").write_text(json.dumps({"format_version": 1} | stored))
    model = Model.load(tmp_path / name)
    assert (model.task, model.class_names) == ("multilabel", ("c", "d"))
    assert model.inputs[0].crop == Crop(**crop, turns_upright=False, rounds_down=False)


def disturbed(path, nodes):
    """A network whose hidden values have `d` added, which the nodes compute from them."""
    whole = [("MatMul", ["x", "u"], "h"), *nodes, ("Add", ["h", "d"], "s"), ("MatMul", ["s", "w"], "y")]
    weights = {"u": normal(4, 6), "w": normal(6, 3), "first": [0], "share": 0.03, "step": 0.005}
    return graph(path, whole, weights, ["n", 4])


def test_rounding_that_goes_with_the_batch_size_is_told_from_a_look_at_other_records(tmp_path):
    by_size = [("Shape", ["x"], "n", {"end": 1}), ("Cast", ["n"], "f", {"to": 1}), ("Mul", ["f", "step"], "e")]
    model = Model.load(disturbed(tmp_path / "m.onnx", [*by_size, ("Mul", ["h", "e"], "d")]))
    assert len(model.layers) == 2
    by_others = [("ReduceMean", ["h", "first"], "m"), ("Mul", ["m", "share"], "d")]
    with pytest.raises(ModelError, match="rest of its batch"):
        Model.load(disturbed(tmp_path / "m.onnx", by_others))


def test_a_layer_whose_large_terms_cancel_passes_the_self_check(tmp_path):
    """A scaler was folded into it."""
    kernel = normal(300, 3)
    weights = {"far": 3e4, "w": kernel, "b": -3e4 * kernel.sum(axis=0)}
    path = graph(tmp_path / "m.onnx", [("Add", ["x", "far"], "s"), ("Gemm", ["s", "w", "b"], "y")], weights, ["n", 300])
    np.testing.assert_array_equal(Model.load(path).layers[0].weights, kernel)
