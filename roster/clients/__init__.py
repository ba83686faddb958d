"""Other people's SDK clients, served by a roster."""

from .._base.exports import publish
from ._client import http_client

__all__ = ["http_client"]
publish(globals())
