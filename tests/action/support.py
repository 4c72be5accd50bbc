"""Copies of the project, and a stand-in for the runner that executes action.yml's step."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
(STEP,) = ACTION["runs"]["steps"]

_SHIPPED = ("action", "ci_gpu", "scripts", "action.yml", "pyproject.toml", "README.md", "LICENSE", ".gitignore")

# Says what the start-up code handed over, so that these tests signal nothing and need no GPU.
_STAND_IN = """
import json, os, sys

def main():
    import click, pynvml, requests
    facts = dict(argv=sys.argv, environ=dict(os.environ), pid=os.getpid(), python=sys.executable, tool=__file__)
    print(json.dumps(dict(facts, click=click.__file__)))
    sys.exit(int(os.environ.get("EXIT_STATUS", 0)))
"""


def sh(*command, **how):
    """The output of a command that must succeed."""
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, timeout=600, **how)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def copy_project(folder):
    folder.mkdir(parents=True)
    for name in _SHIPPED:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", "vendor"))
        else:
            shutil.copy(ROOT / name, folder)
    return folder


def commit_project(folder):
    """A repository with the working tree's files on its branch `main`."""
    git = (program("git"), "-C", copy_project(folder))
    sh(*git, "init", "--initial-branch=main")
    for setting in (("user.name", "Test"), ("user.email", "test@example.invalid"), ("commit.gpgSign", "false")):
        sh(*git, "config", *setting)
    sh(*git, "add", ".")
    sh(*git, "commit", "--message=Start")
    return folder


def replace_tool(project):
    shutil.rmtree(project / "ci_gpu")
    (project / "ci_gpu").mkdir()
    (project / "ci_gpu/__init__.py").touch()
    (project / "ci_gpu/cli.py").write_text(_STAND_IN)
    return project


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


class Step(subprocess.Popen):
    def finish(self):
        self.log = self.communicate(timeout=120)[0]
        return self

    @property
    def seen(self):
        """What the stand-in tool saw."""
        assert self.returncode == 0, self.log
        return json.loads(self.log)


class Runner:
    """Runs the action as GitHub's runner does, with a folder of wheels as pip's only source."""

    def __init__(self, folder, action, wheels):
        self.action = action
        self.cache, self.temp, self.outputs = folder / "tool cache", folder / "temp", folder / "outputs"
        self.temp.mkdir()
        self.environ = {
            "GITHUB_ACTION_PATH": action,
            "GITHUB_OUTPUT": self.outputs,
            "HOME": "/proc/read-only-home",
            "PATH": os.defpath,
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_FIND_LINKS": wheels,
            "PIP_NO_INDEX": "1",
            "RUNNER_TEMP": self.temp,
            "RUNNER_TOOL_CACHE": self.cache,
        }

    def start(self, inputs=(), **variables):
        given = {"python": sys.executable, **dict(inputs)}
        values = {
            f"${{{{ inputs.{name} }}}}": given.get(name, declared.get("default", ""))
            for name, declared in ACTION["inputs"].items()
        }
        environ = {**self.environ, **variables, **{name: values[text] for name, text in STEP["env"].items()}}
        return Step(
            ["/bin/sh", "-e", "-c", STEP["run"]],
            env={name: str(value) for name, value in environ.items()},
            cwd=self.temp,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, inputs=(), **variables):
        return self.start(inputs, **variables).finish()

    def cached(self):
        """The kinds of folder in the tool cache."""
        return sorted(folder.name.split("-")[0] for folder in self.cache.glob("*/*"))
