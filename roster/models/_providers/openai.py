"""A model at OpenAI, or on a server that speaks one of its APIs."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, Literal

from ..._base.scope import Settings
from .._server_errors import ServerError
from .chat import Chat, Embeddings
from .endpoint import sdk_endpoint
from .provider import Provider
from .responses import Responses
from .wire import OutputMode

_FORMATS = {"responses": Responses, "chat": Chat}
_ONLY_IN_CHAT = re.compile(r"-search-|-audio")


class OpenAIModel(Provider):
    """A model at OpenAI or, with ``base_url``, on any compatible server: vLLM, llama.cpp, OpenRouter.

    ``api`` is ``responses`` at OpenAI's own address, and ``chat`` elsewhere or with an ``extra_body``.
    ``api_key`` defaults to ``OPENAI_API_KEY``, which is never sent to another ``base_url``. ``client`` is an
    async client of the SDK, as for Azure, in place of those two. ``output`` is the first way to ask for a
    schema: ``native``, ``tool`` or ``prompt``. ``price`` is dollars for a million input and output tokens.
    ``headers`` and ``extra_body`` are added to each request. A call is one attempt.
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
    ) -> None:
        if api not in (None, *_FORMATS):
            raise ValueError(f"api must be {' or '.join(_FORMATS)}, not {api!r}")
        endpoint = sdk_endpoint(self._PROVIDER, self._OFFICIAL_URL, client, api_key, base_url, headers)
        super().__init__(name, endpoint, settings, output, price, extra_body)
        if api is None:
            is_own = endpoint.is_official and not extra_body and not _ONLY_IN_CHAT.search(name)
            api = "responses" if is_own else "chat"
        self._relayed["embeddings"] = Embeddings(name)
        for each in ("responses", "chat") if endpoint.is_official else (api,):
            self._relayed[each] = _FORMATS[each](name, is_official=endpoint.is_official)
        self._format = self._relayed[api]

    def _hint(self, error: ServerError) -> str:
        if isinstance(self._format, Chat) and re.search("v1/responses|responses api", error.text, re.I):
            return ' (set api to "responses")'
        return super()._hint(error)
