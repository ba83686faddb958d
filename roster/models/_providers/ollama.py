"""Ollama's own API, the only one in which it can be told how much room to make, and never to cut a prompt."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Set
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

import anyio
import attrs

from ..._base.scope import Settings
from .._call import ATTEMPT
from .._errors import BadRequest
from .._info import ModelInfo
from .._server_errors import Broken, ServerError
from .._spending import texts_of
from .._types import Message, Reply, Request, Usage, arguments_of
from .endpoint import Endpoint, Unusable
from .limits import Limit, prompt_tokens
from .ollama_host import ollama_url
from .provider import Provider
from .wire import Answer, Format, Json, OutputMode, Plan, function, result_text

if TYPE_CHECKING:
    import httpx2

#: The window that is assumed until the server has named the real one. It suits the memory of most machines.
_USUAL_WINDOW = 32_768
# A change of size reloads the model, so there are few, and the size never shrinks.
_SIZES = [8192 * 2**step for step in range(12)]
_PATIENCE = 5.0
# It says nothing while it loads the model and reads the prompt, which is slow without a GPU.
_DEFAULTS = Settings(idle_timeout=1200)
_OVERFLOW = re.compile(r"context (length|size)")
_DEEPEST_REFERENCE = 4


class _Answer(Answer):
    def __init__(self, plan: Plan, model_name: str) -> None:
        super().__init__(plan, model_name)
        self._thoughts: list[str] = []

    def read_event(self, event: Json) -> None:
        if event.get("error"):
            raise ServerError(200, event)
        message = event.get("message") or {}
        if thought := message.get("thinking"):
            self._thoughts.append(str(thought))
            self.add_thought(thought)
        if text := message.get("content"):
            self.add_text(text)
        for made in message.get("tool_calls") or ():
            call = self.add_call(made.get("id"), made["function"]["name"])
            self.add_arguments(call, json.dumps(made["function"].get("arguments") or {}))
        if event.get("done"):
            self.read_usage(event)
            self.stop_reason = "length" if event.get("done_reason") == "length" else "end"
            self.ended = True

    def read_whole(self, body: Json) -> None:
        self.read_event({**body, "message": body["message"], "done": True})

    def read_usage(self, holder: Json) -> None:
        given, made = (int(holder.get(name) or 0) for name in ("prompt_eval_count", "eval_count"))
        self.usage = Usage(input_tokens=given, output_tokens=made)

    def provider_data(self) -> Json | None:
        return {"fields": {"thinking": "".join(self._thoughts)}} if self._thoughts and self.calls else None


class _Chat(Format):
    PATH = "/api/chat"
    ANSWER = _Answer

    def __init__(self, model_name: str, options: Mapping[str, Any]) -> None:
        super().__init__(model_name)
        self._given_options = options
        self.window = _USUAL_WINDOW
        self.thinks = False
        #: The ``num_ctx`` that was last asked for.
        self.size = 0

    def body(self, plan: Plan, declined: Set[str]) -> Json:
        settings = plan.settings
        sampling = {"temperature": settings.temperature, "top_p": settings.top_p, "seed": settings.seed}
        options = {name: value for name, value in sampling.items() if value is not None}
        body: Json = {
            "model": self.model_name,
            "messages": self._messages(plan, declined),
            "options": {
                **options,
                "num_ctx": self._size_for(plan),
                "num_predict": plan.limit,
                **self._given_options,
            },
            "stream": True,
            "truncate": False,
            "shift": False,
        }
        if tools := plan.tools():
            body["tools"] = [
                function(name=tool.name, description=tool.description, parameters=_inlined(tool.parameters))
                for tool in tools
            ]
        if plan.mode == "native":
            body["format"] = plan.schema
        if self.thinks and settings.thinking is False:
            body["think"] = False
        elif self.thinks and settings.reasoning and "levels" not in declined:
            body["think"] = "high" if settings.reasoning == "max" else settings.reasoning
        return body

    def option_named(self, complaint: str, body: Json) -> str | None:
        return "levels" if isinstance(body.get("think"), str) and "think" in complaint else None

    def sampling_in(self, body: Json) -> Json:
        return dict(body["options"])

    def effort_in(self, body: Json) -> object:
        return "none" if body.get("think") is False else body.get("think")

    def _size_for(self, plan: Plan) -> int:
        needed = prompt_tokens([*texts_of(plan.request), *filter(None, [plan.instruction])]) + plan.limit
        if needed > self.size:
            sizes = (*_SIZES, ATTEMPT.get().leased.context_window or 0)
            self.size = min(self.window, *(size for size in sizes if size >= needed), _SIZES[-1])
        return self.size

    def _messages(self, plan: Plan, declined: Set[str]) -> list[Json]:
        system = "\n\n".join(message.text for message in plan.system())
        turns: list[Json] = [{"role": "system", "content": system}] if system else []
        names: dict[str | None, str] = {}
        for message in plan.turns():
            names |= {call.id: call.name for call in message.tool_calls}
            if message.role == "user" and turns and turns[-1]["role"] == "user":
                turns[-1]["content"] += "\n\n" + message.text
            else:
                turns.append(self.state_of(message, declined).get("fields", {}) | _turn(message, names))
        return turns


def _turn(message: Message, names: Mapping[str | None, str]) -> Json:
    if message.role == "tool":
        called = {"tool_call_id": message.tool_call_id, "tool_name": names.get(message.tool_call_id, "")}
        return {"role": "tool", "content": result_text(message), **called}
    calls = [
        {"id": call.id, "function": {"name": call.name, "arguments": arguments_of(call)}}
        for call in message.tool_calls
    ]
    return {"role": message.role, "content": message.text} | ({"tool_calls": calls} if calls else {})


def _inlined(schema: Mapping[str, Any]) -> Any:
    """Ollama drops a parameter's ``$ref``, and the model would not see its type."""
    definitions = schema.get("$defs", {})

    def copy(node: Any, depth: int) -> Any:
        if isinstance(node, list):
            return [copy(each, depth) for each in node]
        if not isinstance(node, Mapping):
            return node
        target = definitions.get(str(node.get("$ref")).removeprefix("#/$defs/"))
        fields = {key: copy(value, depth) for key, value in node.items() if key not in ("$ref", "$defs")}
        return copy(target, depth - 1) | fields if target and depth else fields

    return copy(schema, _DEEPEST_REFERENCE)


class OllamaModel(Provider):
    """A model on an Ollama server: at ``base_url``, else at ``OLLAMA_HOST``, else on this machine.

    It learns the model's window, and asks for as much of it as its calls need. A prompt that does not fit is
    a ``BadRequest``, and is never cut. The other arguments are those of ``OpenAIModel``.
    """

    _PROVIDER = "ollama"
    _format: _Chat

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        settings: Settings | None = None,
        output: OutputMode = "native",
        price: tuple[float, float] | None = None,
        headers: Mapping[str, str] | None = None,
        extra_body: Mapping[str, Any] | None = None,
    ) -> None:
        endpoint = Endpoint(ollama_url(base_url), "", api_key, headers)
        extra = dict(extra_body or {})
        options = extra.pop("options", {})
        if not isinstance(options, Mapping) or type(options.get("num_ctx", 1)) is not int:
            raise ValueError("the options in extra_body must be a table, and its num_ctx a whole number")
        super().__init__(name, endpoint, _DEFAULTS | settings, output, price, extra)
        self._options = dict(options)
        self._format = _Chat(name, self._options)
        self._window = self._options.get("num_ctx", _USUAL_WINDOW)
        self._is_hosted = self._has_learned = False
        self._size_that_worked = 0

    def _described(self) -> ModelInfo:
        info = super()._described()
        return attrs.evolve(
            info,
            cache_key=f"{info.cache_key} {json.dumps(self._options, sort_keys=True, default=str)}",
            # As through the server's compatible API: it is one deployment, with the same stored pauses.
            identity=f"openai:{self.model_name}@{self._endpoint.address}/v1",
        )

    async def __aenter__(self) -> Self:
        """Keep connections open, and learn the window. A server that is down fails the first call."""
        await super().__aenter__()
        try:
            with anyio.move_on_after(_PATIENCE), suppress(ServerError, Broken, Unusable):
                await self._learn()
        except BaseException:
            await self._endpoint.leave()
            raise
        return self

    async def _learn(self) -> None:
        if self._has_learned:
            return
        response = await self._endpoint.post("/api/show", {"model": self.model_name}, {})
        try:
            shown = json.loads(await response.aread())
            facts = shown.get("model_info") or {}
            lengths = [value for key, value in facts.items() if re.fullmatch(r"[^.]+\.context_length", key)]
            tuned = re.search(r"^num_ctx\s+(\d{1,9})", shown.get("parameters") or "", re.M)
            window = int(self._options.get("num_ctx") or max(lengths, default=0) or _USUAL_WINDOW)
            thinks = "thinking" in (shown.get("capabilities") or ())
        except Exception as error:  # of the transport, or of a body with another shape
            raise Broken(f"/api/show did not describe the model: {type(error).__name__}") from None
        finally:
            with anyio.move_on_after(1, shield=True):
                await response.aclose()
        self._window = self._format.window = window
        self._thinks = self._format.thinks = thinks
        # A Modelfile's own size is the one at which other clients will have loaded it.
        self._format.size = self._size_that_worked = min(int(tuned[1]), window) if tuned else 0
        self._has_learned = True

    async def _send(self, request: Request, extra: Json) -> tuple[Plan, Limit, httpx2.Response]:
        await self._learn()
        chat = self._format
        while True:
            try:
                sent = await super()._send(request, extra)
            except ServerError as error:
                if (
                    _OVERFLOW.search(error.text) and chat.size < chat.window
                ):  # our guess at the prompt was low
                    chat.size = min(2 * chat.size, chat.window)
                    continue
                chat.size = self._size_that_worked  # or one that is too large for the memory would stay
                raise
            self._size_that_worked = chat.size
            return sent

    def _judged(self, reply: Reply[Any], answer: Answer, limit: Limit | None) -> Reply[Any]:
        if reply.usage.input_tokens >= self._format.window:  # an old server ignores `truncate`
            problem = f"the prompt was cut: it fills the whole window of {self._format.window:,} tokens"
            raise BadRequest(self._worded(problem), usage=reply.usage)
        return super()._judged(reply, answer, limit)

    def _hint(self, error: ServerError) -> str:
        if error.status == 404 and "model" in error.text:
            return f" (get it with: ollama pull {self.model_name})"
        return f" (the window is {self._window:,} tokens)" if _OVERFLOW.search(error.text) else ""
