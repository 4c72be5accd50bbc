"""From a step's inputs to the tool's command line and environment."""

import os
import sys

import pytest

from action.inputs import export_options
from tests.action.support import script


def test_command_takes_any_case_and_blanks(runner):
    spellings = {"": "run", " Run\n": "run", "CLEAN": "clean", "\tstatus ": "status", "PreFlight": "preflight"}
    for given, command in spellings.items():
        assert runner.run({"command": given}).seen["argv"] == ["gpu-hygiene", command]


@pytest.mark.parametrize("command", ["demo", "run --scope all", "r un", "*", "$(touch run)", "x\n::add-mask::y"])
def test_any_other_command_is_wrong_usage(runner, command):
    (runner.temp / "clean").touch()  # What a glob would match.
    step = runner.run({"command": command, "warn-only": "true"})
    assert step.returncode == 2
    assert step.log == '::error title=gpu-hygiene::The input "command" must be run, clean, status or preflight.\n'
    assert not runner.cache.exists()


def test_inputs_arrive_verbatim_and_empty_ones_mask_nothing(runner):
    patterns = "a b\n$(touch x) 'c' \"d\"\n"
    inputs = {"protect": patterns, "min-gpus": "2", "term-grace": " "}
    job = {"GPU_HYGIENE_MIN_GPUS": 7, "GPU_HYGIENE_TERM_GRACE": 9, "GPU_HYGIENE_SCOPE": "all", "MAX_USED_MIB": 1}
    environ = runner.run(inputs, **job, GPU_HYGIENE_JUNIT="job.xml", GPU_HYGIENE_JSON="job.json").seen["environ"]
    assert {name: value for name, value in environ.items() if name.startswith(("GPU_", "INPUT_", "MAX_"))} == {
        "GPU_HYGIENE_PROTECT": patterns,
        "GPU_HYGIENE_MIN_GPUS": "2",
        "GPU_HYGIENE_TERM_GRACE": "9",
        "GPU_HYGIENE_SCOPE": "all",
        "GPU_HYGIENE_JUNIT": "job.xml",
        "GPU_HYGIENE_JSON": "job.json",
        "MAX_USED_MIB": "1",
    }


def test_each_use_gets_its_own_reports_in_the_temp_folder():
    uses = [{"RUNNER_TEMP": "/temp", "INPUT_JUNIT": "", "GPU_HYGIENE_JSON": ""} for _ in range(2)]
    for environ in uses:
        export_options(environ, "run")
    paths = {environ[name] for environ in uses for name in ("GPU_HYGIENE_JUNIT", "GPU_HYGIENE_JSON")}
    assert len(paths) == 4
    assert {os.path.dirname(path) for path in paths} == {"/temp"}


def test_the_tool_is_the_process_that_the_runner_signals(runner):
    step = runner.run()
    assert step.seen["pid"] == step.pid
    assert runner.run(EXIT_STATUS=3).returncode == 3


def test_python_may_be_a_name_on_the_path(runner, tmp_path):
    script(tmp_path / "bin/python3.x", f'exec "{sys.executable}" "$@"')
    assert runner.run({"python": "python3.x"}, PATH=tmp_path / "bin").seen["python"] == sys.executable


@pytest.mark.parametrize("inputs", [{"hosts": ""}, {"hosts-file": " "}, {"hosts": "\n", "command": "clean"}])
def test_an_empty_list_of_hosts_is_not_this_runner(runner, inputs):
    step = runner.run(inputs)
    assert (step.returncode, runner.outputs.read_text()) == (2, "status=failed\n")
    assert '"hosts" or "hosts-file" is empty' in step.log


def test_an_empty_hosts_is_fine_where_something_else_names_hosts(runner):
    assert runner.run({"hosts": "", "hosts-file": "list"}).seen["environ"]["GPU_HYGIENE_HOSTS_FILE"] == "list"
    assert runner.run({"hosts": ""}, GPU_HYGIENE_HOSTS="gpu01").seen["environ"]["GPU_HYGIENE_HOSTS"] == "gpu01"
