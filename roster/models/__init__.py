"""Models: anything of the shape ``async (request, emit) -> Reply``, and the ways to call and combine them."""

from typing import TYPE_CHECKING

from .._base.exports import publish
from .._base.scope import Budget, Policy, Settings
from ._ask import Stream, ask, stream
from ._call import effective_settings
from ._combinators.goal import goal
from ._combinators.passes import observe, two_pass
from ._combinators.recovery import fallback, retry
from ._combinators.wraps import wraps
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
from ._info import ModelInfo, model_info
from ._programs.command import CommandModel
from ._tools.loop import TooManyTurns, tool_loop
from ._tools.tool import Tool, idempotency_key, tool
from ._types import Chunk, Emit, Message, Model, Reply, Request, ToolCall, ToolSpec, Usage

if TYPE_CHECKING:
    from ._programs.agent import AgentModel
    from ._providers.anthropic import AnthropicModel
    from ._providers.ollama import OllamaModel
    from ._providers.openai import OpenAIModel

__all__ = [
    "AgentModel",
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
    "OllamaModel",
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
publish(
    globals(),
    on_first_use={
        "AgentModel": "._programs.agent",
        "AnthropicModel": "._providers.anthropic",
        "OllamaModel": "._providers.ollama",
        "OpenAIModel": "._providers.openai",
    },
)
