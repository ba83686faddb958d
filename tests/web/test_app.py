import subprocess
import sys
from contextlib import asynccontextmanager

import anyio
import pytest
from fastapi import FastAPI
from prometheus_client.parser import text_string_to_metric_families
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient

from roster import ConfigError, Executor, LeaseAbandoned, LeaseTimeout, LeaseWaiting, open_roster
from roster.models import BadRequest, CallFinished, Usage
from roster.testing import EventRecorder, ScriptedModel
from roster.web import create_app
from tests.support.clock import anyio_backend  # noqa: F401
from tests.web.asgi import client

pytestmark = pytest.mark.anyio

PATHS = ["/", "/status", "/metrics", "/healthz", "/events"]


def executors(id="a"):
    usage = Usage(input_tokens=100, cached_tokens=40, output_tokens=7, cost=0.25)
    model = ScriptedModel("ok", "ok", BadRequest("no"), usage=usage, delay=2)
    return [Executor(id, model, roles={"coder", "reviewer"})]


@pytest.fixture
async def roster():
    async with open_roster(executors()) as roster:
        yield roster


async def samples(app):
    families = text_string_to_metric_families((await client(app).get("/metrics")).text)
    return {(s.name, *sorted(s.labels.values())): s.value for family in families for s in family.samples}


async def test_status_and_metrics_show_who_holds_and_who_waits(roster):
    app = create_app(roster)
    with EventRecorder(roster.bus) as seen:
        async with (
            roster.lease("reviewer", label="home", purpose="tests"),
            anyio.create_task_group() as tasks,
        ):
            tasks.start_soon(roster.seat("reviewer", label="cart").ask, "hi")
            await seen.wait_for(LeaseWaiting)
            status, metrics = (await client(app).get("/status")).json(), await samples(app)
            tasks.cancel_scope.cancel()
    [lease], [waiter] = status["executors"]["a"]["leases"], status["waiters"]
    assert (lease["label"], lease["purpose"], lease["slot"]) == ("home", "tests", 0)
    assert (waiter["label"], waiter["report"]) == ("cart", seen.of(LeaseWaiting)[0].report)
    assert metrics["roster_slots", "a"] == metrics["roster_slots_in_use", "a"] == 1
    assert (metrics["roster_waiters", "reviewer"], metrics["roster_waiters", "coder"]) == (1, 0)
    assert (await samples(app))["roster_abandoned_waits_total", "cancelled", "reviewer"] == 1


async def test_metrics_count_each_call_once_from_before_the_first_scrape(roster):
    app = create_app(lambda: roster)
    async with roster.hold("coder") as coder:
        await coder.ask("write")
        assert (await samples(app))["roster_calls_total", "a", "ok"] == 1
        await roster.seat("reviewer").ask("review")
        with pytest.raises(BadRequest):
            await coder.ask("again")
    metrics = await samples(app)
    assert (metrics["roster_calls_total", "a", "ok"], metrics["roster_calls_total", "a", "bad_request"]) == (
        2,
        1,
    )
    assert [metrics["roster_tokens_total", "a", kind] for kind in ("input", "cached", "output")] == [
        200,
        80,
        14,
    ]
    assert metrics["roster_cost_usd_total", "a"] == 0.5
    assert metrics["roster_self_reviews_total", "a", "nobody", "reviewer"] == 1
    assert metrics["roster_call_seconds_bucket", "+Inf", "a"] == 3


async def test_counters_lose_nothing_when_the_ring_overflows_between_scrapes(roster):
    app = create_app(roster)
    for _ in range(3000):
        async with roster.lease("reviewer"):
            pass
    assert (await samples(app))["roster_leases_total", "a", "reviewer"] == 3000


async def test_odd_text_survives_status_and_metrics():
    id, label = 'a"b\\c', "\ud800\n"
    async with open_roster(executors(id)) as roster, roster.lease("reviewer", label=label):
        app = create_app(roster)
        assert (await client(app).get("/status")).json()["executors"][id]["leases"][0]["label"] == label
        assert (await samples(app))["roster_slots_in_use", id] == 1


async def test_health_follows_the_roster_from_unopened_to_closed():
    roster = None
    http = client(create_app(lambda: roster))
    assert (await http.get("/healthz")).json() == {"ok": False, "problems": ["the roster is not open"]}
    assert [(await http.get(path)).status_code for path in PATHS] == [200, 503, 503, 503, 503]
    async with open_roster(executors()) as roster:
        assert (await http.get("/healthz")).status_code == 200
    assert (await http.get("/healthz")).status_code == 503
    async with open_roster(executors("b")) as roster:
        assert list((await http.get("/status")).json()["executors"]) == ["b"]


@pytest.mark.parametrize("host", [FastAPI, Starlette])
@pytest.mark.parametrize("prefix", ["", "/roster", "/a/b/"])
@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_it_mounts_under_any_prefix_before_the_lifespan_opens_the_roster(host, prefix, backend):
    @asynccontextmanager
    async def lifespan(app):
        async with open_roster(executors()) as app.state.roster:
            yield

    app = host(lifespan=lifespan)
    app.routes.append(Mount(prefix, create_app(lambda: app.state.roster)))
    base = prefix.rstrip("/")
    assert TestClient(app).get(f"{base}/status").status_code == 503
    with TestClient(app, backend=backend) as http:
        assert "<title>roster</title>" in http.get(base or "/").text
        assert http.get(f"{base}/").headers["content-security-policy"].startswith("default-src 'none'")
        assert list(http.get(f"{base}/status").json()["executors"]) == ["a"]
        assert http.get(f"{base}/nothing").status_code == 404
        assert http.post(f"{base}/executors/a/pause").status_code == 403


async def test_pause_and_resume_need_the_token(roster):
    app = create_app(roster, token="s3cret")
    for http, status in [
        (client(create_app(roster), token="x"), 403),
        (client(app), 401),
        (client(app, token="x"), 401),
    ]:
        for action in ("pause", "resume"):
            assert (await http.post(f"/executors/a/{action}")).status_code == status
    assert roster.available("reviewer") == 1

    http = client(app, token="s3cret")
    assert (await http.get("/executors/a/pause")).status_code == 405
    assert (await http.post("/executors/b/pause")).status_code == 404
    assert (await http.post("/executors/a/pause", json={"reason": "upgrade", "seconds": 600})).is_success
    status = (await http.get("/status")).json()
    exclusion = status["executors"]["a"]["exclusion"]
    assert (exclusion["reason"], exclusion["until"]) == (
        "upgrade",
        pytest.approx(status["time"] + 600, abs=30),
    )
    assert (await http.post("/executors/a/resume")).is_success
    assert roster.available("reviewer") == 1


@pytest.mark.parametrize(
    ("body", "status"),
    [
        *[(b'{"seconds": %s}' % bad, 400) for bad in (b"0", b"-1", b"NaN", b"1e999", b"true", b'"5"')],
        *[(bad, 400) for bad in (b"[]", b"{", b"\xff", b'{"second": 5}', b'{"reason": 5}', b"[" * 4000)],
        (b" " * 5000, 413),
    ],
    ids=lambda value: repr(value)[:24],
)
async def test_a_bad_pause_is_refused_and_changes_nothing(roster, body, status):
    response = await client(create_app(roster, token="t"), token="t").post("/executors/a/pause", content=body)
    assert (response.status_code, list(response.json())) == (status, ["error"])
    assert roster.available("reviewer") == 1


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "127.0.0.1:9"}, 200),
        ({"Host": "[::1]:9"}, 200),
        ({"Host": "LOCALHOST."}, 200),
        ({"Host": "ops.corp.test"}, 200),
        ({"Host": "other.test"}, 403),
        ({"Host": "localhost.other.test"}, 403),
        ({"Host": "other.test@localhost"}, 403),
        ({"Host": "testserver"}, 403),
        ({"Host": ""}, 403),
        ({"Origin": "http://localhost:8000"}, 200),
        ({"Origin": "https://ops.corp.test"}, 200),
        ({"Origin": "http://localhost:3000"}, 403),
        ({"Origin": "http://other.test"}, 403),
        ({"Origin": "null"}, 403),
    ],
    ids=str,
)
async def test_host_and_origin_are_checked_even_with_the_token(roster, headers, status):
    http = client(create_app(roster, token="t", hosts=["*.corp.test"]), token="t")
    assert (await http.get("/status", headers=headers)).status_code == status
    assert (await http.post("/executors/a/pause", headers=headers)).status_code == status


@pytest.mark.parametrize(
    ("peer", "headers"),
    [("192.0.2.7", {}), ("127.0.0.1", {"X-Forwarded-For": "192.0.2.7"}), ("127.0.0.1", {"Host": "ops.test"})],
)
async def test_a_request_from_beyond_loopback_needs_the_token_for_everything(roster, peer, headers):
    async def statuses(paths, sent=None, **options):
        http = client(create_app(roster, hosts="ops.test", **options), peer=peer, token=sent)
        return {(await http.get(path, headers=headers)).status_code for path in paths}

    assert await statuses(PATHS) == {403}
    assert await statuses(PATHS, token="t") == {401}
    assert await statuses(PATHS[:-1], "t", token="t") == {200}
    assert await statuses(PATHS[:-1], token_for="changes") == {200}


async def test_the_token_can_be_required_on_loopback_too(roster):
    http = client(create_app(roster, token="t", token_for="everything"))
    assert {(await http.get(path)).status_code for path in PATHS} == {401}


@pytest.mark.parametrize(
    "options",
    [
        {"token": ""},
        {"token": "two words"},
        {"token_for": "everything"},
        {"token_for": "all"},
        {"hosts": ["http://a"]},
    ],
    ids=str,
)
def test_bad_options_are_refused(options):
    with pytest.raises(ConfigError):
        create_app(lambda: None, **options)


def test_a_roster_that_was_never_entered_is_refused():
    with pytest.raises(TypeError, match="an open roster"):
        create_app(open_roster([]))


def test_without_the_extra_the_timeline_works_and_the_app_says_what_to_install():
    script = """
import sys
sys.modules.update(starlette=None, uvicorn=None, prometheus_client=None)
from roster.web._timeline import timeline_html
print(timeline_html([])[:15])
from roster.cli import main
sys.exit(main(["serve"]))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "<!doctype html>\n")
    assert done.stderr.startswith('roster: the dashboard needs the "web" extra')


async def test_counters_start_at_zero_so_that_their_first_step_is_seen(roster):
    app = create_app(roster)
    before = await samples(app)
    async with roster.hold("coder") as coder:
        await coder.ask("write")
        await roster.seat("reviewer").ask("review")
        with pytest.raises(BadRequest):
            await coder.ask("again")
    await roster.exclude("a", seconds=60)
    with pytest.raises(LeaseTimeout):
        await roster.seat("coder", timeout=1).ask("later")
    assert {key for key in await samples(app) if key[0].startswith("roster_")} == set(before)
    assert {value for key, value in before.items() if key[0].endswith("_total")} == {0}


async def test_billed_tokens_add_up_and_the_genai_metrics_leave_out_unknown_usage(roster):
    app, call = create_app(roster), {"executor": "a", "provider": "anthropic", "model": "m", "seconds": 2.0}
    usage = {"input_tokens": 100, "cached_tokens": 40, "cache_write_tokens": 10, "output_tokens": 7}
    roster.bus.publish(CallFinished(**call, **usage))
    roster.bus.publish(CallFinished(**call, outcome="outage"))
    metrics = await samples(app)
    billed = {key[2]: value for key, value in metrics.items() if key[0] == "roster_billed_tokens_total"}
    assert billed == {"uncached_input": 50, "cache_read": 40, "cache_write": 10, "output": 7}
    assert metrics["gen_ai_client_token_usage_sum", "anthropic", "chat", "input", "m"] == 100
    assert metrics["gen_ai_client_token_usage_count", "anthropic", "chat", "input", "m"] == 1
    assert metrics["gen_ai_client_operation_duration_seconds_sum", "anthropic", "chat", "m", "outage"] == 2


async def test_names_that_callers_choose_cannot_grow_the_metrics_without_end(roster):
    app, sizes = create_app(roster), []
    for start in (0, 300):
        for n in range(start, start + 300):
            roster.bus.publish(CallFinished(executor="a", model=f"m{n}", tenant=f"tenant{n}", label=f"l{n}"))
            roster.bus.publish(LeaseAbandoned(lease="1", role=f"r{n}", reason="exhausted"))
        text = (await client(app).get("/metrics")).text
        sizes.append(text.count("\n"))
    assert (sizes[0], "tenant" in text) == (sizes[1], False)
