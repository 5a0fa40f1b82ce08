"""A fitted multilayer perceptron of scikit-learn, alone or at the end of a pipeline.

The pipeline's own steps prepare the records, so any step will do. The network then runs in NumPy, layer by layer.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse, special
from sklearn.compose import ColumnTransformer
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline

from tu_transforms.errors import ModelError, RecordError
from tu_transforms.model.head import Head
from tu_transforms.model.runtime import SHAPE_SUFFIX, OutputSpec, Runtime, Tap, as_text, first_line
from tu_transforms.model.sites import Product, Site
from tu_transforms.records.spec import InputSpec
from tu_transforms.settings import CLASSIFICATION, MULTILABEL, REGRESSION

_MATRIX, _TEXT, _OUTPUT = "X", "text", "output"
_PRODUCT = Product("...ij", "...jk", "...ik", summed="j", kept="k")
_ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "identity": np.asarray,
    "relu": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
    "logistic": special.expit,
    "softmax": lambda x: special.softmax(x, axis=1),
    "exp": np.exp,
}


class Perceptron(Runtime):
    """A copy of the estimator, which further training leaves as it is.

    It has the inputs of its export to ONNX: one for each column if steps tell columns apart, and else one matrix.
    """

    def __init__(self, estimator: Any) -> None:
        self._estimator = copy.deepcopy(getattr(estimator, "best_estimator_", estimator))
        *self._steps, self._network = _steps(self._estimator)
        _require_network(self._network)
        self._take_inputs((*self._steps, self._network)[0])
        self._take_outputs(self._network)
        names = [f"dense_{index}" for index in range(len(self._network.coefs_))]
        self._sites = [
            Site(name, "dense", _PRODUCT, f"{name}/input", f"{name}/kernel", f"{name}/output", bias=(f"{name}/bias", 1))
            for name in names
        ]
        self.sites = list(self._sites)
        self.head = Head(_OUTPUT, self._kind, _OUTPUT, self._sites[-1].output)

    def _take_inputs(self, first: Any) -> None:
        self._has_names = hasattr(first, "feature_names_in_")
        self._takes_texts = hasattr(first, "build_analyzer")
        if self._has_names:
            self._columns = list(first.feature_names_in_)
        elif self._takes_texts:
            self._columns = [_TEXT]
        else:
            self._columns = list(range(first.n_features_in_))
        self._known = _known_values(self._estimator, self._columns)
        texts = {column for column, values in self._known.items() if isinstance(values[0], str)}
        if texts and not (self._has_names or self._takes_texts):
            raise ModelError("The pipeline encodes text in columns that have no names. Fit it on a pandas frame.")
        selects = self._has_names and isinstance(first, ColumnTransformer)
        if selects:
            used = {column for _, columns in _branches(first, self._columns) for column in columns}
            self._columns = [column for column in self._columns if column in used]
        self._is_matrix = not (selects or texts)
        if self._is_matrix:
            self.inputs = (InputSpec(_MATRIX, "float64", (len(self._columns),)),)
            self.features = tuple(self._columns) if self._has_names else ()
        else:
            self.inputs = tuple(InputSpec(name, "string" if name in texts else "float64", ()) for name in self._columns)

    def _take_outputs(self, network: Any) -> None:
        self._kind: Any
        width = network.n_outputs_
        if isinstance(network, MLPRegressor):
            self.task, self._kind = REGRESSION, "logits"
        elif network.out_activation_ == "logistic" and width > 1:
            self.task, self._kind = MULTILABEL, "sigmoid"
        else:
            self.task, self._kind = CLASSIFICATION, "softmax"
            self.class_names = tuple(map(str, network.classes_))
            width = max(width, 2)
        self.outputs = (OutputSpec(_OUTPUT, "float64", (width,)),)

    def recipes(self) -> Iterator[int | None]:
        """A recipe is the value of all numbers, or None for random ones."""
        return iter([None, 1, 0])

    def resized(self, recipe: int | None) -> list[int | None]:
        return []

    def make(self, recipe: int | None, count: int) -> list[np.ndarray]:
        random = np.random.default_rng(0)
        columns = []
        for column in self._columns:
            if column in self._known:
                values = random.choice(np.array(self._known[column], object), count)
            else:
                values = random.random(count) if recipe is None else np.full(count, recipe)
            columns.append(values if isinstance(values[0], str) else values.astype(np.float64))
        return [np.stack(columns, axis=1)] if self._is_matrix else columns

    def probes(self) -> "Perceptron":
        return self

    def call(self, arrays: Sequence[np.ndarray], output: str) -> np.ndarray:
        predict = self._estimator.predict if self.task == REGRESSION else self._estimator.predict_proba
        return np.reshape(predict(self._records(arrays)), (len(arrays[0]), -1))

    def tap(self, fetches: Sequence[str]) -> Tap:
        def run(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
            tensors = self._tensors(arrays)
            shapes = {name + SHAPE_SUFFIX: np.array(value.shape) for name, value in tensors.items()}
            return list(map((tensors | shapes).__getitem__, fetches))

        return run

    def _tensors(self, arrays: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        network = self._network
        x = self._prepared(arrays)
        tensors: dict[str, np.ndarray] = {}
        with np.errstate(all="ignore"):
            for site, kernel, bias in zip(self._sites, network.coefs_, network.intercepts_, strict=True):
                scores = x @ kernel + bias
                tensors |= {site.input: x, site.kernel: kernel, f"{site.name}/bias": bias, site.output: scores}
                x = _ACTIVATIONS[network.activation](scores)
            output = _ACTIVATIONS[network.out_activation_](scores)
        if self.task == CLASSIFICATION and output.shape[1] == 1:
            output = np.hstack([1 - output, output])
        return tensors | {_OUTPUT: output}

    def _prepared(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        x = self._records(arrays)
        try:
            for step in self._steps:
                x = step.transform(x)
            return np.asarray(x.toarray() if sparse.issparse(x) else x, np.float64)
        except Exception as error:  # A step may be the user's own code, and one record must not stop a stream.
            raise RecordError(f"The model failed: {first_line(error)}") from error

    def _records(self, arrays: Sequence[np.ndarray]) -> Any:
        """Return the inputs in the form that the estimator was fitted on."""
        if self._takes_texts:
            return list(map(as_text, arrays[0]))
        if not self._has_names:
            return arrays[0].copy()  # A step with copy=False would change the caller's array.
        import pandas

        if self._is_matrix:
            return pandas.DataFrame(arrays[0], columns=self._columns, copy=True)
        columns = dict(zip(self._columns, arrays, strict=True))
        for name, values in columns.items():
            if values.dtype == object:
                gap = next((gap for gap in ("", None) if gap in self._known[name]), np.nan)
                columns[name] = pandas.Series([as_text(text) or gap for text in values], dtype=object)
        return pandas.DataFrame(columns)


def _require_network(last: Any) -> None:
    if not isinstance(last, MLPClassifier | MLPRegressor):
        raise ModelError(
            f"A {type(last).__name__} has no layers to monitor. "
            "Give a fitted MLPClassifier or MLPRegressor, alone or as the last step of a pipeline. "
            "If it wraps several, export it with skl2onnx.to_onnx, and give the file."
        )
    if not hasattr(last, "coefs_"):
        raise ModelError(f"The {type(last).__name__} is not fitted. Call its fit method first.")


def _steps(estimator: Any) -> list[Any]:
    """Return the steps that a prediction goes through, however they are nested."""
    if not isinstance(estimator, Pipeline):
        return [estimator]
    *before, last = [inner for _, step in estimator.steps for inner in _steps(step)]
    return [*(step for step in before if hasattr(step, "transform")), last]


def _branches(transformer: Any, columns: list[Any]) -> Iterator[tuple[Any, list[Any]]]:
    """Yield each part of a ColumnTransformer with the columns that it takes, by name, place or mask."""
    for _, step, chosen in transformer.transformers_:
        if step == "drop":
            continue
        if hasattr(step, "feature_names_in_"):
            yield step, list(step.feature_names_in_)
            continue
        keys = np.atleast_1d(columns[chosen] if isinstance(chosen, slice) else chosen)
        if len(keys):
            own = keys if isinstance(keys[0], str) else np.array(columns, object)[keys]
            yield step, own.tolist()


def _known_values(estimator: Any, columns: list[Any]) -> dict[Any, list[Any]]:
    """Return values that the encoders know for each encoded column. They show which columns hold text."""
    known: dict[Any, list[Any]] = {}
    for step in _steps(estimator):
        columns = list(getattr(step, "feature_names_in_", columns))
        if isinstance(step, ColumnTransformer):
            for branch, own in _branches(step, columns):
                known |= _known_values(branch, own)
            break
        if hasattr(step, "build_analyzer"):
            return {columns[0]: list(getattr(step, "vocabulary_", ["word"]))[:100]}
        if len(getattr(step, "categories_", ())) == len(columns):
            return {column: values.tolist() for column, values in zip(columns, step.categories_, strict=True)}
    return known
