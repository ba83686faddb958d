"""The errors that any layer may raise."""


class RosterError(Exception):
    """The base of the roster's own errors."""


class ConfigError(RosterError, ValueError):
    """An executor, an argument or ``roster.toml`` is wrong."""


class Closing(RosterError):
    """What was to do the work is shutting down. The work itself is sound, and may go on elsewhere."""
