"""What OpenAI's two APIs have in common."""

from __future__ import annotations

from collections.abc import Callable

from .translation import Fields, Translation

#: Where an API keeps the details of a typed object: in a child of the type's name, or beside the type.
Details = Callable[[Fields, str], Fields]


def read_options(body: Fields, to: Translation, details: Details) -> None:
    for tool in body.children("tools"):
        if tool.has("type", "function"):
            to.add_tool(details(tool, "function"), "parameters")
    if body.has("tool_choice", "none"):
        to.forbid_tools()
    elif body.has("tool_choice", "required"):
        to.must_call = True
    elif not body.has("tool_choice", "auto"):
        choice = body.child("tool_choice")
        if choice.has("type", "function"):
            to.choose_tool(details(choice, "function"))
    to.one_call = body.take("parallel_tool_calls", bool) is False
    to.settle(body, "temperature", "top_p")
    body.has("top_logprobs", 0)
    body.omit("user", "safety_identifier", "metadata", "store", "service_tier")
    body.omit("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options")
    body.skip("stream_options")


def read_format(form: Fields, to: Translation, details: Details) -> None:
    if form.has("type", "json_schema"):
        described = details(form, "json_schema")
        schema, description = described.take("schema", dict) or {}, described.take("description", str)
        to.ask_for(schema | {"description": description} if description else schema)
        described.skip("name", "strict")
    elif form.has("type", "json_object"):
        to.ask_for(None)
    else:
        form.has("type", "text")
