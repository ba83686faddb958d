"""From a store's URL to a synchronous Valkey client."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import parse_qsl, urlencode, urlsplit

if TYPE_CHECKING:
    from valkey import Valkey

SCHEMES = ("valkey", "valkeys", "redis", "rediss")
DEFAULT_NAMESPACE = "roster"
# As other libraries write them. They are recognised only to be refused by name.
_SEVERAL_SERVERS = re.compile(r"(?:(?:valkey|redis)s?[+_.-]?)?(sentinel|cluster)s?(?:\+\w+)?")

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
    scheme = url.partition("://")[0].lower()
    return scheme in SCHEMES or bool(_SEVERAL_SERVERS.fullmatch(scheme))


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


def server_info(client: Valkey, url: str) -> dict[str, Any]:
    """What the server says of itself, or nothing if an ACL forbids that. ``ValueError`` if it will not do."""
    from valkey.exceptions import ResponseError

    try:
        info = cast("dict[str, Any]", client.info())
        mode = info.get("server_mode") or info.get("redis_mode")
    except ResponseError as error:  # Neither kind lets the URL choose a database.
        info, said = {}, str(error).lower()
        if "db index" in said:
            advice = "it may be the address of a Cluster, and roster needs a single primary"
            raise ValueError(f"the store {without_password(url)} has no such database: {advice}") from None
        mode = "cluster" if "cluster" in said else "sentinel" if "unknown command 'select'" in said else None
    if mode in ("sentinel", "cluster"):
        raise _not_one_server(without_password(url), f"a {mode.title()}")
    return info


def _not_one_server(shown: str, what: str) -> ValueError:
    return ValueError(
        f"the store {shown} is the address of {what}, and roster supports neither Sentinel nor Cluster: "
        "give one address that leads to a single primary, as in valkey://HOST:PORT/0"
    )


def _split(url: str, shown: str) -> tuple[str, str]:
    """Check the URL, and take the namespace out of it."""
    if several := _SEVERAL_SERVERS.fullmatch(url.partition("://")[0].lower()):
        raise _not_one_server(shown, f"a {several[1].title()}")
    if re.match(r"[^/?]*[,;]", shown.partition("://")[2]):
        raise _not_one_server(shown, "several servers")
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
