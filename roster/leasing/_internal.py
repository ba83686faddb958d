"""What sister packages may use of ``leasing``, beside its public names."""

from ._executor import FamilyBy, built_from
from ._roster import acquit, can_serve, lineup, observed_seat, outlook, scope_on, set_defaults, start_task
from ._view import Lineup
