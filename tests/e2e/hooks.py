"""Installs a simulated runner's hooks, and calls them as it would."""

import re
import time

from tests.sim import CI

STARTED, COMPLETED = (f"ACTIONS_RUNNER_HOOK_JOB_{when}" for when in ("STARTED", "COMPLETED"))


class Hooks:
    def __init__(self, node, runner):
        self.node, self.runner, self.env = node, runner, node.files(f"{runner.folder}/.env")
        self.operator = node.login(CI)

    def write(self, content):
        self.node.files.write(f"{self.runner.folder}/.env", content, 0o640, owner=CI)

    def restart(self, env=None):
        self.runner.listener.exit()
        time.sleep(0.05)
        self.runner.listener = self.runner.script.start(f"{self.runner.folder}/bin/Runner.Listener run", env=env)

    def tool(self, words):
        return self.operator.tool(f"hook {words} --runner-dir {self.runner.folder}")

    def path(self, variable):
        lines = self.env.read_bytes().decode("utf-8-sig", "replace").splitlines()
        return dict(line.split("=", 1) for line in lines if "=" in line)[variable]

    def call(self, job, variable):
        return job.step(f"exec bash -e {self.path(variable)}", env={"GITHUB_OUTPUT": None, "PYTHONPATH": "/nowhere"})

    def replace_tool(self, program):
        for variable in (STARTED, COMPLETED):
            script = self.node.files(self.path(variable))
            script.write_text(re.sub(r"(?m)^tool=.*", f"tool=({program})", script.read_text()))
