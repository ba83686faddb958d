"""The errors that any layer may raise."""


class RosterError(Exception):
    """The base of the roster's own errors."""


class ConfigError(RosterError, ValueError):
    """An executor, an argument or ``roster.toml`` is wrong."""
