"""A loopback server that speaks each provider's API and plays a script. It runs on threads, so use real time.

    with ProviderServer(Fault(429), Say("hello")) as server:
        model = server.model("openai")            # or base_url=server.openai_url, or server.url for Anthropic

Each request takes the next step, and the last one repeats. A step is a ``Say``, ``Fault`` or ``Raw``, text, a
dict (said as JSON), or a function of the ``Received`` request that returns one. GET answers ``health``.
A request that the real provider would refuse is refused, and takes no step: see ``provider_rules``.
"""

import json
import re
import select
import socket
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anyio

from tests.support.dialects import DIALECTS, Bedrock
from tests.support.provider_rules import as_served, complaint


@dataclass
class Say:
    """A reply.

    ``stop`` is end, length, refusal, or a provider's own word. ``then`` replaces the proper ending with
    "close" (cleanly), "drop", "stall", "keep-alive", "malformed", or a ``Fault`` sent as an event.
    ``wait`` is seconds, or a ``threading.Event``, before the first byte. ``thinks`` is the tokens of hidden
    thinking that must fit in the request's limit, and ``ponders`` the seconds that it takes, with pings.
    """

    text: str | list[str] = ""
    reasoning: str = ""
    calls: list[tuple[str, str, dict]] = field(default_factory=list)  # id, name, arguments
    stop: str = "end"
    usage: tuple[int, int, int] = (10, 5, 0)  # input, output, cached
    then: object = None
    wait: object = 0
    whole: bool = False  # ignore "stream" and send one JSON body
    thinks: int = 0
    ponders: float = 0
    written: int = 0  # of the input tokens, those written to the cache
    headers: dict = field(default_factory=dict)

    @property
    def pieces(self):
        return re.findall(r"\S+\s*|\s+", self.text) if isinstance(self.text, str) else self.text


@dataclass
class Fault:
    """An error in the provider's format. ``extra`` adds fields to its error object."""

    status: int = 500
    message: str = "scripted fault"
    type: str | None = None
    headers: dict = field(default_factory=dict)
    extra: dict = field(default_factory=dict)

    @property
    def body(self):
        kind = self.type or _ERROR_TYPES.get(self.status, "api_error")
        return {"type": "error", "error": {"type": kind, "message": self.message, **self.extra}}


@dataclass
class Raw:
    """Exactly these bytes."""

    body: bytes
    status: int = 200
    content_type: str = "text/event-stream"
    headers: dict = field(default_factory=dict)


@dataclass
class Received:
    path: str
    headers: dict
    body: dict

    @property
    def api(self):
        ends = {
            "/api/chat": "ollama",
            "/completions": "chat",
            "/responses": "responses",
            "/embeddings": "embeddings",
        }
        path = self.path.partition("?")[0]
        return next((api for end, api in ends.items() if path.endswith(end)), "messages")

    @property
    def limit(self):
        """The token limit, under any of its names."""
        fields = {**self.body, **self.body.get("options", {})}
        names = ("max_tokens", "max_completion_tokens", "max_output_tokens", "num_predict")
        return next(filter(None, map(fields.get, names)), None)

    @property
    def text(self):
        """All the text of the prompt, the system prompt first."""
        turns = self.body.get("messages") or self.body.get("input") or []
        if isinstance(turns, str):
            turns = [{"content": turns}]
        parts = [self.body.get("system") or self.body.get("instructions") or ""]
        parts += [turn.get("content") or turn.get("output") or "" for turn in turns]
        blocks = [block for part in parts for block in ([{"text": part}] if isinstance(part, str) else part)]
        return "\n".join(filter(None, (block.get("text") or block.get("content") for block in blocks)))


_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def handle(self):
        self.script = self.server.script
        with self.script.lock:
            self.script.connections += 1
        try:
            super().handle()
        except OSError:
            self.script.hung_up.set()

    def do_GET(self):
        self._send(self.script.health, "text/plain", b"")

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        received = Received(self.path, {name.lower(): value for name, value in self.headers.items()}, body)
        script = self.script
        if self.path.endswith("/api/show"):
            return self._show(body["model"])
        # Bedrock and Vertex have these in the path.
        asked = {"model": "in-the-path", "stream": self.path.endswith("-stream"), **body}
        with script.lock:
            if refusal := complaint(script, received):
                script.refused.append(received)
                step = Fault(*refusal)
            else:
                step = script.steps[min(len(script.requests), len(script.steps) - 1)]
                script.requests.append(received)
            script.active += 1
            script.peak = max(script.peak, script.active)
        try:
            last = self._play(step(received) if callable(step) else step, received, asked)
        finally:
            with script.lock:
                script.active -= 1
        # After the count has dropped, since the client may start its next call as soon as it has these.
        for data in last:
            self.wfile.write(data)

    def _show(self, name):
        script = self.script
        script.shown += 1
        facts = {"general.architecture": "llama", "llama.context_length": script.window or 131_072}
        shown = {
            "model_info": facts,
            "capabilities": ["completion", "tools", *["thinking"] * ("think" in name)],
        }
        status, body = (404, {"error": f"model '{name}' not found"}) if name == "not-pulled" else (200, shown)
        self._send(status, "application/json", json.dumps(body).encode())

    def _play(self, step, received, asked):
        if isinstance(step, Raw):
            return [self._head(step.status, step.content_type, len(step.body), step.headers), step.body]
        if isinstance(step, Fault):
            body = json.dumps({"error": step.message} if received.api == "ollama" else step.body).encode()
            return [self._head(step.status, "application/json", len(body), step.headers), body]
        say = step if isinstance(step, Say) else Say(step if isinstance(step, str) else json.dumps(step))
        if isinstance(say.wait, threading.Event):
            while not say.wait.is_set():
                self._pause(0.005)
        elif say.wait:
            self._pause(say.wait)
        say = as_served(self.script, received, say)
        dialect = (Bedrock if self.path.endswith("-stream") else DIALECTS[received.api])(say, asked)
        if say.whole or not asked["stream"]:
            body = json.dumps(dialect.whole()).encode()
            return [self._head(200, "application/json", len(body), say.headers), body]
        self.wfile.write(self._head(200, dialect.CONTENT_TYPE, None, say.headers))
        for event in dialect.content():
            if isinstance(event, float):
                self._pause(event)
            else:
                self.wfile.write(_framed(event))
        return [_framed(event) for event in (*self._ending(say.then, dialect), b"")]

    def _ending(self, then, dialect):
        if isinstance(then, Fault):
            return [dialect.failure(then)]
        if then == "drop":
            raise ConnectionAbortedError
        while then in ("stall", "keep-alive"):
            self._pause(0.02)
            if then == "keep-alive":
                self.wfile.write(_framed(dialect.KEEP_ALIVE))
        return {None: dialect.ending(), "close": [], "malformed": [b"data: {oops\n\n"]}[then]

    def _pause(self, seconds):
        """Wait, unless the client hangs up or the server stops."""
        if select.select([self.connection], [], [], seconds)[0] or self.script.stopped:
            raise ConnectionResetError

    def _send(self, status, content_type, body):
        self.wfile.write(self._head(status, content_type, len(body)) + body)

    def _head(self, status, content_type, length, headers=()):
        framing = {"transfer-encoding": "chunked"} if length is None else {"content-length": length}
        fields = {"content-type": content_type, **framing, **dict(headers)}
        lines = [f"HTTP/1.1 {status} Scripted", *(f"{name}: {value}" for name, value in fields.items())]
        return "\r\n".join([*lines, "", ""]).encode()


def _framed(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class ProviderServer:
    """``requests`` has all that took a step, ``refused`` the others, and ``peak`` the most at once.

    With a ``window`` it is a self-hosted server, which counts tokens. ``loads`` has Ollama's each num_ctx.
    """

    def __init__(self, *steps, window=None):
        self.window = window
        self.loads = []
        self.shown = 0
        self.lock = threading.Lock()
        self.hung_up = threading.Event()
        self.health = 200
        self.stopped = False
        self.connections = self.active = self.peak = 0
        self.play(*steps)
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.script = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.openai_url = f"{self.url}/v1"

    def play(self, *steps):
        """Start a new script, and forget the requests so far."""
        self.steps = steps or ("ok",)
        self.requests = []
        self.refused = []

    def model(self, provider="openai", name="test-model", **options):
        from roster.models import AnthropicModel, OllamaModel, OpenAIModel

        if provider == "anthropic":
            return AnthropicModel(name, base_url=self.url, **options)
        if provider == "ollama":
            return OllamaModel(name, base_url=self.url, **options)
        if provider == "responses":
            options["api"] = "responses"
        return OpenAIModel(name, base_url=self.openai_url, **options)

    async def client_hung_up(self):
        assert await anyio.to_thread.run_sync(self.hung_up.wait, 10), "the connection is still open"

    def _serve(self):
        while not self.stopped:
            self._server.handle_request()

    def __enter__(self):
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exc_info):
        self.stopped = True
        socket.create_connection(self._server.server_address).close()  # wakes the accepting thread
        self._thread.join()
        self._server.server_close()
