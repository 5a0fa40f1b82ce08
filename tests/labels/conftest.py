import pytest

from tests.labels import shop


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    return shop.saved(tmp_path_factory.mktemp("shop"))
