import pytest

from roster.runs import open_runs
from tests.support.valkey import shared_valkey, valkey_server, valkey_url  # noqa: F401


@pytest.fixture(params=["sqlite", "valkey"])
def url(request, tmp_path):
    if request.param == "valkey":
        return request.getfixturevalue("valkey_url")
    return f"sqlite:///{tmp_path}/runs.db"


@pytest.fixture
async def runs(url):
    async with open_runs(url) as opened:
        yield opened
