"""Steps and jobs, in the form in which GitHub sends them to a runner."""

from __future__ import annotations

import json
import sys
import threading
import uuid
from pathlib import Path

SERVER, REPOSITORY, ACTION, ACTION_VERSION = "https://github.com", "octo/trainer", "org/gpu-hygiene", "v1"
FEATURES = (
    "DistributedTask.EnableCompositeActions",
    "DistributedTask.EnhancedAnnotations",
    "DistributedTask.NewActionMetadata",
    "DistributedTask.UploadStepSummary",
    "RunService.FixEmbeddedIssues",
)
LITERAL, MAPPING, EXPRESSION = 0, 2, 3  # the runner's kinds of template token


def template(value) -> dict:
    """A piece of a workflow's YAML."""
    if isinstance(value, dict):
        return {"type": MAPPING, "map": [{"Key": template(k), "Value": template(v)} for k, v in value.items()]}
    text = str(value)
    if text.startswith("${{"):
        return {"type": EXPRESSION, "expr": text[3:-2].strip()}
    return {"type": LITERAL, "lit": text}


def context(**values) -> dict:
    """What an expression such as `github.run_id` reads from."""
    return {"t": MAPPING, "d": [{"k": name, "v": value} for name, value in values.items()]}


def shell(script, *, when: str = "success()", env=None) -> dict:
    """A step with `run:`."""
    given = {"inputs": template({"script": script}), "environment": template(env or {})}
    return {"reference": {"type": "script"}, "condition": when, **given}


def hygiene(**inputs) -> dict:
    """A step with `uses: org/gpu-hygiene@v1`, under the Python that runs the tests."""
    reference = {"type": "repository", "repositoryType": "GitHub", "name": ACTION, "ref": ACTION_VERSION}
    inputs = {name.replace("_", "-"): value for name, value in {"python": sys.executable, **inputs}.items()}
    return {"reference": reference, "condition": "success()", "inputs": template(inputs)}


class Job:
    """One job of a new run. Its steps have a fresh, writable folder in `$OUT`, which the test sees as `out`."""

    def __init__(self, node, steps, *, workflow="GPU tests", name="test", env=None, container=None, services=None):
        self.id, self.run_id = str(uuid.uuid4()), 7_700_000 + next(node.numbers)
        self.workflow, self.name = workflow, name
        self.url = f"{SERVER}/{REPOSITORY}/actions/runs/{self.run_id}"
        inside = f"/sim/jobs/{self.run_id}"
        self.out: Path = node.files.folder(inside, 0o777)
        record = shell('printf %s "$STEPS" >"$OUT/steps"', when="always()", env={"STEPS": "${{ toJSON(steps) }}"})
        self.definition = {
            "environmentVariables": [template({"OUT": inside, **(env or {})})],
            "jobContainer": container and template(container),
            "jobServiceContainers": services and template(services),
            "steps": [
                {"type": "action", "id": str(uuid.uuid4()), "name": f"step{n}", "contextName": f"step{n}", **step}
                for n, step in enumerate([*steps, record])
            ],
        }
        self.acquired, self.cancelled, self.completed = False, False, threading.Event()
        self.conclusion: str | None = None
        self.uploads: dict[str, bytes] = {}
        node.steps.append(self)  # so that a failed test shows its log

    def __repr__(self) -> str:
        return f"<job {self.workflow} / {self.name} of run {self.run_id}: {self.conclusion}>"

    @property
    def log(self) -> str:
        """Without time stamps. Until the job has ended, it has only the steps that have."""
        uploaded = self.uploads.get("job") or b"".join(self.uploads.values())
        return "\n".join(line.partition(" ")[2] for line in uploaded.decode(errors="replace").splitlines())

    def step(self, number: int) -> dict:
        """The `outcome` and `outputs` of a step, as a later step saw them."""
        return json.loads((self.out / "steps").read_text())[f"step{number}"]

    def message(self, url: str, token: str) -> dict:
        """All that a runner gets when it acquires the job from the service at `url`."""
        github = context(
            event=context(),
            event_name="push",
            ref="refs/heads/main",
            repository=REPOSITORY,
            run_attempt="1",
            run_id=str(self.run_id),
            server_url=SERVER,
            workflow=self.workflow,
        )
        variables = {
            "system.github.job": self.name,
            "system.github.launch_endpoint": url,
            "system.github.results_endpoint": url,
            "system.github.token": "token-of-the-mock",
            "system.runnerEnvironment": "self-hosted",
            **dict.fromkeys(FEATURES, "true"),
        }
        access = {"scheme": "OAuth", "parameters": {"AccessToken": token}}
        return {
            **self.definition,
            "contextData": {"github": github, "strategy": None, "matrix": None, "needs": context(), "vars": context()},
            "fileTable": ["workflow.yml"],
            "jobDisplayName": self.name,
            "jobId": self.id,
            "jobName": "__default",
            "messageType": "RunnerJobRequest",
            "plan": {"planId": str(uuid.uuid4()), "planType": "actions", "version": 12},
            "requestId": self.run_id,
            "resources": {
                "endpoints": [{"name": "SystemVssConnection", "url": f"{url}/run/", "authorization": access}]
            },
            "timeline": {"id": str(uuid.uuid4())},
            "variables": {name: {"value": value} for name, value in variables.items()},
        }
