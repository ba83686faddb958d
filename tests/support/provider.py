"""A loopback server that speaks to both SDKs and plays a script. It runs on threads, so use real time.

    with ProviderServer(Fault(429), Say("hello")) as server:
        model = server.model("openai")            # or base_url=server.openai_url, or server.url for Anthropic

Each request takes the next step, and the last one repeats. A step is a ``Say``, ``Fault`` or ``Raw``, text, a
dict (said as JSON), or a function of the ``Received`` request that returns one. GET answers ``health``.
"""

import json
import re
import select
import socket
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anyio


@dataclass
class Say:
    """A reply.

    ``stop`` is end, length, refusal, or a provider's own word. ``then`` replaces the proper ending with
    "close" (cleanly), "drop", "stall", "keep-alive", "malformed", or a ``Fault`` sent as an event.
    ``wait`` is seconds, or a ``threading.Event``, before the first byte.
    """

    text: str | list[str] = ""
    reasoning: str = ""
    calls: list[tuple[str, str, dict]] = field(default_factory=list)  # id, name, arguments
    stop: str = "end"
    usage: tuple[int, int, int] = (10, 5, 0)  # input, output, cached
    then: object = None
    wait: object = 0
    whole: bool = False  # ignore "stream" and send one JSON body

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
    def text(self):
        """All the text of the prompt, the system prompt first."""
        parts = [self.body.get("system") or "", *(turn["content"] or "" for turn in self.body["messages"])]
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


def _halves(arguments):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return text[: len(text) // 2], text[len(text) // 2 :]


def _event(data):
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data, ensure_ascii=False)}\n\n".encode()


class _OpenAI:
    def __init__(self, say, model):
        self.say = say
        self.head = {"id": "chatcmpl-1", "created": 1, "model": model}
        stop = "tool_calls" if say.calls and say.stop == "end" else say.stop
        self.stop = {"end": "stop", "refusal": "content_filter"}.get(stop, stop)
        given, made, cached = say.usage
        self.usage = {
            "prompt_tokens": given,
            "completion_tokens": made,
            "total_tokens": given + made,
            "prompt_tokens_details": {"cached_tokens": cached},
        }

    def _chunk(self, delta, stop=None):
        choice = {"index": 0, "delta": delta, "finish_reason": stop}
        return _event({**self.head, "object": "chat.completion.chunk", "choices": [choice]})

    def content(self):
        yield self._chunk({"role": "assistant", "content": ""})
        if self.say.reasoning:
            yield self._chunk({"reasoning_content": self.say.reasoning})
        for piece in self.say.pieces:
            yield self._chunk({"content": piece})
        for index, (call_id, name, arguments) in enumerate(self.say.calls):
            opening = {"index": index, "id": call_id, "type": "function"}
            yield self._chunk({"tool_calls": [{**opening, "function": {"name": name, "arguments": ""}}]})
            for half in _halves(arguments):
                yield self._chunk({"tool_calls": [{"index": index, "function": {"arguments": half}}]})

    def ending(self, asked):
        yield self._chunk({}, self.stop)
        if asked.get("stream_options", {}).get("include_usage"):
            yield _event({**self.head, "object": "chat.completion.chunk", "choices": [], "usage": self.usage})
        yield b"data: [DONE]\n\n"

    def whole(self):
        calls = [
            {
                "id": call_id,
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(arguments)},
            }
            for call_id, name, arguments in self.say.calls
        ]
        message = {"role": "assistant", "content": "".join(self.say.pieces), "tool_calls": calls or None}
        choice = {"index": 0, "message": message, "finish_reason": self.stop}
        return {**self.head, "object": "chat.completion", "choices": [choice], "usage": self.usage}


class _Anthropic:
    def __init__(self, say, model):
        self.say = say
        stop = "tool_use" if say.calls and say.stop == "end" else say.stop
        self.stop = {"end": "end_turn", "length": "max_tokens"}.get(stop, stop)
        given, self.made, cached = say.usage
        self.usage = {"input_tokens": given - cached, "cache_read_input_tokens": cached, "output_tokens": 1}
        self.head = {"id": "msg_1", "type": "message", "role": "assistant", "model": model}

    def _blocks(self):
        if self.say.reasoning:
            thought = {"type": "thinking_delta", "thinking": self.say.reasoning}
            yield (
                {"type": "thinking", "thinking": ""},
                [thought, {"type": "signature_delta", "signature": "sig"}],
            )
        if self.say.pieces:
            yield (
                {"type": "text", "text": ""},
                [{"type": "text_delta", "text": each} for each in self.say.pieces],
            )
        for call_id, name, arguments in self.say.calls:
            deltas = [{"type": "input_json_delta", "partial_json": half} for half in _halves(arguments)]
            yield {"type": "tool_use", "id": call_id, "name": name, "input": {}}, deltas

    def content(self):
        yield _event({"type": "message_start", "message": {**self.head, "content": [], "usage": self.usage}})
        yield _event({"type": "ping"})
        for index, (block, deltas) in enumerate(self._blocks()):
            yield _event({"type": "content_block_start", "index": index, "content_block": block})
            for delta in deltas:
                yield _event({"type": "content_block_delta", "index": index, "delta": delta})
            yield _event({"type": "content_block_stop", "index": index})

    def ending(self, asked):
        usage = {"output_tokens": self.made}
        yield _event({"type": "message_delta", "delta": {"stop_reason": self.stop}, "usage": usage})
        yield _event({"type": "message_stop"})

    def whole(self):
        content = [{"type": "text", "text": "".join(self.say.pieces)}]
        content += [
            {"type": "tool_use", "id": i, "name": name, "input": given} for i, name, given in self.say.calls
        ]
        usage = {**self.usage, "output_tokens": self.made}
        return {**self.head, "content": content, "stop_reason": self.stop, "usage": usage}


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
        with script.lock:
            step = script.steps[min(len(script.requests), len(script.steps) - 1)]
            script.requests.append(received)
            script.active += 1
            script.peak = max(script.peak, script.active)
        try:
            last = self._play(step(received) if callable(step) else step, received)
        finally:
            with script.lock:
                script.active -= 1
        # After the count has dropped, since the client may start its next call as soon as it has these.
        for data in last:
            self.wfile.write(data)

    def _play(self, step, received):
        if isinstance(step, Raw):
            return [self._head(step.status, step.content_type, len(step.body), step.headers), step.body]
        if isinstance(step, Fault):
            body = json.dumps(step.body).encode()
            return [self._head(step.status, "application/json", len(body), step.headers), body]
        say = step if isinstance(step, Say) else Say(step if isinstance(step, str) else json.dumps(step))
        if isinstance(say.wait, threading.Event):
            while not say.wait.is_set():
                self._pause(0.005)
        elif say.wait:
            self._pause(say.wait)
        dialect = (_Anthropic if "/messages" in self.path else _OpenAI)(say, received.body["model"])
        if say.whole or not received.body.get("stream"):
            body = json.dumps(dialect.whole()).encode()
            return [self._head(200, "application/json", len(body)), body]
        self.wfile.write(self._head(200, "text/event-stream", None))
        for event in dialect.content():
            self.wfile.write(_framed(event))
        return [_framed(event) for event in (*self._ending(say.then, dialect, received), b"")]

    def _ending(self, then, dialect, received):
        if isinstance(then, Fault):
            return [_event(then.body)]
        if then == "drop":
            raise ConnectionAbortedError
        while then in ("stall", "keep-alive"):
            self._pause(0.02)
            if then == "keep-alive":
                self.wfile.write(_framed(b": keep-alive\n\n"))
        return {None: dialect.ending(received.body), "close": [], "malformed": [b"data: {oops\n\n"]}[then]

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
    """``requests`` has all that it received, and ``peak`` the most that it answered at once."""

    def __init__(self, *steps):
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

    def model(self, provider="openai", name="test-model", **options):
        from roster.models import AnthropicModel, OpenAIModel

        if provider == "anthropic":
            return AnthropicModel(name, base_url=self.url, **options)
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
