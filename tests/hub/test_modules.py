"""PyTorch modules in memory, against their own outputs. It needs the `torch` extra."""

import pickle

import numpy as np
import pandas
import pytest
import torch
from torch import nn

from tests.support import records
from tu_transforms import Model, Reference, Scorer
from tu_transforms.errors import ModelError

RANDOM = np.random.default_rng(0)
# Trained logits reach 20, where one step of a float32 is 2e-6, and the two runtimes add in different orders.
ROUNDING = {"rtol": 1e-5, "atol": 1e-5}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def trained(module, *inputs):
    """Teach it for a moment to tell the records apart by their first value, and return their labels."""
    labels = (inputs[-1].flatten(1)[:, 0] > inputs[-1].flatten(1)[:, 0].median()).long()
    optimiser = torch.optim.Adam(module.parameters(), 0.02)
    for _ in range(150):
        optimiser.zero_grad()
        nn.functional.cross_entropy(module(*inputs), labels).backward()
        optimiser.step()
    return labels.numpy()


def test_a_module_in_training_mode_is_left_so_and_its_export_is_the_same_model(tmp_path):
    module = nn.Sequential(nn.Linear(12, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(), nn.Linear(16, 3))
    labels = trained(module, torch.tensor(x := records(1500, 1)))
    before = {name: value.clone() for name, value in module.state_dict().items()}
    rows = pandas.DataFrame(x.astype(float)).add_prefix("f").assign(label=labels)
    reference = Reference.fit(module, rows)
    scorer = Scorer(module, reference)
    assert all(part.training for part in module.modules())
    assert all(torch.equal(value, before[name]) for name, value in module.state_dict().items())
    expected = module.eval()(torch.tensor(x)).detach()
    np.testing.assert_allclose(pickle.loads(pickle.dumps(scorer.model)).forward(x).outputs, expected, **ROUNDING)
    batch = {0: torch.export.Dim("records")}
    torch.onnx.export(module, (torch.tensor(x[:2]),), tmp_path / "m.onnx", dynamic_shapes=(batch,))
    np.testing.assert_allclose(Scorer(tmp_path / "m.onnx", reference).score(rows)["tu"], scorer.score(rows)["tu"])


def test_the_shape_of_images_comes_from_the_records():
    module = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 3))
    images = torch.rand(1000, 1, 8, 8)
    trained(module, images)
    found = Scorer(module, Reference.fit(module, images, task="classification")).model.forward(images).outputs
    np.testing.assert_allclose(found, module(images).detach(), **ROUNDING)
    with pytest.raises(ModelError, match="needs an example"):
        Model.load(module)


def test_several_inputs_go_by_the_names_of_the_arguments():
    class Both(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.last = nn.Embedding(9, 4), nn.Linear(16, 2)

        def forward(self, tokens, numbers):
            return self.last(torch.cat([self.words(tokens).mean(1), numbers], 1))

    module, given = Both(), {"numbers": records(1000, 1), "tokens": RANDOM.integers(9, size=(1000, 5))}
    trained(module, torch.tensor(given["tokens"]), torch.tensor(given["numbers"]))
    found = Scorer(module, Reference.fit(module, given, task="classification")).model.forward(given).outputs
    expected = module(**{name: torch.tensor(values) for name, values in given.items()})
    np.testing.assert_allclose(found, expected.detach(), **ROUNDING)


def test_an_optional_argument_that_the_records_have_is_passed():
    class Masked(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.last = nn.Embedding(9, 4), nn.Linear(4, 3)

        def forward(self, tokens, labels=None, mask=None):
            assert labels is None
            vectors = self.words(tokens)
            return self.last((vectors if mask is None else vectors * mask[..., None]).sum(1))

    module, given = Masked(), {"tokens": RANDOM.integers(9, size=(1000, 5)), "mask": RANDOM.integers(2, size=(1000, 5))}
    reference = Reference.fit(module, given | {"labels": RANDOM.integers(3, size=1000)}, task="classification")
    expected = module(**{name: torch.tensor(values) for name, values in given.items()})
    np.testing.assert_allclose(Scorer(module, reference).model.forward(given).outputs, expected.detach(), **ROUNDING)
