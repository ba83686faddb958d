"""What sister packages may use of ``leasing``, beside its public names."""

from ._nesting import blocks_of
from ._roster import lineup
from ._terms import want_of
from ._view import Lineup

__all__ = ["Lineup", "blocks_of", "lineup", "want_of"]
