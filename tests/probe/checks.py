"""What a step says of the probe."""

import json

from tests.e2e.checks import NO_WAIT, alerts, assert_fit

RUN = f"run {NO_WAIT} --json $OUT/report.json"
FULL, DEEP = f"{RUN} --probe full", f"{RUN} --probe deep"


def report(step):
    return json.loads((step.out / "report.json").read_text())


def unfit(step):
    return [gpu["id"] for gpu in report(step)["gpus"] if gpu["in_scope"] and not gpu["fit"]]


def assert_quietly_fit(step, status="clean"):
    assert_fit(step, status)
    assert alerts(step) == ""


def assert_not_probed(step, why):
    assert_quietly_fit(step)
    assert [line for line in step.log.splitlines() if "skipped" in line and "not probed" in line and why in line]
