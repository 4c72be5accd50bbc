"""GitHub's runner API, as its docs describe it, and a webhook, on the node's private loopback."""

from __future__ import annotations

import ctypes
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

from .process import NEW_NET

TOKEN, HOOK_PATH = "t0ken-of-the-fake", "/services/T0/B0/hook-s3cret"
DEFAULT_LABELS = ("self-hosted", "linux", "x64")
SILENCE = "silence"


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        web = self.server.web
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        web.requests.append((self.command, self.path))
        scripted = web.script.pop(0) if web.script else None
        if scripted == SILENCE:
            web.closing.wait()
            return
        status, headers, reply = scripted or web.respond(self.command, self.path, self.headers, body)
        content = json.dumps(reply).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_DELETE = answer

    def log_message(self, *_):
        pass


class Web:
    """`runners[scope][id]` has a runner's name and labels. Answers in `script` come before the real ones."""

    def __init__(self, node, port: int = 0) -> None:
        self.runners, self.requests, self.messages, self.script = {}, [], [], []
        self.closing = threading.Event()
        with ThreadPoolExecutor(1) as own_thread:  # only that thread enters the node's network
            self.server = own_thread.submit(self._listen, node, port).result()
        self.server.web = self
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()

    @staticmethod
    def _listen(node, port):
        with open(f"/proc/{node.init.machine_pid}/ns/net") as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), NEW_NET) == 0
        return ThreadingHTTPServer(("127.0.0.1", port), Handler)

    def close(self) -> None:
        self.closing.set()
        self.server.shutdown()
        self.server.server_close()

    def register(self, scope: str, number: int, name: str, *labels: str) -> list[str]:
        runner = self.runners.setdefault(scope, {})[number] = {"name": name, "labels": [*DEFAULT_LABELS, *labels]}
        return runner["labels"]

    def respond(self, method, target, headers, body):
        url = urlsplit(target)
        if url.path == HOOK_PATH:
            self.messages.append(body["text"])
            return 200, {}, "ok"
        if headers.get("Authorization") != f"Bearer {TOKEN}":
            return 401, {}, {"message": f"Bad credentials: {headers.get('Authorization')}"}
        route = re.fullmatch(r"/api/v3/(.+)/actions/runners(?:/(\d+)/labels(?:/([^/]+))?)?", url.path)
        scope = self.runners.get(route[1]) if route else None
        if scope and not route[2]:
            return self._page(scope, int(parse_qs(url.query)["page"][0]))
        if not scope or int(route[2]) not in scope:
            return 404, {}, {"message": "Not Found"}
        labels, label = scope[int(route[2])]["labels"], unquote(route[3] or "")
        if method == "DELETE":
            if label in DEFAULT_LABELS or label not in labels:
                return 422 if label in labels else 404, {}, {"message": "No"}
            labels.remove(label)
        elif method == "POST":
            labels += [each for each in body["labels"] if each not in labels]
        return 200, {}, {"labels": [{"name": each} for each in labels]}

    def _page(self, scope, page):
        runners = [{"id": number, "name": each["name"], "busy": True} for number, each in scope.items()]
        more = {"Link": f'<{self.url}/next>; rel="next"'} if len(runners) > 100 * page else {}
        return 200, more, {"runners": runners[100 * (page - 1) : 100 * page]}
