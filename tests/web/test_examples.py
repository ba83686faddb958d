"""The embedding examples, run as their docstrings say."""

import re
import runpy
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anyio
import pytest

from roster import Executor, open_roster
from roster.testing import ScriptedModel
from tests.support.clock import anyio_backend  # noqa: F401
from tests.web.processes import connect, next_event, read_until, running

EXAMPLES = Path(__file__).parents[2] / "examples"


def output(name):
    with running(EXAMPLES / name) as process:
        text = process.stdout.read()
        assert process.wait() == 0, text
    return text


def test_fastapi_frees_the_slot_of_a_client_that_disconnects_and_drains_on_sigterm():
    with (
        running(EXAMPLES / "fastapi_service.py", 0, SCRIPTED_DELAY="2") as server,
        connect(server) as http,
        http.stream("GET", "/roster/events?type=executor.*,call.*") as events,
        ThreadPoolExecutor() as pool,
    ):
        lines = events.iter_lines()
        with socket.create_connection(("127.0.0.1", http.base_url.port)) as impatient:
            body = b'{"user": "gone", "question": "?"}'
            head = b"POST /answer HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
            impatient.sendall(head + b"Content-Length: %d\r\n\r\n" % len(body) + body)
            assert next_event(lines)["label"] == "gone"
        ending = {event["type"]: event for event in (next_event(lines), next_event(lines))}
        assert ending["call.finished"]["outcome"] == "cancelled"
        assert ending["executor.released"]["label"] == "gone"

        answer = pool.submit(http.post, "/answer", json={"user": "patient", "question": "?"})
        assert next_event(lines)["label"] == "patient"
        server.send_signal(signal.SIGTERM)
        list(lines)  # raises if the stream was cut off and not ended
        assert answer.result().json() == {"answer": "This answer is scripted.", "executor": "scripted"}
        log = server.stdout.read()
    assert "Application shutdown complete" in log
    assert "ERROR" not in log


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
