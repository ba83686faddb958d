"""The embedding examples, run as their docstrings say."""

import json
import re
import runpy
import signal
import socket
from pathlib import Path
from types import SimpleNamespace

import anyio
import pytest

from roster import Executor, open_roster
from roster.events import open_feed
from roster.models import CallFinished
from roster.testing import ScriptedModel
from tests.support.clock import anyio_backend  # noqa: F401
from tests.web.processes import connect, next_event, read_until, running

EXAMPLES = Path(__file__).parents[2] / "examples"


def output(name):
    with running(EXAMPLES / name) as process:
        text = process.stdout.read()
        assert process.wait() == 0, text
    return text


@pytest.fixture
def service(tmp_path):
    config = tmp_path / "service.toml"
    config.write_text((EXAMPLES / "service.toml").read_text().replace("# feed =", "feed ="))
    with (
        running(EXAMPLES / "fastapi_service.py", 0, config, ROSTER_TOKEN="secret") as server,
        connect(server) as http,
    ):
        yield SimpleNamespace(server=server, http=http, config=config)


def question(tenant):
    return {"url": "/answer", "json": {"question": "?"}, "headers": {"Tenant": tenant}}


def data(lines):
    return [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: ")]


def test_fastapi_frees_the_slot_of_a_client_that_leaves_and_loses_nothing_at_sigterm(service):
    with service.http.stream("POST", **question("gone")) as answer:
        assert next(answer.iter_lines()) == "event: text"
    with service.http.stream("POST", **question("patient")) as answer:
        service.server.send_signal(signal.SIGTERM)
        *chunks, done = data(answer.iter_lines())
    assert [chunk["text"] for chunk in chunks] == ["This ", "answer ", "is ", "scripted."]
    assert done == {"executor": "scripted"}
    log = service.server.stdout.read()
    assert "Application shutdown complete" in log
    assert "ERROR" not in log

    async def calls():
        async with (
            open_feed(f"sqlite:///{service.config.with_name('feed.db')}") as feed,
            feed.follow("test", CallFinished) as deliveries,
        ):
            return [(await anext(deliveries)).event for _ in range(2)]

    ended = [(call.tenant, call.outcome) for call in anyio.run(calls)]
    assert ended == [("gone", "cancelled"), ("patient", "ok")]


def test_fastapi_reloads_only_a_good_config_and_refuses_with_a_status(service):
    def reload(text, said):
        service.config.write_text(text)
        service.server.send_signal(signal.SIGHUP)
        read_until(service.server, said)
        return set(service.http.get("/roster/status").json()["executors"])

    assert reload("[executors.parrot]\nslot = 2", "Not reloaded: .*parrot") == {"parrot", "scripted"}
    renamed = (EXAMPLES / "service.toml").read_text().replace("executors.parrot", "executors.echo")
    assert reload(renamed + "[allowances.broke]\ntokens = 0", "Reloaded") == {"echo", "scripted"}
    assert service.http.post(**question("broke")).status_code == 429

    for id in ("echo", "scripted"):
        pause = f"/roster/executors/{id}/pause"
        service.http.post(
            pause, json={"seconds": 600}, headers={"Authorization": "Bearer secret"}
        ).raise_for_status()
    refused = service.http.post(**question("acme"))
    assert refused.status_code == 503
    assert 500 < int(refused.headers["Retry-After"]) <= 600


def test_trio_frees_the_slot_of_a_client_that_disconnects_and_drains_on_sigterm():
    with running(EXAMPLES / "trio_service.py", 0) as server:
        address = ("127.0.0.1", int(read_until(server, r"listening on [\d.]+:(\d+)")[1]))
        with socket.create_connection(address) as impatient:
            impatient.sendall(b"why?\n")
            read_until(server, "scripted takes assistant")
        read_until(server, "scripted releases assistant")
        with socket.create_connection(address) as patient:
            patient.sendall(b"why?\n")
            read_until(server, "scripted takes assistant")
            server.send_signal(signal.SIGTERM)
            assert patient.makefile().read() == "This answer is scripted.\n"
        assert server.wait() == 0


def test_threads_keep_their_own_scope_through_the_portal():
    text = output("sync_portal.py")
    assert sorted(re.findall(r"takes writer for ticket (\d) · summary", text)) == list("123456")
    assert re.search("6 summaries from 6 threads, at most [12] at a time", text)


def test_the_alerts_example_reports_the_self_review_and_the_long_wait():
    self_review, long_wait = output("alerts.py").splitlines()
    assert self_review.startswith("ALERT self-review: scripted takes reviewer for home (not independent")
    assert long_wait.startswith("ALERT for 0.5 s: waiting for an executor to take coder for checkout")


@pytest.mark.anyio
async def test_a_wait_alerts_once_at_thirty_seconds_and_a_shorter_one_never():
    watch, alerts = runpy.run_path(str(EXAMPLES / "alerts.py"))["watch"], []

    async def alert(text):
        alerts.append(anyio.current_time() - start)

    async with (
        open_roster([Executor("a", ScriptedModel(), roles={"coder"})]) as roster,
        anyio.create_task_group() as tasks,
    ):
        await tasks.start(watch, roster, alert)
        for seconds in (29, 100):
            start = anyio.current_time()
            await roster.exclude("a", reason="test", seconds=seconds)
            await roster.seat("coder").ask("hi")
        tasks.cancel_scope.cancel()
    assert alerts == [pytest.approx(30, abs=0.1)]


def test_the_dashboard_demo_serves_a_busy_roster():
    with running(EXAMPLES / "dashboard_demo.py", 0) as server, connect(server) as http:
        with http.stream("GET", "/events?since=0&type=executor.leased") as events:
            assert next_event(events.iter_lines())["role"] == "coder"
        server.send_signal(signal.SIGINT)
        assert server.wait() == 0
