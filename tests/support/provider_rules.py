"""What the real providers refuse, and what they do without saying, as the loopback server enforces it.

Most rules go by the model's name, so that a test with a made-up name meets few of them.
"""

import hashlib
import json
import re
from dataclasses import replace

_BINDS_THINKING = re.compile(r"claude-\w+-5-[5-9]")
_ONLY_IN_RESPONSES = re.compile(r"gpt-.*-(pro|codex|cyber)")
_TAKES_BREAKPOINTS = re.compile(r"gpt-(5\.[6-9]|[6-9])")
_ONLY_IN_CHAT = (
    "messages",
    "max_tokens",
    "max_completion_tokens",
    "response_format",
    "reasoning_effort",
    "seed",
)
_OLLAMA_DEFAULT = 4096


def complaint(server, request):
    """The status and the message with which the request is refused, if it is."""
    rules = {"chat": _chat, "responses": _responses, "messages": _messages, "ollama": _ollama}.get(
        request.api
    )
    message = rules and next(rules(server, request, request.body, str(request.body.get("model"))), None)
    return (400, message) if isinstance(message, str) else message


def as_served(server, request, say):
    """The reply, as the request's limits leave it."""
    body = request.body
    if request.api == "ollama":
        size, count = body["options"].get("num_ctx", _OLLAMA_DEFAULT), _tokens(request)
        if server.loads[-1:] != [size]:
            server.loads.append(size)
        say = replace(say, usage=(count if count < size else size // 2 + 2, *say.usage[1:]))
    elif server.window:
        say = replace(say, usage=(_tokens(request), *say.usage[1:]))
    has_grammar = "format" in body or (server.window and "response_format" in body)
    if say.calls and has_grammar:  # it applies from the first token
        return replace(say, calls=[], text='{"n": 0}')
    if say.thinks:
        made = min(say.thinks + say.usage[1], request.limit or 10**9)
        say = replace(say, usage=(say.usage[0], made, say.usage[2]))
        if made <= say.thinks:
            return replace(say, text="", calls=[], stop="length")
    return say


def signature(body, earlier, thought, place):
    """Of a thinking block. Newer models bind it to its place, and to all that came before it."""
    if not _BINDS_THINKING.match(body["model"]):
        return "sig"
    bound = json.dumps([body.get("system"), body.get("tools"), earlier, thought, place], sort_keys=True)
    return hashlib.sha256(bound.replace('"cache_control": {"type": "ephemeral"}, ', "").encode()).hexdigest()


def _tokens(request):
    """Four characters each, but for a snowman, which stands for text that is dearer than anyone guesses."""
    return len(request.text) // 4 + 10 * request.text.count("☃")


def _chat(server, request, body, name):
    turns = [turn for turn in body.get("messages", ()) if turn.get("tool_calls")]
    if _ONLY_IN_RESPONSES.match(name):
        yield 404, "This model is only supported in v1/responses and not in v1/chat/completions."
    if name.startswith("gpt-5.6") and body.get("tools") and body.get("reasoning_effort") != "none":
        yield (
            f"Function tools with reasoning_effort are not supported for {name} in /v1/chat/completions. "
            "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
        )
    if name.startswith("gemini") and not all("extra_content" in turn["tool_calls"][0] for turn in turns):
        yield "Function call is missing a thought_signature in functionCall parts."
    if name.startswith("deepseek") and not all("reasoning_content" in turn for turn in turns):
        yield "The `reasoning_content` in the thinking mode must be passed back to the API."
    if server.window and _tokens(request) + (request.limit or 0) > server.window:
        yield (
            f"This model's maximum context length is {server.window} tokens. However, you requested "
            f"{request.limit} output tokens and your prompt contains {_tokens(request)} input tokens."
        )
    yield from _gpt(body, name, body.get("reasoning_effort"))


def _responses(server, request, body, name):
    yield from (f"Unknown parameter: '{field}'." for field in _ONLY_IN_CHAT if field in body)
    if body.get("max_output_tokens", 16) < 16:
        yield "Invalid 'max_output_tokens': integer below minimum value."
    items = body["input"] if isinstance(body.get("input"), list) else []
    for item, after in zip(items, [*items[1:], {}], strict=False):
        if item.get("type") != "reasoning":
            continue
        if "encrypted_content" not in item and body.get("store") is False:
            yield (
                404,
                f"Item with id '{item['id']}' not found. Items are not persisted when `store` is false.",
            )
        if item.get("encrypted_content", "sealed") != "sealed":
            yield f"The encrypted content for item {item['id']} could not be verified."
        if "id" not in after:
            yield f"Item '{item['id']}' of type 'reasoning' was provided without its required following item."
    yield from _gpt(body, name, (body.get("reasoning") or {}).get("effort"))


def _gpt(body, name, effort):
    if name.startswith("gpt-6.2") and effort == "none":
        yield "Unsupported value: 'reasoning_effort' does not support 'none' with this model."
    breakpoints = json.dumps(body).count('"prompt_cache_breakpoint":')
    if breakpoints > (4 if _TAKES_BREAKPOINTS.match(name) else 0):
        yield "prompt_cache_breakpoint is not supported on this model, or not so often."


def _messages(server, request, body, name):
    if "max_tokens" not in body:
        yield "max_tokens: Field required"
    if not body.get("messages"):
        yield "messages: at least one message is required"
    if json.dumps(body).count('"cache_control":') > 4:
        yield "A maximum of 4 blocks with cache_control may be provided."
    if not _BINDS_THINKING.match(name):
        return
    if body.get("tool_choice", {}).get("type") in ("any", "tool"):
        yield 'tool_choice: type "tool" and "any" are not supported for this model.'
    thinking = body.get("thinking", {}).get("type")
    if thinking == "disabled":
        yield '"thinking.type.disabled" is not supported for this model. Use "thinking.type.between_tools".'
    if thinking == "between_tools" and not name.endswith("sonnet-5-5"):
        yield '"thinking.type.between_tools" is not supported for this model.'
    for at, turn in enumerate(body["messages"]):
        for place, block in enumerate(turn["content"] if isinstance(turn["content"], list) else ()):
            earlier = body["messages"][:at]
            if "signature" in block and block["signature"] != signature(
                body, earlier, block["thinking"], place
            ):
                yield (
                    f"messages.{at}.content.{place}: Invalid `signature` in `thinking` block. "
                    "The block is bound to a different conversation."
                )


def _ollama(server, request, body, name):
    size = min(body["options"].get("num_ctx", _OLLAMA_DEFAULT), server.window or 131_072)
    if body.get("think") and "think" not in name:
        yield f'"{name}" does not support thinking'
    if body.get("truncate") is False and _tokens(request) >= size:
        yield "the input length exceeds the context length"
