import os

import pytest

from tests.support import World, network, records, save, table, tu

# Google's clients must never look for the cloud's metadata server from a test.
os.environ["NO_GCE_CHECK"] = "true"


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    from tu_transforms.model.tensorflow.export import export_mlp

    folder = tmp_path_factory.mktemp("world")
    made = World(folder / "model", folder / "reference", folder / "train.parquet", folder / "calibration.parquet")
    export_mlp(made.model, *network())
    save(table(records(3000, 1)), made.train)
    save(table(records(2000, 2)), made.calibration)
    inputs = ["--input", made.train, "--calibration", made.calibration]
    tu("reference", "--model", made.model, *inputs, "--output", made.reference)
    return made


@pytest.fixture(scope="session")
def retrained(world, tmp_path_factory):
    """The same world with another network."""
    from tu_transforms.model.tensorflow.export import export_mlp

    folder = tmp_path_factory.mktemp("retrained")
    made = World(folder / "model", folder / "reference", world.train, world.calibration)
    export_mlp(made.model, *network(seed=1))
    inputs = ["--input", made.train, "--calibration", made.calibration]
    tu("reference", "--model", made.model, *inputs, "--output", made.reference)
    return made
