"""A ``Say`` in each API's own words, streamed or whole."""

import base64
import json
import struct
import zlib

from tests.support.provider_rules import signature


def _halves(arguments):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return text[: len(text) // 2], text[len(text) // 2 :]


def event(data):
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data, ensure_ascii=False)}\n\n".encode()


class _Dialect:
    CONTENT_TYPE = "text/event-stream"
    KEEP_ALIVE = b": keep-alive\n\n"

    def __init__(self, say, asked):
        self.say = say
        self.asked = asked

    def failure(self, fault):
        return event(fault.body)

    def pauses(self, ping):
        """Hidden thinking. A number among the events is a wait."""
        for _ in range(round(self.say.ponders / 0.02)):
            yield from (0.02, ping)


class Chat(_Dialect):
    def __init__(self, say, asked):
        super().__init__(say, asked)
        self.head = {"id": "chatcmpl-1", "created": 1, "model": asked["model"]}
        stop = "tool_calls" if say.calls and say.stop == "end" else say.stop
        self.stop = {"end": "stop", "refusal": "content_filter"}.get(stop, stop)
        given, made, cached = say.usage
        self.usage = {
            "prompt_tokens": given,
            "completion_tokens": made,
            "total_tokens": given + made,
            "prompt_tokens_details": {"cached_tokens": cached}
            | ({"cache_write_tokens": say.written} if say.written else {}),
        }

    def _chunk(self, delta, stop=None):
        choice = {"index": 0, "delta": delta, "finish_reason": stop}
        return event({**self.head, "object": "chat.completion.chunk", "choices": [choice]})

    def content(self):
        yield self._chunk({"role": "assistant", "content": ""})
        if self.say.reasoning or self.asked["model"].startswith("deepseek"):
            yield self._chunk({"reasoning_content": self.say.reasoning})
        for piece in self.say.pieces:
            yield self._chunk({"content": piece})
        for index, (call_id, name, arguments) in enumerate(self.say.calls):
            opening = {"index": index, "id": call_id, "type": "function"}
            if self.asked["model"].startswith("gemini") and not index:
                opening["extra_content"] = {"google": {"thought_signature": "sig"}}
            yield self._chunk({"tool_calls": [{**opening, "function": {"name": name, "arguments": ""}}]})
            for half in _halves(arguments):
                yield self._chunk({"tool_calls": [{"index": index, "function": {"arguments": half}}]})

    def ending(self):
        yield self._chunk({}, self.stop)
        if self.asked.get("stream_options", {}).get("include_usage"):
            yield event({**self.head, "object": "chat.completion.chunk", "choices": [], "usage": self.usage})
        yield b"data: [DONE]\n\n"

    def whole(self):
        calls = [
            {
                "id": call_id,
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(arguments)},
            }
            for call_id, name, arguments in self.say.calls
        ]
        message = {"role": "assistant", "content": "".join(self.say.pieces), "tool_calls": calls or None}
        choice = {"index": 0, "message": message, "finish_reason": self.stop}
        return {**self.head, "object": "chat.completion", "choices": [choice], "usage": self.usage}


class Messages(_Dialect):
    KEEP_ALIVE = event({"type": "ping"})

    def __init__(self, say, asked):
        super().__init__(say, asked)
        stop = "tool_use" if say.calls and say.stop == "end" else say.stop
        self.stop = {"end": "end_turn", "length": "max_tokens"}.get(stop, stop)
        given, self.made, cached = say.usage
        self.usage = {
            "input_tokens": given - cached - say.written,
            "cache_read_input_tokens": cached,
            "output_tokens": 1,
        }
        if say.written:
            self.usage["cache_creation_input_tokens"] = say.written
        self.head = {"id": "msg_1", "type": "message", "role": "assistant", "model": asked["model"]}

    def _thought(self, text, place):
        signed = signature(self.asked, self.asked["messages"], text, place)
        deltas = [{"type": "thinking_delta", "thinking": text}] if text else []
        return {"type": "thinking", "thinking": ""}, [
            *deltas,
            {"type": "signature_delta", "signature": signed},
        ]

    def _blocks(self):
        if self.say.reasoning or self.say.thinks:
            yield self._thought(self.say.reasoning, 0)
        if self.say.pieces:
            yield (
                {"type": "text", "text": ""},
                [{"type": "text_delta", "text": each} for each in self.say.pieces],
            )
        for number, (call_id, name, arguments) in enumerate(self.say.calls):
            if number and self.say.thinks:  # it thinks between calls too
                yield self._thought("", 2 * number + bool(self.say.pieces))
            deltas = [{"type": "input_json_delta", "partial_json": half} for half in _halves(arguments)]
            yield {"type": "tool_use", "id": call_id, "name": name, "input": {}}, deltas

    def content(self):
        yield event({"type": "message_start", "message": {**self.head, "content": [], "usage": self.usage}})
        yield event({"type": "ping"})
        for index, (block, deltas) in enumerate(self._blocks()):
            yield event({"type": "content_block_start", "index": index, "content_block": block})
            if block["type"] == "thinking":
                yield from self.pauses(event({"type": "ping"}))
            for delta in deltas:
                yield event({"type": "content_block_delta", "index": index, "delta": delta})
            yield event({"type": "content_block_stop", "index": index})

    def ending(self):
        usage = {"output_tokens": self.made}
        delta = {"stop_reason": self.stop}
        if self.stop == "refusal":
            delta["stop_details"] = {
                "type": "refusal",
                "category": "cyber",
                "explanation": "It could do harm.",
            }
        yield event({"type": "message_delta", "delta": delta, "usage": usage})
        yield event({"type": "message_stop"})

    def whole(self):
        content = [{"type": "text", "text": "".join(self.say.pieces)}]
        content += [
            {"type": "tool_use", "id": i, "name": name, "input": given} for i, name, given in self.say.calls
        ]
        usage = {**self.usage, "output_tokens": self.made}
        return {**self.head, "content": content, "stop_reason": self.stop, "usage": usage}


class Responses(_Dialect):
    def _items(self):
        """Each item as it ends, as it begins, and its deltas."""
        if self.say.reasoning or self.say.thinks:
            item = {"type": "reasoning", "id": "rs_1", "summary": []}
            summary = [{"type": "summary_text", "text": self.say.reasoning}] if self.say.reasoning else []
            deltas = [("reasoning_summary_text", part["text"]) for part in summary]
            done = {**item, "summary": summary, "encrypted_content": "sealed"}
            yield done, {**item, "encrypted_content": "sea"}, deltas
        if self.say.pieces:
            item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
            part = {"type": "output_text", "text": "".join(self.say.pieces), "annotations": []}
            deltas = [("output_text", piece) for piece in self.say.pieces]
            yield {**item, "content": [part]}, {**item, "content": []}, deltas
        for call_id, name, arguments in self.say.calls:
            item = {"type": "function_call", "id": f"fc_{call_id}", "call_id": call_id, "name": name}
            deltas = [("function_call_arguments", half) for half in _halves(arguments)]
            yield {**item, "arguments": "".join(_halves(arguments))}, {**item, "arguments": ""}, deltas

    def content(self):
        begun = {**self.whole(), "status": "in_progress", "output": [], "usage": None}
        yield event({"type": "response.created", "response": begun})
        for index, (done, added, deltas) in enumerate(self._items()):
            at = {"output_index": index, "item_id": done["id"], "content_index": 0, "summary_index": 0}
            yield event({"type": "response.output_item.added", "output_index": index, "item": added})
            if done["type"] == "reasoning":
                yield from self.pauses(event({"type": "keepalive"}))
            elif done["type"] == "message":
                part = {**done["content"][0], "text": ""}
                yield event({"type": "response.content_part.added", **at, "part": part})
            for kind, delta in deltas:
                yield event({"type": f"response.{kind}.delta", **at, "delta": delta, "logprobs": []})
            yield event({"type": "response.output_item.done", "output_index": index, "item": done})

    def ending(self):
        whole = self.whole()
        yield event({"type": f"response.{whole['status']}", "response": whole})

    def failure(self, fault):
        error = fault.body["error"]
        return event({**error, "type": "error", "code": error.get("code", error["type"])})

    def whole(self):
        reason = {"length": "max_output_tokens", "refusal": "content_filter"}.get(
            self.say.stop, self.say.stop
        )
        given, made, cached = self.say.usage
        return {
            "id": "resp_1",
            "object": "response",
            "created_at": 1,
            "model": self.asked["model"],
            "status": "completed" if reason == "end" else "incomplete",
            "incomplete_details": None if reason == "end" else {"reason": reason},
            "error": None,
            "output": [done for done, _, _ in self._items()],
            "usage": {
                "input_tokens": given,
                "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": self.say.written},
                "output_tokens": made,
                "output_tokens_details": {"reasoning_tokens": self.say.thinks},
                "total_tokens": given + made,
            },
        }


class Ollama(_Dialect):
    CONTENT_TYPE = "application/x-ndjson"
    KEEP_ALIVE = b"\n"

    def _line(self, **message):
        fields = {"model": self.asked["model"], "message": {"role": "assistant", "content": "", **message}}
        return {**fields, "done": False}

    def _calls(self):
        return [
            {"id": i, "function": {"name": name, "arguments": given}} for i, name, given in self.say.calls
        ]

    def _end(self):
        counts = {"prompt_eval_count": self.say.usage[0], "eval_count": self.say.usage[1]}
        return {"done": True, "done_reason": "length" if self.say.stop == "length" else "stop", **counts}

    def content(self):
        lines = [self._line(thinking=self.say.reasoning)] if self.say.reasoning else []
        lines += [self._line(content=piece) for piece in self.say.pieces]
        lines += [self._line(tool_calls=[call]) for call in self._calls()]
        return [json.dumps(line).encode() + b"\n" for line in lines]

    def ending(self):
        yield json.dumps(self._line() | self._end()).encode() + b"\n"

    def failure(self, fault):
        return json.dumps({"error": fault.message}).encode() + b"\n"

    def whole(self):
        return self._line(content="".join(self.say.pieces), tool_calls=self._calls()) | self._end()


class Bedrock(Messages):
    """Anthropic's events, each inside one of Amazon's binary messages."""

    CONTENT_TYPE = "application/vnd.amazon.eventstream"

    def content(self):
        return map(self._wrapped, super().content())

    def ending(self):
        return map(self._wrapped, super().ending())

    def failure(self, fault):
        headers = {":exception-type": fault.type, ":message-type": "exception"}
        return _amazon_message(headers, {"message": fault.message})

    def _wrapped(self, sent):
        data = base64.b64encode(sent.partition(b"data: ")[2].strip()).decode()
        return _amazon_message({":event-type": "chunk", ":message-type": "event"}, {"bytes": data})


def _amazon_message(headers, payload):
    head = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in headers.items()
    )
    body = json.dumps(payload).encode()
    message = struct.pack(">II", 16 + len(head) + len(body), len(head))
    message += struct.pack(">I", zlib.crc32(message)) + head + body
    return message + struct.pack(">I", zlib.crc32(message))


class Embeddings(_Dialect):
    def whole(self):
        given = self.asked["input"]
        vector = [0.5, 0.25]
        if self.asked.get("encoding_format") == "base64":
            vector = base64.b64encode(struct.pack("<2f", *vector)).decode()
        count = len(given) if isinstance(given, list) else 1
        data = [{"object": "embedding", "index": index, "embedding": vector} for index in range(count)]
        usage = {"prompt_tokens": self.say.usage[0], "total_tokens": self.say.usage[0]}
        return {"object": "list", "model": self.asked["model"], "data": data, "usage": usage}


DIALECTS = {
    "chat": Chat,
    "responses": Responses,
    "messages": Messages,
    "ollama": Ollama,
    "embeddings": Embeddings,
}
