"""GitHub's side of a real runner: its broker, run and results services, on the node's private loopback."""

from __future__ import annotations

import base64
import contextlib
import itertools
import json
import uuid
from urllib.parse import urlsplit

from .web import Handler, Web
from .workflow import ACTION, ACTION_VERSION, Job

# The runner parses its token, so this one has the shape of an unsigned JWT.
CLAIMS = ({"typ": "JWT", "alg": "None"}, {"iss": "mock", "aud": "mock", "nbf": 1, "exp": 4_000_000_000})
TOKEN = "".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in CLAIMS)


class RunnerHandler(Handler):
    protocol_version = "HTTP/1.1"

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # runners drop open requests, and get killed
            super().handle()

    def read_body(self) -> bytes:
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def answer(self) -> None:
        path = urlsplit(self.path).path.strip("/").split("/")
        reply = self.server.web.route(path, self.read_body())
        content = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(201 if path[0] == "upload" else 200)
        self.send_header("Content-Type", "application/json; charset=utf-8")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_DELETE = answer


class ActionsService(Web):
    """Hands out jobs and `action`, a .tar.gz. A runner's own address is `url` with its name as the path."""

    def __init__(self, node, action: bytes) -> None:
        super().__init__(node)
        self.server.RequestHandlerClass = RunnerHandler
        self.action, self.message_ids = action, itertools.count(1)
        self.jobs: dict[str, Job] = {}  # by id
        self.latest_jobs: dict[str, Job] = {}  # by the runner's name

    def assign(self, runner_name: str, job: Job) -> None:
        self.jobs[job.id] = self.latest_jobs[runner_name] = job

    def route(self, path: list[str], body: bytes) -> dict | bytes:
        if path[0] == "upload":
            uploads = self.jobs[path[1]].uploads
            uploads[path[2]] = uploads.get(path[2], b"") + body
            return {}
        request, verb = json.loads(body or "{}"), path[-1]
        if verb == "session":
            return {"sessionId": str(uuid.uuid4()), "ownerName": "mock"}
        if verb == "message":
            return self._next_message(path[0])
        if verb == "acquirejob":
            job = self.jobs[request["jobMessageId"]]
            job.acquired = True
            return job.message(self.url, TOKEN)
        if verb == "renewjob":
            return {"lockedUntil": "2099-01-01T00:00:00Z"}
        if verb == "completejob":
            job = self.jobs[request["jobId"]]
            job.conclusion = request["conclusion"]
            job.completed.set()
        if verb == "actions":
            download = {"name": ACTION, "resolved_name": ACTION, "resolved_sha": "a" * 40, "version": ACTION_VERSION}
            return {"actions": {f"{ACTION}@{ACTION_VERSION}": {**download, "tar_url": f"{self.url}/tarball"}}}
        if verb == "tarball":
            return self.action
        if verb.endswith("SignedBlobURL"):
            return self._upload_address(request)
        return {"ok": True}

    def _next_message(self, runner_name: str) -> dict | bytes:
        """A message is repeated until it has had its effect, since a runner may drop the request that it answers."""
        while not self.closing.wait(0.2):
            job = self.latest_jobs.get(runner_name)
            if job and not job.acquired:
                kind, body = "RunnerJobRequest", {"runner_request_id": job.id, "run_service_url": f"{self.url}/run/"}
            elif job and job.cancelled and not job.completed.is_set():
                kind, body = "JobCancellation", {"jobId": job.id, "timeout": "00:05:00"}
            else:
                continue
            return {"messageId": next(self.message_ids), "messageType": kind, "body": json.dumps(body)}
        return b""

    def _upload_address(self, request: dict) -> dict:
        url = (
            f"{self.url}/upload/{request['workflow_job_run_backend_id']}/{request.get('step_backend_id', 'job')}?sig=1"
        )
        limits = {"soft_size_limit": 1 << 20, "blob_storage_type": "BLOB_STORAGE_TYPE_UNSPECIFIED"}
        return {"logs_url": url, "summary_url": url, **limits}
