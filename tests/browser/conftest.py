import pytest

from tests.browser.pages import chromium
from tests.labels import shop
from tests.pipelines.report.runs import hostile


@pytest.fixture(scope="session")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="session")
def output(world, tmp_path_factory):
    return hostile(world, tmp_path_factory.mktemp("hostile"))


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    return shop.saved(tmp_path_factory.mktemp("shop"))
