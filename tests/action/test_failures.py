"""When the action cannot start, it says why and what to do."""

import shutil
import sys

import pytest

from action import StartupError, install
from tests.action.support import script


def only_message(step, level="error"):
    (line,) = step.log.splitlines()
    assert line.startswith(f"::{level} title=gpu-hygiene could not start::")
    assert step.returncode == (1 if level == "error" else 0)
    return line


@pytest.mark.parametrize("missing", ["python", "pip"])
@pytest.mark.parametrize(
    ("inputs", "variables", "level"),
    [
        ({"command": "run"}, {}, "error"),
        ({"command": "preflight"}, {}, "error"),
        ({"command": "clean"}, {}, "warning"),
        ({"command": "status"}, {}, "warning"),
        ({"warn-only": "True"}, {}, "warning"),
        ({}, {"GPU_HYGIENE_WARN_ONLY": "1"}, "warning"),
        ({"warn-only": "false"}, {"GPU_HYGIENE_WARN_ONLY": "1"}, "error"),
    ],
)
def test_only_a_gate_fails_the_step(runner, python_without_pip, missing, inputs, variables, level):
    python, remedy = (python_without_pip, "python3-pip") if missing == "pip" else ("/absent", "Install python3")
    assert remedy in only_message(runner.run({"python": python, **inputs}, **variables), level)
    assert runner.outputs.read_text() == "status=failed\n"


def test_an_old_python_is_named(runner, tmp_path):
    pretend = "import runpy, sys; sys.version_info = 3, 8; del sys.argv[:4]; runpy.run_path(sys.argv[0], {}, __name__)"
    old = script(tmp_path / "python3.8", f'exec "{sys.executable}" -c "{pretend}" "$@"')
    assert 'Set the input "python"' in only_message(runner.run({"python": old}))


def test_a_module_that_does_not_load_leaves_clean_best_effort(runner):
    (runner.action / "ci_gpu/cli.py").write_text("def main(): import absent")
    assert "No module named 'absent'" in only_message(runner.run({"command": "clean"}), "warning")


def test_a_tampered_wheel_is_refused(runner, tmp_path, wheels):
    mirror = shutil.copytree(wheels, tmp_path / "mirror")
    with open(next(mirror.glob("click-*")), "ab") as wheel:
        wheel.write(b"\0")
    assert "differs from the locked file" in only_message(runner.run(PIP_FIND_LINKS=mirror))
    assert runner.cached() == ["tool"]


def test_an_unreachable_index_gives_away_no_secret(runner, silent_index):
    variables = silent_index[1]
    variables["PIP_INDEX_URL"] = variables["PIP_INDEX_URL"].replace("//", "//SECRET:SECRET@") + "/SECRET/?t=SECRET"
    message = only_message(runner.run(**variables, PIP_RETRIES=1, PIP_TIMEOUT=0.1))
    assert "cannot be reached" in message
    assert "SECRET" not in message


def test_pip_has_a_deadline(tmp_path, silent_index, monkeypatch):
    for name, value in {**silent_index[1], "PIP_CONFIG_FILE": "/dev/null", "TMPDIR": str(tmp_path)}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("PIP_EXTRA_INDEX_URL", raising=False)
    monkeypatch.setattr(install, "DEADLINE_SECONDS", 1)
    with pytest.raises(StartupError, match="pip did not finish in 1 s"):
        install.install(str(tmp_path / "target"))


def test_a_path_cannot_end_the_message(runner, tmp_path):
    odd = shutil.copytree(runner.action, tmp_path / "a\n::error::b%0A")
    assert "b%250A" in only_message(runner.run(GITHUB_ACTION_PATH=odd, PIP_FIND_LINKS=""))


def test_a_runner_with_nowhere_to_write_is_told_so(runner):
    assert "nowhere to install" in only_message(runner.run(RUNNER_TOOL_CACHE="/proc/a", RUNNER_TEMP="/proc/b"))
