"""What the HTTP providers share: one attempt, stepping down from what a server rejects."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self, get_args
from weakref import WeakKeyDictionary

import attrs

from ..._base.scope import NO_SETTINGS, Settings
from ..._base.tasks import task_group
from ..._base.text import printable
from .._ask import Askable
from .._call import ATTEMPT, Delegating, call_once, chosen_settings, effective_settings
from .._errors import AuthenticationFailed, BadRequest, ModelError, Outage, Refused
from .._info import ModelInfo
from .._prices import Pricing
from .._server_errors import Broken, ServerError, spent_until
from .._spending import texts_of
from .._types import Emit, Reply, Request, Usage
from .._verbatim import PAST_REASONING, UNSENT, Api, Verbatim, VerbatimReply
from .amendments import EXTRAS
from .endpoint import Endpoint, Unusable
from .known import known
from .limits import Limit, Limits, tokens_cut_from
from .relay import Relay
from .wire import STALE_STATE, Answer, Format, Json, OutputMode, Plan, SchemaForms

if TYPE_CHECKING:
    import httpx2
    from pydantic import BaseModel

_REJECTS_MODE = {
    "native": re.compile(
        r"(response|text).format|output.(config(?!\.effort)|format)|schema|structured output|grammar|guided",
        re.I,
    ),
    "tool": re.compile(r"\A(?!.*(reasoning|between_tools|signature)).*(tool|function|schema)", re.I | re.S),
}
_UNKNOWN_MODEL = re.compile(r"model_not_found|\bmodel\b.{0,200}(not found|not exist)|\bmodel: ", re.I)
_SAMPLING = ("temperature", "top_p", "seed")
_LONGEST_MESSAGE = 600
# Long enough for a burst of first calls to be sent before the price list competes with them for the CPU.
_PRICE_LIST_DELAY = 0.4


class Provider(Askable, Delegating):
    """A model behind an HTTP API. A subclass says where it is, and in which format it is spoken to."""

    _PROVIDER: ClassVar[str]
    _format: Format

    def __init__(
        self,
        name: str,
        endpoint: Endpoint,
        settings: Settings | None,
        output: OutputMode,
        price: tuple[float, float] | None,
        extra_body: Mapping[str, Any] | None,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise ValueError("a model needs a name")
        if output not in get_args(OutputMode):
            raise ValueError(f"output must be one of {', '.join(get_args(OutputMode))}, not {output!r}")
        if price is not None and (len(price) != 2 or not all(0 <= each < math.inf for each in price)):
            raise ValueError("price must be two numbers: dollars for a million input and output tokens")
        self.model_name = name
        self.settings = settings or NO_SETTINGS
        self._endpoint = endpoint
        self._output = output
        self._extra_body = dict(extra_body or {})
        #: The APIs in which it takes a request whole.
        self._relayed: dict[Api, Format] = {}
        self._pricing = Pricing(
            self._PROVIDER, name, None if endpoint.is_official else endpoint.address, price
        )
        facts = known(name)
        self._window = facts.window if facts else None
        self._thinks = facts.thinks if facts else None
        #: Served by its maker, perhaps through a gateway, and so free of the habits of self-hosted servers.
        self._is_hosted = endpoint.is_official or facts is not None
        self._info: ModelInfo | None = None
        self._limits = Limits()
        self._forms: WeakKeyDictionary[type[BaseModel], SchemaForms] = WeakKeyDictionary()
        # What the server has turned down, so that it is asked only once.
        self._modes: WeakKeyDictionary[type[BaseModel], OutputMode] = WeakKeyDictionary()
        self._declined: set[str] = set()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.model_name!r}, base_url={self._endpoint.address!r})"

    @property
    def model_info(self) -> ModelInfo:
        """What it is. No key is in it."""
        info, now = self._info, (self.settings, self._window, self._endpoint.account)
        if info is None or (info.settings, info.context_window, info.account) != now:
            info = self._info = self._described()
        return info

    def _described(self) -> ModelInfo:
        place = f"{self._PROVIDER}:{self.model_name}@{self._endpoint.address}"
        shaping = attrs.asdict(attrs.evolve(self.settings, idle_timeout=None, cache=None))
        details = json.dumps([shaping, self._output, self._extra_body], sort_keys=True, default=str)
        return ModelInfo(
            self.model_name,
            provider=self._PROVIDER,
            context_window=self._window,
            caches_prefix=self._is_hosted,
            price=self._pricing.given,
            pricing=self._pricing,
            settings=self.settings,
            cache_key=f"{place} {details}",
            identity=place,
            account=self._endpoint.account,
            lifetime=self,
            apis=frozenset(self._relayed),
        )

    async def __aenter__(self) -> Self:
        """Keep connections open between calls. Entries may overlap, and the last to leave closes them."""
        await self._endpoint.enter()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._endpoint.leave()

    async def __call__(self, request: Request, emit: Emit) -> Reply[Any]:
        """Make one attempt."""
        await self._endpoint.enter()
        try:
            return await call_once(_Attempt(self, self.model_info), request, emit)
        finally:
            await self._endpoint.leave()

    async def _attempt(self, request: Request, emit: Emit) -> Reply[Any]:
        if self._pricing.ready:
            return await self._exchange(request, emit)
        async with task_group() as tasks:
            tasks.start_soon(self._pricing.load_in_thread, _PRICE_LIST_DELAY)
            reply = await self._exchange(request, emit)
            tasks.cancel_scope.cancel()
        return reply

    async def _exchange(self, request: Request, emit: Emit) -> Reply[Any]:
        attempt = ATTEMPT.get()
        answer = relay = limit = response = None
        failure: ModelError
        try:
            if task := self._relayable(request):
                answer = self._relayed[task.api].ANSWER(Plan(request), self.model_name)
                response = await self._send_whole(task, relay := Relay(task, answer))
            if answer is None or response is None:
                relay = None
                answer, limit, response = await self._begin(request)
            from .reading import read_response  # its libraries are too slow for `import roster`

            attempt.begun = True
            await read_response(response, answer, emit, relay)
            usage = await self._usage(answer)
            if relay and (relay.body or relay.has_begun):
                return VerbatimReply(usage=usage, body=relay.body)
            return self._judged(answer.reply(usage), answer, limit)
        except ServerError as error:
            failure = error.as_model_error(self._worded(error.describe()) + self._hint(error))
        except Broken as error:
            failure = Outage(self._worded(str(error)))
        except Unusable as error:
            failure = AuthenticationFailed(self._worded(str(error)))
        except BaseException:
            if answer is not None:
                attempt.spent = answer.usage
            raise
        finally:
            if answer is not None:
                attempt.cache_writes = answer.cache_writes
        if answer is not None:
            failure.usage = await self._usage(answer)
        raise failure  # out here, it has no link to the server's own words, which may echo a key

    async def _begin(self, request: Request) -> tuple[Answer, Limit | None, httpx2.Response]:
        """The response, unread, with the answer to read it into and the token limit that was sent."""
        plan, limit, response = await self._send(request, self._extra_body)
        return self._format.ANSWER(plan, self.model_name), limit, response

    async def _usage(self, answer: Answer) -> Usage:
        if not self._pricing.ready and answer.usage.input_tokens:
            await self._pricing.load_in_thread()
        return self._pricing.priced(answer.usage, answer.cache_writes)

    def _judged(self, reply: Reply[Any], answer: Answer, limit: Limit | None) -> Reply[Any]:
        """The reply, unless it has a fault that only a provider can see."""
        if answer.objection:
            raise Refused(self._worded(f"the model declined to answer ({answer.objection})"), reply=reply)
        counted = reply.usage.input_tokens
        if not self._is_hosted and (sent := tokens_cut_from(answer.plan.request, counted)):
            problem = f"the prompt was cut: the server read {counted:,} of about {sent:,} tokens"
            remedy = "give the server a larger window, or the executor its true context_window"
            raise BadRequest(self._worded(f"{problem}; {remedy}"), usage=reply.usage)
        if limit is not None:
            attempt = ATTEMPT.get()
            attempt.limit, attempt.room = limit.tokens, self._limits.learn(limit, reply)
        return reply

    def _relayable(self, request: Request) -> Verbatim | None:
        """The request's task, if that is to be sent in its place."""
        if not isinstance(task := request.task, Verbatim):
            return None
        is_unchanged = request.messages is task.messages
        if task.translated:
            return task if is_unchanged and self._relayed.get(task.api) is self._format else None
        if is_unchanged and task.api in self._relayed:
            return task
        reason = "this model does not speak it" if is_unchanged else "a wrapper has changed the prompt"
        raise BadRequest(self._worded(f"only the {task.api} API can hold this request, and {reason}"))

    async def _send_whole(self, task: Verbatim, relay: Relay) -> httpx2.Response | None:
        """``None`` if the server refuses the state of earlier turns, and a translation can mend that.

        That is better than to send it again without any, since a translation keeps this model's own.
        """
        spoken = self._relayed[task.api]
        extra = self._extra_body if spoken is self._format else {}
        declined = set(self._declined)
        body = relay.request(declined)
        while True:
            try:
                response = await self._post(spoken.PATH, body | extra, task.headers)
                break
            except ServerError as error:
                complaint = error.text if error.status in (400, 404, 422) else ""
                if spoken.ABOUT_PAST_STATE and spoken.ABOUT_PAST_STATE.search(complaint):
                    if task.translated:
                        return None
                    declined.add(spoken.option_named(complaint, {}) or STALE_STATE)
                elif error.may_concern_an_option():
                    declined.update(name for name in EXTRAS if name in error.text)
                refused, body = body, relay.request(declined)
                if body == refused:
                    # What a caller's body names, or asks of the model, is no reason to put the executor out.
                    is_unknown = error.status == 404 and not _UNKNOWN_MODEL.search(error.text)
                    cannot_embed = task.api == "embeddings" and error.status in (403, 404, 405, 501)
                    error.is_callers = is_unknown or cannot_embed
                    raise
        self._declined |= declined - {STALE_STATE}
        if STALE_STATE in declined and (unsent := UNSENT.get()) is not None:
            unsent.add(PAST_REASONING)
        return response

    async def _send(self, request: Request, extra: Json) -> tuple[Plan, Limit, httpx2.Response]:
        """Send the request, again without each option that the server turns down. That costs no tokens."""
        settings = effective_settings(request, own=self.settings)
        limit = self._first_limit(request, settings)
        mode = self._modes.get(request.schema, self._output) if request.schema else None
        declined = set(self._declined)
        refusal: tuple[Json, ServerError] | None = None
        while True:
            plan = self._plan(request, settings, limit, mode)
            body = self._format.body(plan, declined)
            if refusal and refusal[0] == body:  # the step down has changed nothing
                raise refusal[1]
            try:
                response = await self._post(self._format.PATH, body | extra, {})
            except ServerError as error:
                refusal = body, error
                complaint = error.text if error.may_concern_an_option() else ""
                if plan.mode in _REJECTS_MODE and _REJECTS_MODE[plan.mode].search(complaint):
                    mode = "tool" if plan.mode == "native" else "prompt"
                elif (option := self._format.option_named(complaint, body)) and option not in declined:
                    declined.add(option)
                elif lower := self._limits.lowered(limit, error):
                    limit = lower
                else:
                    raise
                continue
            self._declined |= declined - {STALE_STATE}
            if request.schema and mode:
                self._modes[request.schema] = mode
            if (unsent := UNSENT.get()) is not None:
                unsent.update(self._unsent(request.settings, body, extra))
            return plan, limit, response

    def _unsent(self, wanted: Settings, body: Json, extra: Json) -> list[str]:
        """The settings that the request does not hold as they were ``wanted``."""
        sent, effort = self._format.sampling_in(body) | extra, self._format.effort_in(body)
        lost = {name: getattr(wanted, name) not in (None, sent.get(name)) for name in _SAMPLING}
        lost["reasoning"] = wanted.reasoning is not None and effort in (None, "none")
        if wanted.thinking is not None:
            thinks = self._thinks if effort is None else effort != "none"
            lost["thinking"] = thinks not in (None, wanted.thinking)
        return [name for name, is_lost in lost.items() if is_lost]

    def _first_limit(self, request: Request, settings: Settings) -> Limit:
        assert settings.max_tokens and settings.max_tokens_cap
        may_think = settings.thinking is not False if self._thinks is None else self._thinks
        is_free = may_think and not (self.settings.max_tokens or chosen_settings(request).max_tokens)
        texts = texts_of(request) + ([self._forms_of(request.schema).instruction] if request.schema else [])
        window = min(filter(None, (ATTEMPT.get().leased.context_window, self._window)), default=None)
        up_to = settings.max_tokens_cap if is_free else 0
        return self._limits.first(texts, settings.max_tokens, up_to=up_to, window=window)

    def _forms_of(self, schema: type[BaseModel]) -> SchemaForms:
        if (forms := self._forms.get(schema)) is None:
            forms = self._forms[schema] = SchemaForms.of(schema, self._format.strict_schema)
        return forms

    def _plan(self, request: Request, settings: Settings, limit: Limit, wanted: OutputMode | None) -> Plan:
        if request.schema is None or wanted is None:
            return Plan(request, settings, limit.tokens)
        forms = self._forms_of(request.schema)
        mode = forms.best_mode(wanted)
        # vLLM and Ollama apply a grammar from the first token, so that no tool could be called.
        if mode == "native" and request.tools and not self._is_hosted:
            mode = "prompt"
        # Compatible servers may ignore a schema, or enforce it without showing it to the model.
        told = mode == "prompt" or not self._endpoint.is_official
        schema = forms.strict if mode == "native" else forms.plain
        return Plan(request, settings, limit.tokens, mode, schema, forms.instruction if told else None)

    async def _post(self, path: str, body: Json, headers: Mapping[str, str]) -> httpx2.Response:
        try:
            response = await self._endpoint.post(path, body, headers)
        except UnicodeEncodeError:
            raise BadRequest(self._worded("the prompt holds a lone surrogate, which is not text")) from None
        on_rate_spent = ATTEMPT.get().leased.on_rate_spent
        if on_rate_spent and (seconds := spent_until(response.headers)):
            on_rate_spent(seconds)
        return response

    def _hint(self, error: ServerError) -> str:
        """The two SDKs disagree on whether ``/v1`` is part of the base URL, so people often get it wrong."""
        path = self._format.PATH
        if error.status == 404 and (self._endpoint.address + path).split("/").count("v1") != 1:
            return f" (base_url usually {'leaves out' if '/v1/' in path else 'ends in'} /v1)"
        return ""

    def _worded(self, problem: str) -> str:
        line = " ".join(self._endpoint.scrubbed(problem).split())
        line = line if len(line) <= _LONGEST_MESSAGE else line[:_LONGEST_MESSAGE] + "…"
        return printable(f"{self.model_name} at {self._endpoint.address}: {line}")


@attrs.frozen
class _Attempt:
    """The provider as ``call_once`` watches it, once its client is ready."""

    provider: Provider
    model_info: ModelInfo

    async def __call__(self, request: Request, emit: Emit) -> Reply[Any]:
        return await self.provider._attempt(request, emit)
