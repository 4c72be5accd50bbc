"""Other processes' text neither leaks secrets nor breaks a report."""

import json

import pytest

from tests.e2e.checks import REPORTS, assert_ended, assert_unfit, junit
from tests.sim import CI

TOKEN = "hf_" + "Ab3" * 12


def report_on(node, runner, argv, options="", env=None):
    """A run that fails over this process, so that every report speaks of it."""
    node.login(CI).start(argv, env=env).use(node.driver.gpus[0])
    step = runner.job().tool(f"run {options} {REPORTS}")
    assert_unfit(step, "busy")
    return step


def test_values_are_hidden_by_default(node, gpu, runner):
    argv = ["python3", "-m", "llm.server", "--api-key", "swordfish", "--db=tarragon", "-pmarjoram", "oregano"]
    written = report_on(node, runner, argv).written
    assert [word for word in ("llm.server", "--api-key", "--db") if word not in written] == []
    assert [word for word in ("swordfish", "tarragon", "marjoram", "oregano") if word in written] == []


@pytest.mark.parametrize(
    "argv",
    [
        ["python3", "-c", "login('swordfish')"],
        ["bash", "-c", "KEY=swordfish ./serve"],
        ["vllm serve --api-key swordfish"],
        ["fetch", "https://me:swordfish@example.com/model.py"],
    ],
)
def test_values_in_odd_places_are_hidden(node, gpu, runner, argv):
    assert "swordfish" not in report_on(node, runner, argv).written


def test_full_details_still_masks_secrets_and_shows_no_environment(node, gpu, runner):
    argv = ["python3", "serve.py", "--model", "tarragon", TOKEN, "--api-key", "swordfish", "https://me:oregano@db/x"]
    written = report_on(node, runner, argv, "--full-details", env={"ANYTHING": "marjoram"}).written
    assert "tarragon" in written
    assert [word for word in (TOKEN, "swordfish", "oregano", "marjoram") if word in written] == []


@pytest.mark.parametrize(("options", "shown"), [("", False), ("--full-details", True)])
def test_another_repository_is_only_a_run_number(gpu, runner, options, shown):
    job = runner.job(repository="octo/skunkworks", run_id=616161)
    workspace = job.env["GITHUB_WORKSPACE"]
    job.start(f"{workspace}/.venv/bin/python3 {workspace}/train.py").use(gpu)
    job.exit()
    written = runner.job().tool(f"run {options} {REPORTS}").written
    assert ("616161" in written, "skunkworks" in written) == (True, shown)


@pytest.mark.parametrize(
    "text",
    [
        "x\n::add-mask::y",
        "x\r::add-mask::y",
        "x ##[add-mask]y",
        "\x1b[2J\x07\x01",
        "\udcff\udcfe\uffff",
        "<img src=x>]]>&|`%0A",
        "a) S 1 (b",
    ],
    ids=ascii,
)
def test_messy_names_stay_text(node, gpu, runner, text):
    step = report_on(node, runner, [text, f"{text}.py", text], "--full-details")
    assert "add-mask" not in [name for name, _ in step.commands]
    assert "\x1b[2J" not in step.written
    assert junit(step).find("testsuite") is not None
    assert json.loads((step.out / "report.json").read_bytes())


def test_messy_job_variables(gpu, runner):
    job = runner.job(env={"GITHUB_RUN_ID": "1\n::add-mask::y", "GITHUB_SERVER_URL": "javascript:x", "\udcff": "="})
    left = job.start("python3 train.py").use(gpu)
    job.exit()
    step = runner.job().tool(f"run {REPORTS}")
    assert_ended(step, left)
    assert "add-mask" not in [name for name, _ in step.commands]
    assert "javascript:" not in step.summary


@pytest.mark.parametrize("content", ["", "{", "[]", '{"workFolder": 7, "agentName": null}'])
def test_a_damaged_runner_file(node, gpu, runner, content):
    left = runner.leftover(gpu)
    node.files.write(f"{runner.folder}/.runner", content)
    assert_ended(runner.job().tool("run"), left)


def test_an_ascii_terminal(gpu, runner):
    left = runner.leftover(gpu, command="python3 entraîner.py")
    ascii_only = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": 0, "PYTHONUTF8": 0}
    step = runner.job().tool(f"run {REPORTS}", env=ascii_only)
    assert_ended(step, left)
    assert str(left.pid) in step.log
    assert step.summary
