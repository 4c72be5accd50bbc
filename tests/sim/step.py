"""A real shell script on the node, and all that it leaves to look at."""

from __future__ import annotations

import os
import re
from pathlib import Path

COMMAND_FILES = ("GITHUB_OUTPUT", "GITHUB_ENV", "GITHUB_STEP_SUMMARY")


def parse_variables(text: str) -> dict[str, str]:
    """Read GITHUB_OUTPUT or GITHUB_ENV. As on a real runner, a malformed line is a failure."""
    found, lines = {}, iter(text.split("\n"))
    for line in filter(None, lines):
        match = re.fullmatch(r"([\w.-]+)(=|<<)(.*)", line)
        assert match, f"the runner would refuse {line!r}"
        name, form, rest = match.groups()
        found[name] = rest if form == "=" else "\n".join(iter(lines.__next__, rest))
    return found


class Step:
    """Runs under `sh -e`. The script has a fresh, writable folder in `$OUT`, which the test sees as `out`."""

    def __init__(self, parent, script: str, *, env=None, **how) -> None:
        node, self.script, self.code = parent.node, script, None
        inside = f"/sim/steps/{len(node.steps)}"
        self.folder: Path = node.files.folder(inside)
        self.out: Path = node.files.folder(f"{inside}/out", 0o777)
        for name in ("log", *COMMAND_FILES):
            node.files.write(f"{inside}/{name}", "", 0o666)
        given = {name: f"{inside}/{name}" for name in COMMAND_FILES if "GITHUB_ACTIONS" in parent.env}
        node.steps.append(self)
        self.process = parent.fork(env={**given, "OUT": f"{inside}/out", **(env or {})}, **how)
        log = self.process.call("open", f"{inside}/log", os.O_WRONLY | os.O_APPEND)
        for stream in (1, 2):
            self.process.call("dup2", log, stream)
        self.process.exec("/bin/sh", ["sh", "-ec", script], puppet=False)

    def __repr__(self) -> str:
        return f"<step {self.script!r}, exit status {self.code}>"

    def wait(self, limit: float = 60) -> Step:
        assert self.process.ends_within(limit), f"still running after {limit} s: {self.script}"
        self.code = os.waitstatus_to_exitcode(self.process.parent.call("status", self.process.pids[-1]))
        return self

    def _read(self, name: str) -> str:
        return (self.folder / name).read_bytes().decode(errors="replace")

    @property
    def log(self) -> str:
        """Standard output and error."""
        return self._read("log")

    @property
    def summary(self) -> str:
        return self._read("GITHUB_STEP_SUMMARY")

    @property
    def outputs(self) -> dict[str, str]:
        return parse_variables(self._read("GITHUB_OUTPUT"))

    @property
    def exported(self) -> dict[str, str]:
        return parse_variables(self._read("GITHUB_ENV"))

    @property
    def written(self) -> str:
        """The log, the runner's files, and every file in `$OUT`."""
        return "\n".join(self._read(file) for file in self.folder.rglob("*") if file.is_file())

    @property
    def commands(self) -> list[tuple[str, str]]:
        """The workflow commands that the real runner would see, as (name, line)."""
        lines = re.split(r"\r\n?|\n", self.log)
        matches = (re.match(r"\s*::([\w-]+)(?: .*?)?::", line) or re.search(r"##\[([\w-]+)", line) for line in lines)
        return [(match[1], match.string) for match in matches if match]

    def annotations(self, level: str) -> list[str]:
        return [line for name, line in self.commands if name == level]
