"""The client's side of the Agent Client Protocol, version 1."""

from .conversation import Conversation

__all__ = ["Conversation"]
