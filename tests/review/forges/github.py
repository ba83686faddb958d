"""A loopback server for one pull request of a repository. It pages, limits and refuses as GitHub does."""

import functools
import itertools
import json
import re
import threading
from collections import namedtuple
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

TOKEN = "job-token"
BOT = "github-actions[bot]"
PAGE = 2
DENIED = "Resource not accessible by integration"

Answer = namedtuple("Answer", "status body headers", defaults=[{}])
Exchange = namedtuple("Exchange", "method path query body answer")
#: A fault: the work is done, and the connection closes without an answer.
LOST = object()


class GitHub:
    """``git`` runs git in the repository. ``can`` has what the token may write."""

    def __init__(self, git):
        self._git, self._ids, self._faults = functools.cache(git), itertools.count(100), []
        self.base = self.head = None
        self.can = {"pull-requests", "contents"}
        self.comments, self.inline, self.reviews, self.resolved, self.exchanges = [], [], [], set(), []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler())
        self.origin = f"http://127.0.0.1:{self._server.server_port}"
        self.url = f"{self.origin}/acme/shop/pull/7"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()

    def fail(self, request, *faults):
        """The next requests that match get these: an ``Answer``, ``LOST``, or a function that gives one."""
        self._faults += [(request, fault) for fault in faults]

    def say(self, login, body, *, into=None, **fields):
        id = next(self._ids)
        comment = {"id": id, "node_id": f"C_{id}", "user": login and {"login": login}, "body": body, **fields}
        (self.comments if into is None else into).append(comment)
        return comment

    @property
    def summary(self):
        [own] = [each["body"] for each in self.comments if each["user"] == {"login": BOT}]
        return own

    @property
    def threads(self):
        return [each for each in self.inline if "in_reply_to_id" not in each]

    @property
    def writes(self):
        posts = (each for each in self.exchanges if each.method != "GET")
        return [each for each in posts if not each.body.get("query", "").lstrip().startswith("query")]

    def _handler(self):
        github = self

        class Handler(BaseHTTPRequestHandler):
            def serve(self):
                data = self.rfile.read(int(self.headers.get("content-length", 0)))
                answer = github._serve(self.command, self.path, self.headers, data and json.loads(data))
                if answer is not LOST:
                    body = answer.body if isinstance(answer.body, bytes) else json.dumps(answer.body).encode()
                    self.send_response(answer.status)
                    for name, value in {**answer.headers, "content-length": len(body)}.items():
                        self.send_header(name, value)
                    self.end_headers()
                    self.wfile.write(body)

            do_GET = do_POST = do_PATCH = serve

            def log_message(self, *arguments):
                pass

        return Handler

    def _serve(self, method, target, headers, body):
        path, query = urlsplit(target).path, parse_qs(urlsplit(target).query)
        request = f"{method} {path} {body.get('query', '') if body else ''}".strip()
        due = next((each for each in self._faults if re.search(each[0], request)), None)
        fault = due and self._faults.pop(self._faults.index(due))[1]
        fault = fault() if callable(fault) else fault
        if isinstance(fault, Answer):
            return fault
        if headers["authorization"] != f"Bearer {TOKEN}" or not headers["user-agent"]:
            return Answer(401, {"message": "Bad credentials"})
        if path == "/api/graphql":
            answer = Answer(200, self._graphql(body["query"], body["variables"]))
        else:
            answer = self._rest(method, path, query, body)
        self.exchanges.append(Exchange(method, path, query, body, answer))
        return fault or answer

    def _rest(self, method, path, query, body):
        if method != "GET" and "pull-requests" not in self.can:
            return Answer(403, {"message": DENIED})
        if body and max(len(each["body"]) for each in (body, *body.get("comments", ()))) > 65_536:
            return _invalid("Body is too long (maximum is 65536 characters)")
        match method, *path.removeprefix("/api/v3/repos/acme/shop/").split("/"):
            case "GET", "pulls", "7":
                return Answer(200, {"base": {"sha": self.base}, "head": {"sha": self.head}})
            case "GET", "pulls", "7", "files":
                files = [{"filename": name, "patch": patch} for name, patch in self._patches().items()]
                return self._page(files, path, query)
            case "GET", "issues" | "pulls" as kind, "7", "comments":
                return self._page(self.comments if kind == "issues" else self.inline, path, query)
            case "POST", "issues", "7", "comments":
                return Answer(201, self.say(BOT, body["body"]))
            case "PATCH", "issues", "comments", id:
                [comment] = [each for each in self.comments if each["id"] == int(id)]
                comment.update(body=body["body"])
                return Answer(200, comment)
            case "POST", "pulls", "7", "comments", id, "replies":
                return Answer(201, self.say(BOT, body["body"], into=self.inline, in_reply_to_id=int(id)))
            case "POST", "pulls", "7", "reviews":
                if not all(map(self._is_in_one_hunk, body["comments"])):
                    return _invalid("Line could not be resolved")
                self.reviews.append(body)
                for comment in body["comments"]:
                    self.say(BOT, **comment, into=self.inline)
                return Answer(200, {"id": next(self._ids)})
        return Answer(404, {"message": "Not Found"})

    def _page(self, items, path, query):
        page = int(query.get("page", [1])[0])
        link = {"link": f'<{self.origin}{path}?per_page=100&page={page + 1}>; rel="next"'}
        return Answer(200, items[(page - 1) * PAGE : page * PAGE], link if page * PAGE < len(items) else {})

    def _patches(self):
        files = re.split(r"(?m)^diff --git a/.* b/(.*)\n", self._git("diff", f"{self.base}...{self.head}"))
        return {
            name: text[text.find("@@") :].rstrip("\n")
            for name, text in zip(files[1::2], files[2::2], strict=True)
        }

    def _is_in_one_hunk(self, comment):
        sign = "-" if comment["side"] == "LEFT" else r"\+"
        hunks = re.findall(rf"(?m)^@@[^@]* {sign}(\d+)(?:,(\d+))?", self._patches().get(comment["path"], ""))
        first, last = comment.get("start_line", comment["line"]), comment["line"]
        if "start_line" in comment and first >= last:
            return False
        return any(int(start) <= first and last < int(start) + int(size or 1) for start, size in hunks)

    def _graphql(self, query, variables):
        if "viewer" in query:
            return {"data": {"viewer": {"login": BOT}}}
        if "resolveReviewThread" in query:
            if "contents" not in self.can:
                return {
                    "data": {"resolveReviewThread": None},
                    "errors": [{"type": "FORBIDDEN", "message": DENIED}],
                }
            self.resolved.add(int(variables["id"].removeprefix("T_")))
            return {"data": {"resolveReviewThread": {"thread": {"isResolved": True}}}}
        start = int(variables["after"] or 0)
        nodes = [
            {
                "id": f"T_{each['id']}",
                "isResolved": each["id"] in self.resolved,
                "comments": {"nodes": [{"id": each["node_id"]}]},
            }
            for each in self.threads[start : start + PAGE]
        ]
        more = {"hasNextPage": start + PAGE < len(self.threads), "endCursor": str(start + PAGE)}
        return {
            "data": {"repository": {"pullRequest": {"reviewThreads": {"pageInfo": more, "nodes": nodes}}}}
        }


def _invalid(why):
    return Answer(422, {"message": "Unprocessable Entity", "errors": [why]})
