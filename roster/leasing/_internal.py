"""What sister packages may use of ``leasing``, beside its public names."""

from ._roster import lineup
from ._view import Lineup
