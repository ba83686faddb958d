"""What sister packages may use of ``events``, beside its public names."""

from ._journal import JournalReader
