"""What the HTTP providers share: one attempt through the SDK, stepping down from what a server rejects."""

from __future__ import annotations

import json
import math
import re
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self, get_args
from weakref import WeakKeyDictionary

import attrs

from ..._base.scope import NO_SETTINGS, Settings
from ..._base.tasks import task_group
from ...events import printable
from .._ask import Askable
from .._call import ATTEMPT, Delegating, call_once, effective_settings
from .._errors import AuthenticationFailed, BadRequest, Outage
from .._info import ModelInfo
from .._prices import Pricing
from .._server_errors import Broken, ServerError
from .._types import Emit, Reply, Request, Usage
from .endpoint import Endpoint
from .wire import Answer, Json, OutputMode, Plan, SchemaForms

if TYPE_CHECKING:
    from pydantic import BaseModel

_REJECTS_MODE = {
    "native": re.compile(
        r"response.format|output.(config(?!\.effort)|format)|schema|structured output|grammar|guided", re.I
    ),
    "tool": re.compile(r"tool|function|schema", re.I),
}
_LONGEST_MESSAGE = 600
# Long enough for a burst of first calls to be sent before the price list competes with them for the CPU.
_PRICE_LIST_DELAY = 0.4


class Provider(Askable, Delegating):
    """A model behind an HTTP API. Subclasses know one format."""

    _SDK: ClassVar[str]
    _CLIENT: ClassVar[str]
    _OFFICIAL_URL: ClassVar[str]
    _PATH: ClassVar[str]
    _ANSWER: ClassVar[type[Answer]]

    def __init__(
        self,
        name: str,
        *,
        api_key: str | None = None,
        base_url: str | None = None,
        settings: Settings | None = None,
        output: OutputMode = "native",
        price: tuple[float, float] | None = None,
        headers: Mapping[str, str] | None = None,
        extra_body: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise ValueError("a model needs a name")
        if output not in get_args(OutputMode):
            raise ValueError(f"output must be one of {', '.join(get_args(OutputMode))}, not {output!r}")
        if price is not None and (len(price) != 2 or not all(0 <= each < math.inf for each in price)):
            raise ValueError("price must be two numbers: dollars for a million input and output tokens")
        self.model_name = name
        self.settings = settings or NO_SETTINGS
        self._output = output
        self._extra_body = dict(extra_body or {})
        self._endpoint = endpoint = Endpoint(
            self._SDK,
            self._CLIENT,
            self._OFFICIAL_URL,
            api_key=api_key,
            base_url=base_url,
            headers=headers or {},
        )
        self._pricing = Pricing(self._SDK, name, None if endpoint.is_official else endpoint.address, price)
        self._forms: WeakKeyDictionary[type[BaseModel], SchemaForms] = WeakKeyDictionary()
        # What the server has turned down, so that it is asked only once.
        self._modes: WeakKeyDictionary[type[BaseModel], OutputMode] = WeakKeyDictionary()
        self._declined: set[str] = set()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.model_name!r}, base_url={self._endpoint.address!r})"

    @property
    def model_info(self) -> ModelInfo:
        """What it is. No key is in it."""
        place = f"{self._SDK}:{self.model_name}@{self._endpoint.address}"
        shaping = attrs.asdict(attrs.evolve(self.settings, idle_timeout=None, cache=None))
        details = json.dumps([shaping, self._output, self._extra_body], sort_keys=True, default=str)
        return ModelInfo(
            self.model_name,
            provider=self._SDK,
            caches_prefix=self._SDK == "anthropic" or self._endpoint.is_official,
            price=self._pricing.given,
            pricing=self._pricing,
            settings=self.settings,
            cache_key=f"{place} {details}",
            identity=place,
            lifetime=self,
        )

    async def __aenter__(self) -> Self:
        """Keep connections open between calls. Entries may overlap, and the last to leave closes them."""
        await self._endpoint.enter()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._endpoint.leave()

    async def __call__(self, request: Request, emit: Emit) -> Reply[Any]:
        """Make one attempt."""
        attempt = _Attempt(
            self,
            ModelInfo(self.model_name, provider=self._SDK, settings=self.settings, pricing=self._pricing),
        )
        async with self:
            return await call_once(attempt, request, emit)

    def _body(self, plan: Plan, declined: set[str]) -> Json:
        raise NotImplementedError

    def _strict_schema(self, schema: type[BaseModel]) -> Json:
        raise NotImplementedError

    def _option_named(self, complaint: str, body: Json) -> str | None:
        """The optional part of ``body`` that the server complains of, as ``_body`` knows it."""
        raise NotImplementedError

    async def _attempt(self, request: Request, emit: Emit) -> Reply[Any]:
        if self._pricing.ready:
            return await self._exchange(request, emit)
        async with task_group() as tasks:
            tasks.start_soon(self._pricing.load_in_thread, _PRICE_LIST_DELAY)
            reply = await self._exchange(request, emit)
            tasks.cancel_scope.cancel()
        return reply

    async def _exchange(self, request: Request, emit: Emit) -> Reply[Any]:
        if (client := self._endpoint.pool.client) is None:
            raise AuthenticationFailed(self._worded(self._endpoint.pool.problem or ""))
        from .response import read_response

        answer = None
        try:
            plan, response = await self._send(client, request)
            ATTEMPT.get().begun = True
            answer = self._ANSWER(plan, self.model_name)
            await read_response(response, answer, emit)
            return answer.reply(await self._usage(answer))
        except ServerError as error:
            failure = error.as_model_error(self._worded(error.describe()) + self._hint(error))
        except Broken as error:
            failure = Outage(self._worded(str(error)))
        except BaseException:
            if answer is not None:
                ATTEMPT.get().spent = self._pricing.priced(answer.usage, answer.cache_writes)
            raise
        if answer is not None:
            failure.usage = await self._usage(answer)
        raise failure  # out here, it has no link to the server's own words, which may echo a key

    async def _usage(self, answer: Answer) -> Usage:
        if not self._pricing.ready and answer.usage.input_tokens:
            await self._pricing.load_in_thread()
        return self._pricing.priced(answer.usage, answer.cache_writes)

    async def _send(self, client: Any, request: Request) -> tuple[Plan, Any]:
        """Send the request, again without each option that the server turns down. That costs no tokens."""
        settings = effective_settings(request, own=self.settings)
        mode = self._modes.get(request.schema, self._output) if request.schema else None
        declined = set(self._declined)
        while True:
            plan = self._plan(request, settings, mode)
            body = self._body(plan, declined)
            try:
                response = await self._post(client, body | self._extra_body)
            except ServerError as error:
                if not error.may_concern_an_option():
                    raise
                if plan.mode in _REJECTS_MODE and _REJECTS_MODE[plan.mode].search(error.text):
                    mode = "tool" if plan.mode == "native" else "prompt"
                elif (option := self._option_named(error.text, body)) and option not in declined:
                    declined.add(option)
                else:
                    raise
                continue
            self._declined |= declined
            if request.schema and plan.mode:
                self._modes[request.schema] = plan.mode
            return plan, response

    def _plan(self, request: Request, settings: Settings, wanted: OutputMode | None) -> Plan:
        if request.schema is None or wanted is None:
            return Plan(request, settings, None, None, None)
        if (forms := self._forms.get(request.schema)) is None:
            forms = self._forms[request.schema] = SchemaForms.of(request.schema, self._strict_schema)
        mode = forms.best_mode(wanted)
        # Compatible servers may ignore a schema, or enforce it without showing it to the model.
        told = mode == "prompt" or not self._endpoint.is_official
        schema = forms.strict if mode == "native" else forms.plain
        return Plan(request, settings, mode, schema, forms.instruction if told else None)

    async def _post(self, client: Any, body: Json) -> Any:
        import httpx2

        sdk = sys.modules[self._SDK]
        try:
            return await client.post(self._PATH, cast_to=httpx2.Response, body=body, stream=True)
        except sdk.APIStatusError as error:
            raise ServerError(error.status_code, error.body, error.response.headers) from None
        except (sdk.APIConnectionError, httpx2.RequestError) as error:
            cause = error.__cause__ or error
            raise Broken(f"cannot reach the server: {str(cause) or type(cause).__name__}") from None
        except UnicodeEncodeError:
            raise BadRequest(self._worded("the prompt holds a lone surrogate, which is not text")) from None

    def _hint(self, error: ServerError) -> str:
        """The two SDKs disagree on whether ``/v1`` is part of the base URL, so people often get it wrong."""
        if error.status == 404 and (self._endpoint.address + self._PATH).split("/").count("v1") != 1:
            return f" (base_url usually {'leaves out' if '/v1/' in self._PATH else 'ends in'} /v1)"
        return ""

    def _worded(self, problem: str) -> str:
        line = " ".join(self._endpoint.scrubbed(problem).split())
        line = line if len(line) <= _LONGEST_MESSAGE else line[:_LONGEST_MESSAGE] + "…"
        return printable(f"{self.model_name} at {self._endpoint.address}: {line}")


@attrs.frozen
class _Attempt:
    """The provider as ``call_once`` watches it, once its SDK is loaded."""

    provider: Provider
    model_info: ModelInfo

    async def __call__(self, request: Request, emit: Emit) -> Reply[Any]:
        return await self.provider._attempt(request, emit)
