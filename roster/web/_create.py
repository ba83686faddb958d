"""The way in. The web stack is imported only here, on first use."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from importlib.util import find_spec
from typing import TYPE_CHECKING

from .._base.errors import ConfigError
from ._access import Access, TokenFor

if TYPE_CHECKING:
    from starlette.types import ASGIApp

    from ..leasing import Roster


class MissingExtra(ConfigError, ImportError):
    """The ``web`` extra is not installed."""


def require(*modules: str) -> None:
    if missing := [name for name in modules if find_spec(name) is None]:
        raise MissingExtra(
            f'the dashboard needs the "web" extra ({", ".join(missing)} not found): '
            'in roster\'s source folder, run pip install ".[web]"'
        )


def create_app(
    roster: Roster | Callable[[], Roster | None],
    *,
    token: str | None = None,
    token_for: TokenFor = "remote",
    hosts: Iterable[str] = (),
) -> ASGIApp:
    """Return an ASGI app that shows ``roster``. Serve it alone, or mount it under any prefix.

    ``roster`` may be a function that gives the roster, for one that a lifespan opens later. While it
    gives ``None``, or raises ``AttributeError`` or ``LookupError``, the app answers 503.

    Pause and resume need ``token``, and are off without one. ``token_for`` says what else needs it:
    each ``"remote"`` request (one not from and to loopback), ``"everything"``, or nothing but those
    ``"changes"``, for an app behind authentication of your own.

    ``hosts`` lists the names, such as ``"*.example.com"``, that ``Host`` and ``Origin`` may give
    besides ``localhost`` and the server's address.
    """
    access = Access(token=token, token_for=token_for, hosts=hosts)
    require("starlette", "prometheus_client")
    from ._app import App

    return App(roster, access)
