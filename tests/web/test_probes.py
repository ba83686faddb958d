import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from roster import Executor, StoreUnavailable, open_roster
from roster.testing import EventRecorder, ScriptedModel
from roster.web import create_app
from tests.support.valkey import valkey_server  # noqa: F401
from tests.web.asgi import client

pytestmark = pytest.mark.anyio


def executors():
    return [Executor(id, ScriptedModel(), roles={role}) for id, role in [("a", "chat"), ("b", "reviewer")]]


async def probe(app, *paths, host="10.1.2.3"):
    """As a kubelet asks: from afar, with no token. The client is in process, so no address is reached."""
    http = client(app, url=f"http://{host}:8000", peer="10.1.2.1")
    responses = [await http.get(path) for path in paths]
    assert all(response.content == b"" for response in responses if response.status_code in (200, 503))
    return [response.status_code for response in responses]


@pytest.mark.parametrize(("host", "refusal"), [("10.1.2.3", 401), ("pod.cluster.invalid", 403)])
async def test_only_the_probes_need_no_token_and_no_known_host(host, refusal):
    async with open_roster(executors()) as roster:
        app = create_app(roster, token="s3cret", token_for="everything")
        assert await probe(app, "/livez", "/readyz", host=host) == [200, 200]
        assert await probe(app, "/healthz", "/status", "/executors/livez", host=host) == [refusal] * 3
        mounted = Starlette(routes=[Mount("/ops", app)])
        assert await probe(mounted, "/ops/livez", "/ops/readyz", "/ops/status", host=host) == [
            200,
            200,
            refusal,
        ]


async def test_a_role_is_ready_while_one_of_its_executors_is_in_however_busy():
    paths = (
        "/livez",
        "/readyz",
        "/readyz?role=chat",
        "/readyz?role=reviewer",
        "/readyz?role=chat&role=reviewer",
    )
    async with open_roster(executors()) as roster:
        app = create_app(roster)
        async with roster.lease("chat"):
            assert await probe(app, *paths, "/readyz?role=nobody") == [200, 200, 200, 200, 200, 503]
        await roster.exclude("a")
        assert await probe(app, *paths) == [200, 200, 503, 200, 503]
        await roster.exclude("b")
        assert await probe(app, *paths) == [200, 503, 503, 503, 503]


async def test_it_lives_before_its_roster_opens_and_not_after_it_has_closed():
    roster = None
    app = create_app(lambda: roster)
    assert await probe(app, "/livez", "/readyz") == [200, 503]
    async with open_roster(executors()) as roster:
        assert await probe(app, "/livez", "/readyz") == [200, 200]
    assert await probe(app, "/livez", "/readyz") == [503, 503]


async def test_a_mistyped_parameter_is_not_taken_for_any_role():
    async with open_roster(executors()) as roster:
        assert await probe(create_app(roster), "/readyz?roles=nobody") == [400]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_without_its_shared_store_it_lives_and_is_not_ready(valkey_server):
    async with open_roster(executors(), store=valkey_server.url) as roster:
        app = create_app(roster)
        assert await probe(app, "/livez", "/readyz") == [200, 200]
        with EventRecorder(roster.bus) as seen:
            valkey_server.stop()
            await seen.wait_for(StoreUnavailable)
        assert await probe(app, "/livez", "/readyz") == [200, 503]
        valkey_server.start()
