"""A roster over HTTP: status, an event stream, metrics, health and the dashboard."""

from .._base.exports import publish
from ._create import create_app

__all__ = ["create_app"]
publish(globals())
