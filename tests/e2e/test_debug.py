"""What --debug adds to a report, and what it must still leave out."""

import json

import pytest

from tests.e2e.checks import REPORTS, assert_ended


@pytest.mark.parametrize(("arguments", "env"), [("--debug", {}), ("", {"RUNNER_DEBUG": 1})])
def test_it_shows_readings_rules_and_signals_but_no_secret(gpu, runner, arguments, env):
    old_job = runner.job(env={"HF_TOKEN": "swordfish"})
    left = old_job.start("python3 train.py --key hunter2").use(gpu, 30_000)
    old_job.exit()
    step = runner.job(env={"MY_TOKEN": "opensesame", **env}).tool(f"run {arguments} {REPORTS}")
    assert_ended(step, left)
    report = (step.out / "report.json").read_text()
    lines = "\n".join(json.loads(report)["debug"])
    for said in ("first scan: GPU 0: ecc", "=YES", "=no", f"SIGTERM to pid {left.pid}"):
        assert said in lines
        assert said in step.log
    assert [secret for secret in ("hunter2", "swordfish", "opensesame") if secret in step.log + report] == []


def test_it_is_off_by_default(gpu, runner):
    runner.leftover(gpu)
    step = runner.job().tool(f"run {REPORTS}")
    assert json.loads((step.out / "report.json").read_text())["debug"] == []
    assert "first scan" not in step.log
