"""Where a provider is, the secrets that go there, and the SDK client that takes them."""

from __future__ import annotations

import functools
import importlib
import os
import re
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, unquote, urlsplit

import anyio
import attrs

from .._errors import mask
from .._server_errors import KEY_SHAPE

if TYPE_CHECKING:
    import ssl

_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|::1")
_FIT_FOR_HEADER = re.compile(r"[ -~]*")
_CONNECT_TIMEOUT = 15.0
_NO_KEY = "none"  # the SDKs insist on one, even for a server that needs none
# Two threads that import one package's lazy parts at once can each see the other's half-made modules.
_IMPORTING = threading.Lock()


@attrs.define(eq=False)
class _Pool:
    """One event loop's client, shared by all who have entered the provider there."""

    opening: anyio.Lock = attrs.Factory(lambda: anyio.Lock(fast_acquire=True))
    users: int = 0
    client: Any = None
    problem: str | None = None


class Endpoint:
    def __init__(
        self,
        sdk: str,
        client_class: str,
        official_url: str,
        *,
        api_key: str | None,
        base_url: str | None,
        headers: Mapping[str, str],
    ) -> None:
        self._sdk, self._client_class = sdk, client_class
        self._url = (base_url or os.environ.get(f"{sdk.upper()}_BASE_URL") or official_url).strip()
        self._key = (api_key or "").strip() or None
        self._headers = dict(headers)
        if not all(map(_FIT_FOR_HEADER.fullmatch, (self._key or "", *self._headers.values()))):
            raise ValueError("api_key and headers may hold only printable ASCII characters")
        try:
            parts = urlsplit(self._url)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError
        except ValueError:
            raise ValueError("base_url must be an http or https URL, as http://localhost:8000/v1") from None
        self.address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
        self.is_official = urlsplit(self.address.lower())[:2] == urlsplit(official_url)[:2]
        # The environment's credentials are for the environment's server, not for one that a config names.
        self._uses_environment = not base_url or self.is_official
        self._secrets = {self._key, parts.password, unquote(parts.password or ""), *self._headers.values()}
        self._secrets.update(value for _, value in parse_qsl(parts.query))
        self._pools: dict[object, _Pool] = {}

    def scrubbed(self, text: str) -> str:
        return KEY_SHAPE.sub("[hidden]", mask(text, filter(None, self._secrets), "[hidden]", short=8))

    @property
    def pool(self) -> _Pool:
        return self._pools[anyio.lowlevel.current_token()]

    async def enter(self) -> None:
        loop = anyio.lowlevel.current_token()
        pool = self._pools.get(loop) or self._pools.setdefault(loop, _Pool())
        pool.users += 1
        try:
            if pool.client is None:
                async with pool.opening:
                    if pool.client is None:
                        await anyio.to_thread.run_sync(self._open, pool, abandon_on_cancel=True)
        except BaseException:
            await self.leave()
            raise

    async def leave(self) -> None:
        pool = self.pool
        pool.users -= 1
        if not pool.users:
            del self._pools[anyio.lowlevel.current_token()]
            if pool.client is not None:
                with anyio.move_on_after(1, shield=True):
                    await pool.client.close()

    def _open(self, pool: _Pool) -> None:
        """Make the client, or say why there can be none. That fails each call, and not the whole roster."""
        variable = f"{self._sdk.upper()}_API_KEY"
        key = self._key or (os.environ.get(variable, "").strip() if self._uses_environment else _NO_KEY)
        if not _FIT_FOR_HEADER.fullmatch(key):
            pool.problem = f"{variable} holds characters that cannot be in a key"
            return
        if not key and self._sdk == "openai":  # Anthropic's SDK has other places to look
            key = _NO_KEY
        with _IMPORTING:
            sdk = importlib.import_module(self._sdk)
            try:
                client = self._client(sdk, key or None)
            except Exception as error:  # a damaged profile, proxy setting or certificate file
                pool.problem = f"cannot set up the client: {error}"
                return
        token = getattr(client, "auth_token", None)
        self._secrets = (self._secrets | {key, token}) - {_NO_KEY}
        if self.is_official and key in ("", _NO_KEY) and not (token or getattr(client, "credentials", None)):
            pool.problem = f"there is no key: set {variable}, or api_key"
        elif key or token or client.credentials:
            pool.client = client
        else:
            pool.client = client.with_options(api_key=_NO_KEY)

    def _client(self, sdk: Any, key: str | None) -> Any:
        import httpx2

        headers: dict[str, Any] = {}
        if not self._uses_environment:
            ambient = os.environ.get(f"{self._sdk.upper()}_CUSTOM_HEADERS", "").splitlines()
            names = ["OpenAI-Organization", "OpenAI-Project", *(line.partition(":")[0] for line in ambient)]
            headers = {name.strip(): sdk.Omit() for name in names}
            headers |= {name: f"Bearer {key}" for name in headers if name.lower() == "authorization"}
        parts = urlsplit(self._url)
        timeout = httpx2.Timeout(None, connect=_CONNECT_TIMEOUT)  # the idle deadline covers the rest
        http_client = sdk.DefaultAsyncHttpxClient(
            verify=_tls_context(parts.scheme == "https"),
            trust_env=not _LOOPBACK.fullmatch(parts.hostname or ""),  # no proxy for this machine's server
            follow_redirects=False,
        )
        return getattr(sdk, self._client_class)(
            api_key=key,
            base_url=parts._replace(query="", fragment="").geturl(),
            default_query=dict(parse_qsl(parts.query)),  # the SDKs would append their path to the query
            max_retries=0,
            timeout=timeout,
            default_headers=headers | self._headers,
            http_client=http_client,
        )


@functools.cache
def _tls_context(needed: bool) -> ssl.SSLContext:
    """Reading the system's certificates takes up to 0.2 s, so it is done once, and not for plain HTTP."""
    import ssl

    import httpx2

    return httpx2.create_ssl_context() if needed else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
