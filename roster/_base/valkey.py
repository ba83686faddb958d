"""From a store's URL to a synchronous Valkey client."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, urlencode, urlsplit

if TYPE_CHECKING:
    from valkey import Valkey

SCHEMES = ("valkey", "valkeys", "redis", "rediss")
DEFAULT_NAMESPACE = "roster"

# `retry_on_timeout` is left out on purpose: a script that timed out may still have run.
_CLIENT_OPTIONS = (
    "db",
    "username",
    "password",
    "client_name",
    "socket_timeout",
    "socket_connect_timeout",
)
_TLS_OPTIONS = (
    "ssl_ca_certs",
    "ssl_cert_reqs",
    "ssl_certfile",
    "ssl_check_hostname",
    "ssl_keyfile",
    "ssl_password",
)


def is_valkey_url(url: str) -> bool:
    """Whether the URL names a Valkey or Redis server."""
    return url.partition("://")[0].lower() in SCHEMES


def without_password(url: str) -> str:
    """The URL as it may be shown in an error, event or log. It need not be a valid URL."""
    url = re.sub(r"(?i)([?&]\w*password=)[^&]*", r"\1***", url)
    # Up to the last "@", so that a password with an unescaped "/", "#" or "@" is hidden whole.
    return re.sub(r"(?s)^(\w+://)?(?:([\w.-]*:))?.*@", r"\1\2***@", url)


def connect(url: str, *, timeout: float = 5.0) -> tuple[Valkey, str]:
    """A client that makes one attempt at each command, and the URL's namespace.

    No connection is made yet. Replies are text. ``timeout`` bounds connecting and each reply, so a
    blocking read must block for less. A bad URL, or a missing extra, raises ``ValueError``.
    """
    shown = without_password(url)
    client_url, namespace = _split(url, shown)
    try:
        from valkey import Valkey
        from valkey.backoff import NoBackoff
        from valkey.retry import Retry
    except ImportError:
        raise ValueError(f"the store {shown} needs the valkey extra: pip install 'roster[valkey]'") from None
    tls = {"ssl_check_hostname": True} if client_url.startswith(("valkeys:", "rediss:")) else {}
    try:
        client = Valkey.from_url(
            client_url,
            decode_responses=True,
            encoding_errors="replace",
            socket_timeout=timeout,
            socket_connect_timeout=timeout,
            socket_keepalive=True,
            retry=Retry(NoBackoff(), 0),
            **tls,
        )
    except ValueError as error:
        raise ValueError(f"the store {shown} is not a valid URL: {error}") from None
    return client, namespace


def _split(url: str, shown: str) -> tuple[str, str]:
    """Check the URL, and take the namespace out of it."""
    try:
        parts = urlsplit(url)
        valid = parts.scheme in SCHEMES and parts.hostname and parts.port != 0 and not parts.fragment
    except ValueError:
        valid = False
    if not valid or not re.fullmatch(r"/?\d*", parts.path) or re.search(r"^[^=]*@", parts.query):
        raise ValueError(
            f"the store {shown} is not a valid URL: write valkey://[USER:PASSWORD@]HOST[:PORT][/DB], "
            "with the password percent-encoded"
        )
    options = dict(parse_qsl(parts.query, keep_blank_values=True))
    namespace = options.pop("namespace", DEFAULT_NAMESPACE)
    if not re.fullmatch(r"[\w.:-]{1,100}", namespace):
        raise ValueError(f"the store {shown}: a namespace is 1 to 100 letters, digits, '.', ':', '-' or '_'")
    known = _CLIENT_OPTIONS + (_TLS_OPTIONS if parts.scheme in ("valkeys", "rediss") else ())
    for name in options:
        if name not in known:
            raise ValueError(f"the store {shown}: {name!r} is not an option (namespace, {', '.join(known)})")
    return parts._replace(query=urlencode(options)).geturl(), namespace
