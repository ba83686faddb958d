"""What sister packages may use of ``web``, beside its public names."""

from ._access import is_loopback
from ._create import require
from ._timeline import timeline_html
