"""Each API through its real SDK, behind one face, so that a test can be written once for all three."""

# ruff: noqa: RUF012 - the options are constants

import json
from dataclasses import dataclass, field

import anthropic
import openai

from roster.clients import http_client

CALLERS_KEY = "sk-the-callers-own-key"
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
PICTURE = "data:image/png;base64,AAAA"


@dataclass
class Answer:
    text: str
    calls: list  # id, name, arguments
    stop: str
    tokens: tuple
    #: What the caller appends to its conversation.
    turn: list = field(repr=False)


def user(content):
    return {"role": "user", "content": content}


class Caller:
    """``ask`` sends a conversation in the API's own form. The attributes are options in that form."""

    def __init__(self, roster, streamed=False):
        self.client = self.client_class(http_client=http_client(roster), api_key=CALLERS_KEY)
        self.client._client.event_hooks["response"].append(self._note)
        self.streamed = streamed
        self.responses = []

    async def _note(self, response):
        self.responses.append(response)

    @property
    def headers(self):
        return self.responses[-1].headers

    async def ask(self, *turns, role="chat", **options):
        turns = [user(turn) if isinstance(turn, str) else turn for turn in turns or ["Hello"]]
        arguments = self.arguments(role, turns) | options
        if not self.streamed:
            return self.answer(await self.resource.create(**arguments))
        return self.answer(await self.accumulated(arguments))

    async def open_stream(self, **options):
        return await self.resource.create(**self.arguments("chat", [user("Hello")]), stream=True, **options)


class Chat(Caller):
    sdk, client_class, provider = openai, openai.AsyncOpenAI, "openai"
    limit, cut, refused = "max_completion_tokens", "length", "content_filter"
    tools = (
        {"type": "function", "function": {"name": "weather", "description": "Look", "parameters": CITY}},
    )
    required, named = "required", {"type": "function", "function": {"name": "weather"}}
    one_call = {"parallel_tool_calls": False}
    schema = {"response_format": {"type": "json_schema", "json_schema": {"name": "place", "schema": CITY}}}
    image = {"type": "image_url", "image_url": {"url": PICTURE}}

    @property
    def resource(self):
        return self.client.chat.completions

    def arguments(self, role, turns):
        return {"model": role, "messages": [{"role": "system", "content": "Be brief"}, *turns]}

    async def accumulated(self, arguments):
        from openai.lib.streaming.chat import ChatCompletionStreamState

        state = ChatCompletionStreamState()
        usage = {"stream_options": {"include_usage": True}}
        async for chunk in await self.resource.create(**arguments, stream=True, **usage):
            state.handle_chunk(chunk)
        return state.current_completion_snapshot

    def answer(self, completion):
        (choice,), usage = completion.choices, completion.usage
        made = choice.message.tool_calls or ()
        calls = [(call.id, call.function.name, json.loads(call.function.arguments)) for call in made]
        tokens = usage.prompt_tokens, usage.completion_tokens
        return Answer(choice.message.content or "", calls, choice.finish_reason, tokens, [choice.message])

    def result(self, id, text):
        return {"role": "tool", "tool_call_id": id, "content": text}


class Responses(Caller):
    sdk, client_class, provider = openai, openai.AsyncOpenAI, "responses"
    limit, cut, refused = "max_output_tokens", "max_output_tokens", "content_filter"
    tools = ({"type": "function", "name": "weather", "description": "Look", "parameters": CITY},)
    required, named = "required", {"type": "function", "name": "weather"}
    one_call = {"parallel_tool_calls": False}
    schema = {"text": {"format": {"type": "json_schema", "name": "place", "schema": CITY}}}
    image = {"type": "input_image", "image_url": PICTURE}

    @property
    def resource(self):
        return self.client.responses

    def arguments(self, role, turns):
        return {"model": role, "instructions": "Be brief", "input": turns}

    async def accumulated(self, arguments):
        async with self.resource.stream(**arguments) as stream:
            events = [event async for event in stream]
        pieces = [event.delta for event in events if event.type == "response.output_text.delta"]
        assert "".join(pieces) == events[-1].response.output_text
        return events[-1].response

    def answer(self, response):
        made = [item for item in response.output if item.type == "function_call"]
        calls = [(call.call_id, call.name, json.loads(call.arguments)) for call in made]
        stop = response.incomplete_details.reason if response.incomplete_details else response.status
        tokens = response.usage.input_tokens, response.usage.output_tokens
        return Answer(response.output_text, calls, stop, tokens, response.output)

    def result(self, id, text):
        return {"type": "function_call_output", "call_id": id, "output": text}


class Messages(Caller):
    sdk, client_class, provider = anthropic, anthropic.AsyncAnthropic, "anthropic"
    limit, cut, refused = "max_tokens", "max_tokens", "refusal"
    tools = ({"name": "weather", "description": "Look", "input_schema": CITY},)
    required, named = {"type": "any"}, {"type": "tool", "name": "weather"}
    one_call = {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}}
    schema = {"output_config": {"format": {"type": "json_schema", "schema": CITY}}}
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}

    @property
    def resource(self):
        return self.client.messages

    def arguments(self, role, turns):
        return {"model": role, "system": "Be brief", "messages": turns, "max_tokens": 2000}

    async def accumulated(self, arguments):
        async with self.resource.stream(**arguments) as stream:
            return await stream.get_final_message()

    def answer(self, message):
        text = "".join(block.text for block in message.content if block.type == "text")
        calls = [(block.id, block.name, block.input) for block in message.content if block.type == "tool_use"]
        tokens = message.usage.input_tokens, message.usage.output_tokens
        return Answer(
            text, calls, message.stop_reason, tokens, [{"role": "assistant", "content": message.content}]
        )

    def result(self, id, text):
        return user([{"type": "tool_result", "tool_use_id": id, "content": text}])
