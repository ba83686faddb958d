"""Starts the servers and a process for each side, and takes their samples in turn."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path

from .lines import Side

ROOT = Path(__file__).resolve().parent.parent
PEERS = ROOT / "benchmarks" / "peers"

Figures = dict[str, float]

# Keys, proxies and exporters could send a call elsewhere. The others would skip the asserts, or compiling.
_WITHHELD = re.compile(
    r".*_(KEY|TOKEN|PROXY)|(OPENAI|LITELLM|OTEL|LOGFIRE|ROSTER)_.*|PYTHON(OPTIMIZE|DONTWRITEBYTECODE)", re.I
)
_OFFLINE = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
    "LITELLM_MODE": "PRODUCTION",  # it then loads no .env file
    "LITELLM_TELEMETRY": "False",
    "AUTOGEN_DISABLE_RUNTIME_TRACING": "true",
    "HF_HUB_OFFLINE": "1",
    "OTEL_SDK_DISABLED": "true",
    "DO_NOT_TRACK": "1",
}


class CannotMeasure(Exception):
    """A side failed its own checks, or something that it needs is missing."""


def environment(home: str) -> dict[str, str]:
    """The variables of every measured process. ``home`` stands in for the user's folders."""
    kept = {name: value for name, value in os.environ.items() if not _WITHHELD.fullmatch(name)}
    folders = {f"XDG_{kind}_HOME": home for kind in ("CONFIG", "STATE", "CACHE")}
    return kept | folders | _OFFLINE | {"NO_PROXY": "127.0.0.1"}


def valkey_program() -> str | None:
    return shutil.which("valkey-server") or shutil.which("redis-server")


class Harness(ExitStack):
    """Starts each server when a side first needs it, and stops it at the end of the block."""

    def sample(self, sides: Iterable[Side], repeats: int) -> dict[Side, list[Figures]]:
        """Each round runs every side once and alone, so a slow spell of the machine falls on all alike."""
        with ExitStack() as stack:
            workers = {side: stack.enter_context(self._worker(side)) for side in dict.fromkeys(sides)}
            for side, worker in workers.items():
                _answer(side, worker)  # it has finished its imports
            samples: dict[Side, list[Figures]] = {side: [] for side in workers}
            for _ in range(repeats):
                for side, worker in workers.items():
                    worker.stdin.write(b"\n")
                    samples[side].append(_answer(side, worker))
        return samples

    @cached_property
    def peers_python(self) -> str:
        if not (uv := shutil.which("uv")):
            raise CannotMeasure("the peers are installed with uv, which is not on PATH (or give --no-peers)")
        variables = {name: value for name, value in os.environ.items() if name != "VIRTUAL_ENV"}
        variables["UV_PROJECT_ENVIRONMENT"] = str(PEERS / ".venv")  # never roster's own
        command = [uv, "sync", "--quiet", "--frozen", "--project", PEERS, "--python", sys.executable]
        if subprocess.run(command, env=variables).returncode:
            raise CannotMeasure("uv could not install the peers (--no-peers runs without them)")
        return str(PEERS / ".venv" / "bin" / "python")

    @cached_property
    def url(self) -> str:
        server = self.enter_context(self._process(sys.executable, "-m", "benchmarks.provider"))
        return server.stdout.readline().decode().strip()

    @cached_property
    def store(self) -> str:
        if not (program := valkey_program()):
            raise CannotMeasure("neither valkey-server nor redis-server is on PATH")
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        log = Path(self._home, "valkey.log")
        options = ["--bind", "127.0.0.1", "--port", str(port), "--save", "", "--dir", self._home]
        server = self.enter_context(self._process(program, *options, "--logfile", str(log)))
        while server.poll() is None:
            with suppress(FileNotFoundError):
                if "ready to accept connections" in log.read_text().lower():
                    return f"valkey://127.0.0.1:{port}/0"
            time.sleep(0.01)
        raise CannotMeasure(f"{program} did not start")

    @cached_property
    def _home(self) -> str:
        return self.enter_context(tempfile.TemporaryDirectory(prefix="roster-benchmarks-"))

    def _worker(self, side: Side):
        arguments = dict(side.arguments) | ({side.needs: getattr(self, side.needs)} if side.needs else {})
        python = self.peers_python if side.is_peer else sys.executable
        return self._process(
            python, "-m", "benchmarks.worker", side.function, side.backend, json.dumps(arguments)
        )

    @contextmanager
    def _process(self, *command: str) -> Iterator[subprocess.Popen[bytes]]:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        with subprocess.Popen(command, cwd=ROOT, env=environment(self._home), **pipes) as process:
            try:
                yield process
            finally:
                process.kill()


def _answer(side: Side, worker: subprocess.Popen[bytes]) -> Figures:
    if not (line := worker.stdout.readline()):
        raise CannotMeasure(f"{side.function} failed on {side.backend}, with the error above")
    return json.loads(line)
