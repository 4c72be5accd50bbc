"""The log, annotations, summary, JUnit, JSON and outputs."""

import json
import signal

import pytest

from tests.e2e.checks import FOREVER, NO_WAIT, REPORTS, assert_ended, assert_unfit, junit, junit_failures
from tests.sim import CI, ROOT, until
from tests.sim.nvidia import HANG, VERSION

OUTPUTS = {
    *("status", "reason", "fault", "clean-gpus", "clean-hosts", "visible-devices"),
    *("killed", "freed-mib", "junit-path", "json-path"),
}


def test_forensics_name_the_gpu_the_holder_and_its_run(gpu, runner):
    job = runner.job(run_id=424242)
    left = job.start("python3 train.py").use(gpu)
    job.exit()
    step = runner.job().tool(f"status {REPORTS}")
    report = (step.out / "report.json").read_text()
    for fact in (gpu.name, str(left.pid), "train.py", "leftover", "424242"):
        assert fact in step.log
        assert fact in report
    for fact in (gpu.uuid, gpu.address, VERSION, "https://github.com/octo/trainer/actions/runs/424242"):
        assert fact in report


def test_forensics_name_a_holders_container(node, gpu):
    container = node.container()
    container.enter("python3 serve.py").use(gpu)
    assert container.id[:12] in node.login(ROOT).tool("status").log


@pytest.mark.parametrize(
    ("command", "stages"),
    [
        ("run", ["forensics", "kill", "verify", "preflight"]),
        ("clean", ["forensics", "kill", "verify"]),
        ("status", ["forensics"]),
        ("preflight", ["preflight"]),
    ],
)
def test_every_command_writes_every_report(gpu, runner, command, stages):
    step = runner.job().tool(f"{command} {REPORTS}")
    assert [suite.get("name") for suite in junit(step).iter("testsuite")] == stages
    assert junit_failures(step) == []
    assert any("version" in key or "schema" in key for key in json.loads((step.out / "report.json").read_text()))
    assert set(step.outputs) == OUTPUTS
    assert step.outputs["junit-path"].endswith("/out/junit.xml")
    assert step.summary


def test_a_failure_reaches_every_report(gpus, runner):
    gpus[1].leak()
    step = runner.job().tool(f"run {NO_WAIT} {REPORTS}")
    assert_unfit(step)
    assert junit_failures(step)
    assert all(failure.get("message") and failure.text for failure in junit_failures(step))
    assert "GPU 1" in step.summary
    assert "stranded" in (step.out / "report.json").read_text()


def test_junit_cases_suit_every_viewer(gpus, runner):
    for gpu in gpus * 2:
        runner.leftover(gpu, 1_000)
    cases = list(junit(runner.job().tool(f"run {REPORTS}")).iter("testcase"))
    assert len({(case.get("classname"), case.get("name")) for case in cases}) == len(cases) > 0
    assert all(float(case.get("time")) >= 0 for case in cases)


@pytest.mark.parametrize("command", ["clean", "run --warn-only", "run --min-gpus 1"])
def test_only_a_run_that_exits_1_has_errors(gpus, runner, command):
    gpus[1].leak()
    step = runner.job().tool(f"{command} {NO_WAIT} {REPORTS}")
    assert (step.code, step.annotations("error"), junit_failures(step)) == (0, [], [])
    assert step.annotations("warning")


def test_a_crowd_stays_within_githubs_limits(node, runner):
    shell = node.login(CI)
    gpus = node.nvidia(12)
    for gpu in gpus[:-1] * 6:
        shell.start(["python3", "x" * 200 + ".py", *(f"--option-{n}" for n in range(500))]).use(gpu, 600)
    runner.leftover(gpus[-1]).wedge()
    step = runner.job().tool(f"run --full-details --kill-wait 0.1 --term-grace 0.1 {NO_WAIT}")
    assert "state D" in step.annotations("error")[0]
    for level in ("error", "warning", "notice"):
        assert len(step.annotations(level)) <= 10
        assert all(len(line.split("::", 2)[2]) <= 4096 for line in step.annotations(level))
    assert 0 < len(step.summary.encode()) <= 1 << 20


def test_groups_are_closed(gpu, runner):
    runner.leftover(gpu)
    marks = [name for name, _ in runner.job().tool("run").commands if name.endswith("group")]
    assert marks == ["group", "endgroup"] * max(1, len(marks) // 2)


@pytest.mark.parametrize(
    ("redirection", "env", "colour"), [("", {}, True), ("", {"NO_COLOR": 1}, False), ("| cat", {}, False)]
)
def test_colour_is_for_terminals(node, gpu, redirection, env, colour):
    step = node.login().step(f"script -qec 'gpu-hygiene run {redirection}' /dev/null </dev/null", env=env)
    assert (step.code, "\x1b[" in step.log) == (0, colour)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("during", ["grace", "release", "hang"])
def test_a_cancelled_run_still_reports(node, gpu, runner, number, during):
    left = runner.leftover(gpu, linger=FOREVER).catch_term()
    if during == "hang":
        node.driver.fail(HANG)
    patient = f"--term-grace {FOREVER} --release-timeout {FOREVER} --driver-timeout {FOREVER}"
    step = runner.job().begin(f"exec gpu-hygiene run {patient} {REPORTS}")
    until(lambda: left.terms or "wait" in step.log.lower(), "the run to be under way")
    if during == "release":
        left.exit()
    step.process.signal(number)
    assert (step.wait().code, step.outputs["status"]) == (130, "failed")
    assert junit(step).find("testsuite") is not None
    assert json.loads((step.out / "report.json").read_text())
    assert "Traceback" not in step.log


def test_report_folders_are_made(gpu, runner):
    step = runner.job().tool("run --junit $OUT/a/b/junit.xml")
    assert (step.out / "a/b/junit.xml").exists()


@pytest.mark.parametrize("path", ["/usr/report", "/dev/full", "/tmp"])
def test_an_unwritable_report_is_a_warning(gpu, runner, path):
    left = runner.leftover(gpu)
    step = runner.job().tool(f"run --junit {path} --json $OUT/report.json")
    assert_ended(step, left)
    assert any(path in line for line in step.annotations("warning"))
    assert (step.outputs["junit-path"], (step.out / "report.json").exists()) == ("", True)


@pytest.mark.parametrize(
    "script",
    [
        "GITHUB_OUTPUT=/dev/full GITHUB_STEP_SUMMARY=/usr/summary gpu-hygiene run",
        "gpu-hygiene run >/dev/full",
        "gpu-hygiene run >&-",
        "gpu-hygiene run | true",
    ],
)
def test_cleaning_needs_nowhere_to_report(gpu, runner, script):
    left = runner.leftover(gpu)
    step = runner.job().step(script)
    assert (step.code, left.alive, "Traceback" in step.log) == (0, False, False)
