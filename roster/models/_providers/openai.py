"""A model at OpenAI, or on a server that speaks one of its APIs."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import quote

import anyio

from ..._base.scope import Settings
from .._bookmark import BOOKMARK, Place, turn_of
from .._call import ATTEMPT
from .._errors import ModelError
from .._server_errors import Broken, ServerError
from .._types import Emit, Reply, Request
from .background import IN_BACKGROUND, BackgroundAnswer
from .chat import Chat, Embeddings
from .endpoint import sdk_endpoint
from .limits import Limit
from .provider import Provider
from .responses import Responses
from .wire import Answer, OutputMode, Plan

if TYPE_CHECKING:
    import httpx2

_FORMATS = {"responses": Responses, "chat": Chat}
_CANCEL_PATIENCE = 2.0
_GONE = (400, 404, 405, 410)
_ONLY_IN_CHAT = re.compile(r"-search-|-audio")


class OpenAIModel(Provider):
    """A model at OpenAI or, with ``base_url``, on any compatible server: vLLM, llama.cpp, OpenRouter.

    ``api`` is ``responses`` at OpenAI's own address, and ``chat`` elsewhere or with an ``extra_body``.
    ``api_key`` defaults to ``OPENAI_API_KEY``, which is never sent to another ``base_url``. ``client`` is an
    async client of the SDK, as for Azure, in place of those two. ``output`` is the first way to ask for a
    schema: ``native``, ``tool`` or ``prompt``. ``price`` is dollars for a million input and output tokens.
    ``headers`` and ``extra_body`` are added to each request. A call is one attempt.

    With ``background``, a durable run's turn is stored by the server, and goes on when a slice cuts it.
    """

    _PROVIDER = "openai"
    _OFFICIAL_URL = "https://api.openai.com/v1"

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
        api: Literal["responses", "chat"] | None = None,
        client: object = None,
        background: bool = False,
    ) -> None:
        if api not in (None, *_FORMATS):
            raise ValueError(f"api must be {' or '.join(_FORMATS)}, not {api!r}")
        if background and api == "chat":
            raise ValueError('background needs the api "responses"')
        self._background = background
        endpoint = sdk_endpoint(self._PROVIDER, self._OFFICIAL_URL, client, api_key, base_url, headers)
        super().__init__(name, endpoint, settings, output, price, extra_body)
        if api is None:
            is_own = endpoint.is_official and not extra_body and not _ONLY_IN_CHAT.search(name)
            api = "responses" if is_own or background else "chat"
        self._relayed["embeddings"] = Embeddings(name)
        for each in ("responses", "chat") if endpoint.is_official else (api,):
            self._relayed[each] = _FORMATS[each](name, is_official=endpoint.is_official)
        self._format = self._relayed[api]

    async def _exchange(self, request: Request, emit: Emit) -> Reply[Any]:
        try:
            return await super()._exchange(request, emit)
        except BaseException as error:
            attempt, bookmark = ATTEMPT.get(), BOOKMARK.get()
            has_failed = isinstance(error, ModelError) or (attempt.idle and attempt.idle.cancel_called)
            mark = bookmark.marked if bookmark and has_failed else None
            if mark and mark.attempt is attempt and (place := mark.place()):
                await self._cancel(place)
            raise

    async def _cancel(self, place: Place) -> None:
        """Stop a background response that nobody will read on, since it is billed to its end."""
        path = f"{Responses.PATH}/{quote(place['id'], safe='')}/cancel"
        with anyio.move_on_after(_CANCEL_PATIENCE, shield=True), suppress(ServerError, Broken):
            await (await self._endpoint.post(path, {}, {})).aclose()

    async def _begin(self, request: Request) -> tuple[Answer, Limit | None, httpx2.Response]:
        if not self._background or (bookmark := BOOKMARK.get()) is None:
            return await super()._begin(request)
        turn, limit = turn_of(self.model_info.identity, request), None
        if (cut := bookmark.find(turn)) and (response := await self._read_on(cut)):
            mode = self._modes.get(request.schema, self._output) if request.schema else None
            plan = Plan(request, mode=mode)
        else:
            cut = None
            plan, limit, response = await self._send(request, self._extra_body | IN_BACKGROUND)
        answer = BackgroundAnswer(plan, self.model_name, cut)
        ATTEMPT.get().runs_on = True
        bookmark.mark(turn, answer.place, goes_on=cut is not None)
        return answer, limit, response

    async def _read_on(self, cut: Place) -> httpx2.Response | None:
        """The rest of a response, unless the server no longer has it."""
        path = f"{Responses.PATH}/{quote(cut['id'], safe='')}"
        try:
            return await self._endpoint.get(path, {"stream": "true", "starting_after": cut["cursor"]})
        except ServerError as error:
            if error.status not in _GONE:
                raise
        return None

    def _hint(self, error: ServerError) -> str:
        if isinstance(self._format, Chat) and re.search("v1/responses|responses api", error.text, re.I):
            return ' (set api to "responses")'
        if re.search("previous.response.*not.found", error.text, re.I):
            return ' (a response is stored only if its request or extra_body has "store": true)'
        return super()._hint(error)
