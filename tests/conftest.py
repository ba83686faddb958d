import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support import needs

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

_OF_A_JOB = ("GITHUB_", "GH_", "ROSTER_GITHUB_", "PRE_COMMIT_")


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.fixture(autouse=True)
def private_home(tmp_path_factory, monkeypatch):
    """Keep every test away from the user's config, state, cache and keys."""
    home = tmp_path_factory.mktemp("home")
    for name in ("CONFIG", "STATE", "CACHE", "DATA"):
        monkeypatch.setenv(f"XDG_{name}_HOME", str(home / name.lower()))
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "OPENAI_", "OLLAMA_", "ROSTER_TOKEN", *_OF_A_JOB)):
            monkeypatch.delenv(name)
    return home


@pytest.fixture(scope="session")
def shared():
    """The folder of outside test data beside the checkout."""
    return needs.shared("")
