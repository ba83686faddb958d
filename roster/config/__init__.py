"""``roster.toml``, read into executors and settings."""

from .._base.exports import publish
from ._config import Config
from ._load import load_config

__all__ = ["Config", "load_config"]
publish(globals())
