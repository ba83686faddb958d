"""Who may ask: the checks of Host, Origin and the token."""

from __future__ import annotations

import hashlib
import hmac
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import TYPE_CHECKING, Literal, TypeAlias, get_args

from .._base.errors import ConfigError

if TYPE_CHECKING:
    from starlette.requests import Request

TokenFor: TypeAlias = Literal["remote", "everything", "changes"]

_AUTHORITY = re.compile(r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<name>[\w*.-]+?)\.?)(?::\d{1,5})?", re.ASCII)
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip")


class Refusal(Exception):
    """A request that is answered with an error status, and a message that says why."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host.lower() == "localhost"


def _name(authority: str) -> str:
    """The host of ``host:port``, or nothing if it is malformed."""
    match = _AUTHORITY.fullmatch(authority.lower())
    return match["v6"] or match["name"] if match else ""


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()


class Access:
    """One app's rules. It keeps only a digest of the token."""

    def __init__(self, *, token: str | None, token_for: TokenFor, hosts: Iterable[str]) -> None:
        if token_for not in get_args(TokenFor):
            raise ConfigError(f'token_for is "remote", "everything" or "changes", not {token_for!r}')
        if token is not None and not re.fullmatch(r"[!-~]+", token := token.strip()):
            raise ConfigError("the token must be ASCII, with no spaces, and not empty")
        if token is None and token_for == "everything":
            raise ConfigError('token_for="everything" needs a token')
        self._digest = None if token is None else _digest(token)
        self._token_for = token_for
        self._hosts: list[str] = []
        for host in [hosts] if isinstance(hosts, str) else hosts:
            if not _name(host):
                raise ConfigError(
                    f'{host!r} is not a host name, such as "ops.example.com" or "*.example.com"'
                )
            self._hosts.append(_name(host))

    @property
    def allows_changes(self) -> bool:
        return self._digest is not None

    def check(self, request: Request) -> None:
        """Refuse a request that may not read."""
        host = request.headers.get("host", "")
        in_process = _is_test_client(request)
        self._check_host(_name(host), in_process)
        self._check_origin(request.headers.get("origin"), host)
        if self._token_for == "changes":
            return
        if self._token_for == "everything" or not _is_local(request, _name(host), in_process):
            self._check_token(
                request, "a request from beyond loopback needs a token, and this server has none"
            )

    def check_change(self, request: Request) -> None:
        self._check_token(request, "pause and resume are off, because this server has no token")

    def _listed(self, name: str) -> bool:
        return bool(name) and any(fnmatchcase(name, pattern) for pattern in self._hosts)

    def _check_host(self, name: str, in_process: bool) -> None:
        # Another site can point its own name at this server, but it cannot do that with an address.
        if (
            name == "localhost"
            or _address(name)
            or self._listed(name)
            or (in_process and name == "testserver")
        ):
            return
        raise Refusal(403, f'the host "{name}" is not allowed: list it in hosts=, or with --allow-host')

    def _check_origin(self, origin: str | None, host: str) -> None:
        if origin is None:
            return
        scheme, _, authority = origin.lower().partition("://")
        if scheme not in ("http", "https") or not (
            authority == host.lower() or self._listed(_name(authority))
        ):
            raise Refusal(403, "requests from another origin are not allowed")

    def _check_token(self, request: Request, without_one: str) -> None:
        if self._digest is None:
            raise Refusal(403, without_one)
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(_digest(given.strip()), self._digest):
            raise Refusal(401, "the token is missing or wrong: send it as Authorization: Bearer TOKEN")


def _is_test_client(request: Request) -> bool:
    # Starlette's TestClient. A real server puts its address here, whatever the request says.
    return bool((request.scope.get("server") or [None])[0] == "testserver")


def _is_local(request: Request, host: str, in_process: bool) -> bool:
    # A proxy on this machine connects over loopback for clients that are anywhere.
    if any(header in request.headers for header in _PROXY_HEADERS):
        return False
    client = request.client.host if request.client else ""
    from_here = is_loopback(client) or client == "testclient"
    return from_here and (is_loopback(host) or (in_process and host == "testserver"))
