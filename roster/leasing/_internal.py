"""What sister packages may use of ``leasing``, beside its public names."""

from ._terms import blocks_of, want_of

__all__ = ["blocks_of", "want_of"]
