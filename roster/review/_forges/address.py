"""Which pull request, on which server, and with which token."""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress
from pathlib import Path

import attrs

from ..._base.errors import ConfigError

_GITHUB = "https://github.com"
_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
_PULL = re.compile(
    r"(?P<server>(?P<scheme>https?)://(?P<host>[\w.-]+|\[[0-9a-f:]+\])(?::\d{1,5})?)"
    r"/(?P<name>[\w-]+/(?!\.\.?/)[\w.-]+)/pull/(?P<number>[1-9]\d{0,8})(?:[/?#].*)?",
    re.ASCII,
)
_OWN_TOKEN = "ROSTER_GITHUB_TOKEN"


@attrs.frozen
class Address:
    """``rest`` and ``graphql`` are the addresses of the server's two APIs."""

    server: str
    repository: str
    number: int
    rest: str
    graphql: str

    @property
    def url(self) -> str:
        return f"{self.server}/{self.repository}/pull/{self.number}"


def address_of(url: str | None) -> Address:
    """The pull request at this URL, or else the one for which GitHub Actions runs this job."""
    running_on = (os.environ.get("GITHUB_SERVER_URL") or _GITHUB).rstrip("/").lower()
    server, repository, number = _split(_of_this_job(running_on) if url is None else url.strip())
    if not (server == running_on and (rest := os.environ.get("GITHUB_API_URL", "").rstrip("/"))):
        rest = _api_of(server)
    graphql = server == running_on and os.environ.get("GITHUB_GRAPHQL_URL")
    return Address(server, repository, number, rest, graphql or f"{rest.removesuffix('/v3')}/graphql")


def take_token(address: Address) -> str:
    """Our own variable is taken out of the environment, so that no reviewer's program inherits it."""
    for_enterprise = () if address.server == _GITHUB else ("GH_ENTERPRISE_TOKEN",)
    tokens = (
        os.environ.pop(_OWN_TOKEN, ""),
        *map(os.environ.get, (*for_enterprise, "GITHUB_TOKEN", "GH_TOKEN")),
    )
    if not (token := next(filter(None, tokens), "").strip()):
        raise ConfigError(
            f"--post needs a token that can write to the pull request: set {_OWN_TOKEN} or GITHUB_TOKEN"
        )
    if not re.fullmatch(r"[!-~]+", token):
        raise ConfigError("the token for --post has a space, or a character that no token has")
    return token


def _split(url: str) -> tuple[str, str, int]:
    if "@" in url:
        raise ConfigError("--pr takes no name or password in its URL: set GITHUB_TOKEN")
    if not (found := _PULL.fullmatch(url.lower())):
        raise ConfigError(f"{url!r} is not the URL of a pull request, such as {_GITHUB}/OWNER/NAME/pull/12")
    if found["scheme"] == "http" and found["host"] not in _LOOPBACK:
        raise ConfigError("--pr needs an https URL, or the token would be sent in the clear")
    return found["server"].replace("//www.github.com", "//github.com"), found["name"], int(found["number"])


def _api_of(server: str) -> str:
    has_own_host = server == _GITHUB or server.endswith(".ghe.com")
    return server.replace("://", "://api.") if has_own_host else f"{server}/api/v3"


def _of_this_job(server: str) -> str:
    by_ref = re.fullmatch(r"refs/pull/(\d+)/\w+", os.environ.get("GITHUB_REF", ""))
    number = by_ref and by_ref[1]
    with suppress(OSError, ValueError, LookupError, TypeError):
        event = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
        is_a_comment = "pull_request" in event.get("issue", ())
        number = event["issue" if is_a_comment else "pull_request"]["number"]
    if not (number and (repository := os.environ.get("GITHUB_REPOSITORY"))):
        raise ConfigError(
            "--post needs --pr URL, except in a job that GitHub Actions runs for a pull request"
        )
    return f"{server}/{repository}/pull/{number}"
