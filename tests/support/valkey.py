"""A real Valkey (or Redis) server on a free port, which keeps nothing on disk unless ``options`` say so.

Import the fixtures that you use: ``valkey_server`` is a server of the test's own, to stop and restart;
``valkey_url`` is a fresh namespace on a server that the module's tests share (import ``shared_valkey`` too).
"""

import socket
import subprocess
import time
import uuid

import pytest
import valkey

from tests.support import needs


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class ValkeyServer:
    def __init__(self, folder, *, password=None, options=()):
        self._program = needs.program(
            "valkey-server",
            "redis-server",
            install="install valkey-server (conda-forge) or redis-server (Debian)",
        )
        self._log = folder / "valkey.log"
        self._password = password
        self._options = options
        self.port = None
        self.process = None

    @property
    def url(self):
        login = f":{self._password}@" if self._password else ""
        return f"valkey://{login}127.0.0.1:{self.port}/0"

    def client(self):
        return valkey.Valkey("127.0.0.1", self.port, password=self._password, decode_responses=True)

    def start(self):
        """Start with empty memory, on the same port as before if it has run before."""
        former = self.port
        for _ in range(5):  # another process may take the port before the server does
            self.port = former or free_port()
            if self._launch():
                return
        raise RuntimeError(f"the server did not start:\n{self._log.read_text()}")

    def stop(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()
            self.process = None

    def restart_empty(self):
        self.stop()
        self.start()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()

    def _launch(self):
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", "", "--appendonly", "no"]
        if self._password:
            options += ["--requirepass", self._password]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [self._program, *options, *self._options],
                cwd=self._log.parent,
                stdout=log,
                stderr=subprocess.STDOUT,
            )
        deadline = time.monotonic() + 30
        # The log, unlike a ping, cannot be mistaken for another server's answer.
        while self.process.poll() is None and time.monotonic() < deadline:
            if "ready to accept connections" in self._log.read_text().lower():
                return True
            time.sleep(0.005)
        self.stop()
        return False


@pytest.fixture
def valkey_server(tmp_path_factory):
    with ValkeyServer(tmp_path_factory.mktemp("valkey")) as server:
        yield server


@pytest.fixture(scope="module")
def shared_valkey(tmp_path_factory):
    with ValkeyServer(tmp_path_factory.mktemp("valkey")) as server:
        yield server


@pytest.fixture
def valkey_url(shared_valkey):
    return f"{shared_valkey.url}?namespace=test-{uuid.uuid4().hex}"
