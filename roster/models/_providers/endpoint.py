"""Where a provider is, the secrets that go there, and the client that takes them."""

from __future__ import annotations

import functools
import hashlib
import importlib
import inspect
import json
import os
import re
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, unquote, urlsplit

import anyio
import attrs

from ..._base.threads import in_thread
from .._errors import mask
from .._server_errors import KEY_SHAPE, Broken, ServerError
from .wire import Json

if TYPE_CHECKING:
    import ssl

    import httpx2

_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|::1")
_FIT_FOR_HEADER = re.compile(r"[ -~]*")
_CONNECT_TIMEOUT = 15.0
_LONGEST_ERROR = 2**16
_CLIENTS = {"openai": "AsyncOpenAI", "anthropic": "AsyncAnthropic"}
_HELD_SECRETS = ("api_key", "auth_token", "access_token", "aws_secret_key", "aws_session_token")
_NO_KEY = "none"  # the SDKs insist on one, even for a server that needs none
# Two threads that import one package's lazy parts at once can each see the other's half-made modules.
_IMPORTING = threading.Lock()


class Unusable(Exception):
    """No request can be made as things are set up. The provider scrubs the text."""


@attrs.frozen
class _Call:
    method: str
    path: str
    headers: Mapping[str, str]
    body: Json | None = None
    query: Json | None = None


@attrs.define(eq=False)
class _Pool:
    """One event loop's client, shared by all who have entered the provider there."""

    opening: anyio.Lock = attrs.Factory(lambda: anyio.Lock(fast_acquire=True))
    users: int = 0
    client: Any = None
    problem: str = ""


class Endpoint:
    """A server that is spoken to in plain HTTP."""

    def __init__(
        self, url: str, official_url: str, api_key: str | None, headers: Mapping[str, str] | None
    ) -> None:
        self._key = (api_key or "").strip() or None
        self._headers = dict(headers or {})
        if not all(map(_FIT_FOR_HEADER.fullmatch, (self._key or "", *self._headers.values()))):
            raise ValueError("api_key and headers may hold only printable ASCII characters")
        try:
            self._parts = parts = urlsplit(url.strip())
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError
        except ValueError:
            raise ValueError("base_url must be an http or https URL, as http://localhost:8000/v1") from None
        self.address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
        self.is_official = urlsplit(self.address.lower())[:2] == urlsplit(official_url)[:2]
        self._secrets = {self._key, parts.password, unquote(parts.password or ""), *self._headers.values()}
        self._secrets.update(value for _, value in parse_qsl(parts.query))
        self._pools: dict[object, _Pool] = {}

    @property
    def account(self) -> str | None:
        key = self._key_in_use()
        return hashlib.sha256(key.encode(errors="replace")).hexdigest()[:8] if key else None

    def _key_in_use(self) -> str:
        return self._key or ""

    def scrubbed(self, text: str) -> str:
        return KEY_SHAPE.sub("[hidden]", mask(text, filter(None, self._secrets), "[hidden]", short=8))

    async def enter(self) -> None:
        loop = anyio.lowlevel.current_token()
        pool = self._pools.get(loop) or self._pools.setdefault(loop, _Pool())
        pool.users += 1
        try:
            if pool.client is None:
                async with pool.opening:
                    if pool.client is None:
                        await in_thread(lambda: self._open(pool))
        except BaseException:
            await self.leave()
            raise

    async def leave(self) -> None:
        loop = anyio.lowlevel.current_token()
        pool = self._pools[loop]
        pool.users -= 1
        if not pool.users:
            del self._pools[loop]
            if pool.client is not None:
                with anyio.move_on_after(1, shield=True):
                    await self._close(pool.client)

    async def post(self, path: str, body: Json, headers: Mapping[str, str]) -> httpx2.Response:
        """Send one request, and return its response unread. The endpoint must have been entered."""
        return await self._request(_Call("POST", path, headers, body=body))

    async def get(self, path: str, query: Json) -> httpx2.Response:
        return await self._request(_Call("GET", path, {}, query=query))

    async def _request(self, call: _Call) -> httpx2.Response:
        pool = self._pools[anyio.lowlevel.current_token()]
        if pool.client is None:
            raise Unusable(pool.problem)
        import httpx2

        try:
            return await self._send(pool.client, call)
        except httpx2.RequestError as error:
            raise _unreachable(error) from None

    def _open(self, pool: _Pool) -> None:
        """Make the client, or say why there can be none. That fails each call, and not the whole roster."""
        with _IMPORTING:
            try:
                pool.client = self._new_client()
            except Unusable as error:
                pool.problem = str(error)
            except Exception as error:  # a damaged profile, proxy setting or certificate file
                pool.problem = f"cannot set up the client: {error}"

    def _new_client(self) -> Any:
        import httpx2

        key = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        return httpx2.AsyncClient(
            base_url=self._parts._replace(query="", fragment="").geturl(),
            params=parse_qsl(self._parts.query),  # type: ignore[arg-type,unused-ignore]
            headers={"Content-Type": "application/json"} | key | self._headers,
            **self._transport(),
        )

    def _transport(self) -> dict[str, Any]:
        import httpx2

        return {
            "verify": _tls_context(self._parts.scheme == "https"),
            "trust_env": not _LOOPBACK.fullmatch(self._parts.hostname or ""),  # no proxy for this machine
            "follow_redirects": False,
            "timeout": httpx2.Timeout(None, connect=_CONNECT_TIMEOUT),  # the idle deadline covers the rest
        }

    async def _send(self, client: Any, call: _Call) -> httpx2.Response:
        content = None if call.body is None else _JSON.encode(call.body).encode()
        request = client.build_request(
            call.method, call.path, content=content, params=call.query, headers=call.headers
        )
        response: httpx2.Response = await client.send(request, stream=True)
        if response.is_success:
            return response
        try:
            said = (await response.aread())[:_LONGEST_ERROR].decode(errors="replace")
        finally:
            with anyio.move_on_after(1, shield=True):
                await response.aclose()
        with suppress(ValueError, RecursionError):
            said = json.loads(said)
        raise ServerError(response.status_code, said, response.headers)

    async def _close(self, client: Any) -> None:
        await client.aclose()


class _SdkEndpoint(Endpoint):
    """A server that is spoken to through a client of the openai or anthropic SDK."""

    def __init__(
        self,
        sdk: str,
        official_url: str,
        api_key: str | None,
        base_url: str | None,
        headers: Mapping[str, str] | None,
    ) -> None:
        url = base_url or os.environ.get(f"{sdk.upper()}_BASE_URL") or official_url
        super().__init__(url, official_url, api_key, headers)
        self._sdk, self._variable = sdk, f"{sdk.upper()}_API_KEY"
        # The environment's credentials are for the environment's server, not for one that a config names.
        self._uses_environment = not base_url or self.is_official

    def _key_in_use(self) -> str:
        ambient = os.environ.get(self._variable, "").strip() if self._uses_environment else ""
        return self._key or ambient

    def _new_client(self) -> Any:
        variable, key = self._variable, self._key_in_use() or ("" if self._uses_environment else _NO_KEY)
        if not _FIT_FOR_HEADER.fullmatch(key):
            raise Unusable(f"{variable} holds characters that cannot be in a key")
        if not key and self._sdk == "openai":  # Anthropic's SDK has other places to look
            key = _NO_KEY
        client = self._sdk_client(importlib.import_module(self._sdk), key or None)
        token, credentials = getattr(client, "auth_token", None), getattr(client, "credentials", None)
        self._secrets = (self._secrets | {key, token}) - {_NO_KEY}
        if self.is_official and key in ("", _NO_KEY) and not (token or credentials):
            raise Unusable(f"there is no key: set {variable}, or api_key")
        return client if key or token or credentials else client.with_options(api_key=_NO_KEY)

    def _sdk_client(self, sdk: Any, key: str | None) -> Any:
        headers: dict[str, Any] = {}
        if not self._uses_environment:
            ambient = os.environ.get(f"{self._sdk.upper()}_CUSTOM_HEADERS", "").splitlines()
            names = ["OpenAI-Organization", "OpenAI-Project", *(line.partition(":")[0] for line in ambient)]
            headers = {name.strip(): sdk.Omit() for name in names}
            headers |= {name: f"Bearer {key}" for name in headers if name.lower() == "authorization"}
        transport = self._transport()
        return getattr(sdk, _CLIENTS[self._sdk])(
            api_key=key,
            base_url=self._parts._replace(query="", fragment="").geturl(),
            default_query=dict(parse_qsl(self._parts.query)),  # the SDKs would append their path to the query
            timeout=transport["timeout"],
            default_headers=headers | self._headers,
            http_client=sdk.DefaultAsyncHttpxClient(**transport),
        )

    async def _send(self, client: Any, call: _Call) -> httpx2.Response:
        import httpx2

        sdk, options = sys.modules[self._sdk], {"max_retries": 0, "headers": call.headers}
        send = client.get if call.body is None else functools.partial(client.post, body=call.body)
        options |= {"params": call.query} if call.query else {}
        try:
            response: httpx2.Response = await send(
                call.path, cast_to=httpx2.Response, options=options, stream=True
            )
        except sdk.APIStatusError as error:
            raise ServerError(error.status_code, error.body, error.response.headers) from None
        except sdk.APIConnectionError as error:
            raise _unreachable(error) from None
        return response

    async def _close(self, client: Any) -> None:
        await client.close()


class _OpenAIEndpoint(_SdkEndpoint):
    """Its headers never change, so the SDK works them out once, and each request goes in plain HTTP.

    That spares a short call a seventh of its CPU. Anthropic's credentials may be renewed, so need the SDK.
    """

    _send = Endpoint._send
    _close = Endpoint._close

    def _new_client(self) -> Any:
        import openai

        client = super()._new_client()
        plain = openai.DefaultAsyncHttpxClient(
            base_url=str(client.base_url), params=client.default_query, **self._transport()
        )
        for name, value in (*client.auth_headers.items(), *client.default_headers.items()):
            if isinstance(value, str):
                plain.headers[name] = value
            else:
                plain.headers.pop(name, None)
        return plain


class _UsersEndpoint(_SdkEndpoint):
    """The user's own client, which signs and routes each request as it likes, and is theirs to close."""

    def __init__(self, sdk: str, official_url: str, client: Any, headers: Mapping[str, str] | None) -> None:
        is_of_sdk = any(kind.__module__.partition(".")[0] == sdk for kind in type(client).__mro__)
        if not (is_of_sdk and inspect.iscoroutinefunction(getattr(client, "post", None))):
            wanted = f"an async client of {sdk}, such as {_CLIENTS[sdk]}"
            raise TypeError(f"client must be {wanted}, not {type(client).__name__}")
        super().__init__(sdk, official_url, None, str(client.base_url), headers)
        self._client = client

    def _key_in_use(self) -> str:
        return ""  # it may be a token that is renewed each hour

    def scrubbed(self, text: str) -> str:
        held = [getattr(self._client, name, None) for name in _HELD_SECRETS]  # now, since tokens are renewed
        return super().scrubbed(
            mask(text, [each for each in held if isinstance(each, str)], "[hidden]", short=8)
        )

    async def enter(self) -> None:
        pass

    async def leave(self) -> None:
        pass

    async def _request(self, call: _Call) -> httpx2.Response:
        import httpx2

        try:
            return await self._send(
                self._client, attrs.evolve(call, headers={**self._headers, **call.headers})
            )
        except (ServerError, Broken, UnicodeEncodeError):
            raise
        except httpx2.RequestError as error:
            raise _unreachable(error) from None
        except Exception as error:  # each cloud's library has its own errors for missing credentials
            raise Unusable(f"the client cannot make the request: {type(error).__name__}: {error}") from None


def sdk_endpoint(
    sdk: str,
    official_url: str,
    client: object,
    api_key: str | None,
    base_url: str | None,
    headers: Mapping[str, str] | None,
) -> Endpoint:
    if client is None:
        kind = _OpenAIEndpoint if sdk == "openai" else _SdkEndpoint
        return kind(sdk, official_url, api_key, base_url, headers)
    if api_key or base_url:
        raise ValueError("with a client, give api_key and base_url to the client")
    return _UsersEndpoint(sdk, official_url, client, headers)


def _as_json(value: object) -> object:
    """As the SDKs do, take a date or a pydantic model in ``extra_body``."""
    from pydantic import TypeAdapter

    return TypeAdapter(type(value)).dump_python(value, mode="json", by_alias=True, exclude_unset=True)


_JSON = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False, default=_as_json)


def _unreachable(error: Exception) -> Broken:
    cause = error.__cause__ or error
    return Broken(f"cannot reach the server: {str(cause) or type(cause).__name__}")


@functools.cache
def _tls_context(needed: bool) -> ssl.SSLContext:
    """Reading the system's certificates takes up to 0.2 s, so it is done once, and not for plain HTTP."""
    import ssl

    import httpx2

    return httpx2.create_ssl_context() if needed else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
