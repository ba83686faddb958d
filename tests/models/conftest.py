import pytest

from roster.events import EventBus
from roster.testing import EventRecorder
from tests.support.provider import ProviderServer


@pytest.fixture
def server():
    with ProviderServer() as running:
        yield running


@pytest.fixture(params=["openai", "anthropic"])
def provider(request):
    return request.param


@pytest.fixture(params=["openai", "responses", "anthropic", "ollama"])
def api(request):
    return request.param


@pytest.fixture
def bus():
    return EventBus()


@pytest.fixture
def recorder(bus):
    with EventRecorder(bus) as recording:
        yield recording
