"""Models: anything of the shape ``async (request, emit) -> Reply``, and the ways to call and combine them."""

from .._base.scope import Budget, Policy, Settings
from ._anthropic import AnthropicModel
from ._ask import Stream, ask, stream
from ._call import effective_settings
from ._combinators import fallback, observe, retry, two_pass
from ._command import CommandModel
from ._errors import (
    AuthenticationFailed,
    BadOutput,
    BadRequest,
    BudgetExceeded,
    ModelError,
    Outage,
    RateLimited,
    Refused,
    UsageLimited,
)
from ._events import CallFinished
from ._goal import goal
from ._info import ModelInfo, model_info
from ._openai import OpenAIModel
from ._tool import Tool, idempotency_key, tool
from ._tool_loop import TooManyTurns, tool_loop
from ._types import Chunk, Emit, Message, Model, Reply, Request, ToolCall, ToolSpec, Usage
from ._wraps import wraps

__all__ = [
    "AnthropicModel",
    "AuthenticationFailed",
    "BadOutput",
    "BadRequest",
    "Budget",
    "BudgetExceeded",
    "CallFinished",
    "Chunk",
    "CommandModel",
    "Emit",
    "Message",
    "Model",
    "ModelError",
    "ModelInfo",
    "OpenAIModel",
    "Outage",
    "Policy",
    "RateLimited",
    "Refused",
    "Reply",
    "Request",
    "Settings",
    "Stream",
    "TooManyTurns",
    "Tool",
    "ToolCall",
    "ToolSpec",
    "Usage",
    "UsageLimited",
    "ask",
    "effective_settings",
    "fallback",
    "goal",
    "idempotency_key",
    "model_info",
    "observe",
    "retry",
    "stream",
    "tool",
    "tool_loop",
    "two_pass",
    "wraps",
]
