"""A scripted coding agent that speaks the Agent Client Protocol. It needs no library, so it starts at once.

``Agent(folder, turn, turn, ...)`` has a list of steps for each prompt that any of its processes gets, and
the last list repeats. A step is a string to say, or one of the functions below.
"""

import json
import os
import subprocess
import sys
import time


class Agent:
    """``folder`` keeps its script, its sessions and the log of what it was sent."""

    def __init__(self, folder, *turns, loads=True, **quirks):
        os.makedirs(folder, exist_ok=True)
        self._folder = str(folder)
        with open(f"{folder}/script.json", "w") as file:
            json.dump({"turns": turns or [["ok"]], "loads": loads, **quirks}, file)
        self.command = [sys.executable, "-SI", __file__, self._folder]

    def model(self, **options):
        from roster.models import AgentModel

        return AgentModel(self.command, **options)

    def sent(self, method=None):
        """The messages that it was sent, or the params of those with this method."""
        messages = _lines(f"{self._folder}/log")
        return [each["params"] for each in messages if each.get("method") == method] if method else messages

    @property
    def prompts(self):
        return [params["prompt"][0]["text"] for params in self.sent("session/prompt")]

    @property
    def choices(self):
        """How its questions were answered: allow_once, reject_once and so on, or cancelled."""
        outcomes = [each["result"]["outcome"] for each in self.sent() if "result" in each]
        return [each.get("optionId", each["outcome"]) for each in outcomes]

    @property
    def pids(self):
        return _lines(f"{self._folder}/pids")


def update(kind, **fields):
    return {"update": {"sessionUpdate": kind, **fields}}


def think(text):
    return update("agent_thought_chunk", content={"type": "text", "text": text})


def write(path, text):
    """Write a file without asking."""
    return {"write": [str(path), text]}


def show(path):
    """Say what a file holds."""
    return {"show": str(path)}


def use(kind, *paths, then=(), otherwise=(), options=None, **fields):
    """Ask for a tool, and take the steps that follow from the answer."""
    call = {
        "title": f"{kind} it",
        "kind": kind,
        "locations": [{"path": str(path)} for path in paths],
        **fields,
    }
    return {"use": call, "then": then, "otherwise": otherwise, "options": options}


def edit(path, text):
    return use("edit", path, then=[write(path, text)])


def stop(reason, **fields):
    return {"result": {"stopReason": reason, **fields}}


def fail(message, code=-32603):
    return {"error": {"code": code, "message": message}}


def crash(stderr="", status=1):
    return {"crash": [stderr, status]}


def sleep(seconds):
    return {"sleep": seconds}


def request(method, **params):
    return {"request": [method, params]}


#: Start a child in a session of its own; wait for `session/cancel`; never do anything again.
SPAWN, AWAIT_CANCEL, HANG = {"spawn": 1}, {"await_cancel": 1}, sleep(60)


def _lines(path):
    if not os.path.exists(path):
        return []
    with open(path) as file:
        return [json.loads(line) for line in file if line.endswith("\n")]


class _Process:
    def __init__(self, folder):
        self.folder, self.session, self.count = folder, None, 0
        with open(f"{folder}/script.json") as file:
            self.script = json.load(file)

    def append(self, name, value):
        with open(f"{self.folder}/{name}", "a") as file:
            file.write(json.dumps(value) + "\n")

    def send(self, **message):
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)

    def receive(self):
        message = json.loads(sys.stdin.readline() or sys.exit())
        self.append("log", message)
        return message

    def notify(self, update):
        self.send(method="session/update", params={"sessionId": self.session, "update": update})

    def record(self, kind, text):
        update = {"sessionUpdate": kind, "content": {"type": "text", "text": text}}
        self.append(self.session, update)
        return update

    def ask(self, method, params):
        self.count += 1
        self.send(id=self.count, method=method, params={"sessionId": self.session, **params})
        while "method" in (answer := self.receive()):
            pass
        return answer

    def serve(self):
        self.append("pids", os.getpid())
        if "banner" in self.script:
            print(self.script["banner"], flush=True)
        while True:
            if "id" in (message := self.receive()) and "method" in message:
                given = self.script.get("answers", {}).get(message["method"])
                self.send(id=message["id"], **(given or self.answer(message["method"], message["params"])))

    def answer(self, method, params):
        if method == "initialize":
            logins = [{"id": "login", "name": "Log in", "description": "Run `agent login`"}]
            capabilities = {"loadSession": self.script["loads"]}
            return {
                "result": {"protocolVersion": 1, "agentCapabilities": capabilities, "authMethods": logins}
            }
        self.session = params.get("sessionId") or f"session-{os.getpid()}"
        if method == "session/new":
            return {"result": {"sessionId": self.session}}
        if method == "session/load":
            for past in _lines(f"{self.folder}/{self.session}"):
                self.notify(past)
            return {"result": None}
        if not self.script.get("forgets"):
            self.record("user_message_chunk", params["prompt"][0]["text"])
        self.append("turns", 1)
        turns = self.script["turns"]
        return self.take(turns[min(len(_lines(f"{self.folder}/turns")), len(turns)) - 1]) or stop("end_turn")

    def take(self, steps):
        for step in steps:
            if end := self.step(step):
                return end

    def step(self, step):
        match step:
            case str():
                self.notify(self.record("agent_message_chunk", step))
            case {"update": update}:
                self.notify(update)
            case {"write": [path, text]}:
                with open(path, "w") as file:
                    file.write(text)
            case {"show": path}:
                with open(path) as file:
                    self.step(file.read())
            case {"use": call}:
                id = {"toolCallId": f"call-{self.count}"}
                self.notify({"sessionUpdate": "tool_call", **id, **call})
                kinds = step["options"] or ("allow_always", "allow_once", "reject_always", "reject_once")
                options = [{"optionId": kind, "name": kind, "kind": kind} for kind in kinds]
                answer = self.ask("session/request_permission", {"toolCall": id, "options": options})
                is_allowed = "allow" in answer["result"]["outcome"].get("optionId", "")
                return self.take(step["then" if is_allowed else "otherwise"])
            case {"request": [method, params]}:
                self.ask(method, params)
            case {"crash": [stderr, status]}:
                print(stderr, file=sys.stderr)
                sys.exit(status)
            case {"sleep": seconds}:
                time.sleep(seconds)
            case {"spawn": _}:
                self.append("pids", subprocess.Popen(["sleep", "60"], start_new_session=True).pid)
            case {"await_cancel": _}:
                while self.receive().get("method") != "session/cancel":
                    pass
            case _:
                return step


if __name__ == "__main__":
    _Process(sys.argv[1]).serve()
