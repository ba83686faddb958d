import secrets
import signal
import socket

import pytest
from anyio.from_thread import start_blocking_portal

from roster import Executor, LeaseTimeout, open_roster
from roster.cli import main
from roster.cli._commands.serve import _token
from roster.testing import ScriptedModel
from tests.support.valkey import valkey_server  # noqa: F401
from tests.web.processes import connect, next_event, serve

CONFIG = """
[executors.claude]
provider = "anthropic"
model = "some-model"
api_key = "${A_KEY_THAT_IS_NOT_SET}"
roles = ["reviewer"]
slots = 3
"""


@pytest.fixture
def config(tmp_path):
    (tmp_path / "roster.toml").write_text(CONFIG)
    return str(tmp_path / "roster.toml")


def test_it_serves_on_loopback_shares_a_pause_and_stops_with_a_stream_open(config, capsys):
    with serve("--config", config, ROSTER_TOKEN="s3cret") as server, connect(server) as http:
        assert http.base_url.host == "127.0.0.1"
        assert http.get("/healthz").status_code == 200
        assert http.get("/status").json()["executors"]["claude"]["slots"] == 3
        with http.stream("GET", "/events?type=executor.excluded") as events:
            headers = {"Authorization": "Bearer s3cret"}
            assert http.post(
                "/executors/claude/pause", json={"reason": "upgrade"}, headers=headers
            ).is_success
            lines = events.iter_lines()
            assert next_event(lines)["reason"] == "upgrade"
            server.send_signal(signal.SIGTERM)
            list(lines)  # raises if the stream was cut off and not ended
        assert server.wait() == 0
        assert "Traceback" not in server.stdout.read()
    main(["status", "--config", config])
    assert "upgrade" in capsys.readouterr().out


def test_on_valkey_it_shows_and_pauses_the_executors_of_other_processes(config, valkey_server):
    executors = [Executor("claude", ScriptedModel(), roles={"reviewer"}, slots=5)]
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(open_roster(executors, store=valkey_server.url)) as worker,
        portal.wrap_async_context_manager(worker.lease("reviewer", label="earlier")),
        serve("--config", config, "--store", valkey_server.url, ROSTER_TOKEN="t") as server,
        connect(server) as http,
        http.stream("GET", "/events?type=call.finished&label=home") as events,
    ):
        claude = http.get("/status").json()["executors"]["claude"]
        assert (claude["slots"], [lease["label"] for lease in claude["leases"]]) == (5, ["earlier"])
        portal.call(worker.seat("reviewer", label="home").ask, "hi")
        assert next_event(events.iter_lines())["executor"] == "claude"
        assert 'roster_calls_total{executor="claude",outcome="ok"} 1.0' in http.get("/metrics").text
        assert http.post("/executors/claude/pause", headers={"Authorization": "Bearer t"}).is_success
        assert http.get("/status").json()["executors"]["claude"]["exclusion"]["kind"] == "pause"
        with pytest.raises(LeaseTimeout):
            portal.call(worker.seat("reviewer", timeout=0.1).ask, "hi")


def test_bound_beyond_loopback_even_a_local_request_needs_the_token(config):
    token = secrets.token_hex()
    with (
        serve("--config", config, "--host", "0.0.0.0", ROSTER_TOKEN=token) as server,
        connect(server) as http,
    ):
        http.base_url = http.base_url.copy_with(host="127.0.0.1")
        assert http.get("/status").status_code == 401
        assert http.get("/status", headers={"Authorization": f"Bearer {token}"}).status_code == 200


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--host", "0.0.0.0"], "needs a token"),
        (["--host", ""], "needs a token"),
        (["--allow-host", "ops.test"], "needs a token"),
        (["--port", "70000"], "not a port"),
        (["--token-file", "absent"], "absent: No such file"),
    ],
)
def test_bad_arguments_are_refused_before_it_listens(arguments, cause, config, capsys):
    assert main(["serve", "--config", config, *arguments]) == 2
    assert cause in capsys.readouterr().err


def test_a_port_in_use_is_one_clear_line(config, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert main(["serve", "--config", config, "--port", str(port)]) == 2
    assert (
        capsys.readouterr().err == f"roster: cannot listen on 127.0.0.1 port {port}: Address already in use\n"
    )


@pytest.mark.parametrize("encoding", ["ascii", "utf-8-sig", "utf-16"])
def test_a_token_file_is_read_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "token").write_bytes("s3cret\r\n".encode(encoding))
    assert _token(tmp_path / "token") == "s3cret"
