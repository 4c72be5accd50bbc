"""What the contract promises of any step's result."""

from xml.etree import ElementTree

FOREVER = 3600  # as a timeout: a tool that waited it out would overrun the step's limit
REPORTS = "--junit $OUT/junit.xml --json $OUT/report.json"
NO_WAIT = "--release-timeout 0"


def assert_fit(step, status="clean", *, gpus=None):
    assert (step.code, step.outputs["status"]) == (0, status)
    assert step.annotations("error") == []
    if gpus is not None:
        assert step.outputs["clean-gpus"] == gpus


def assert_unfit(step, reason=None):
    assert (step.code, step.outputs["status"]) == (1, "failed")
    assert step.annotations("error")
    assert "Traceback" not in step.log
    if reason:
        assert step.outputs["reason"] == reason


def assert_ended(step, *processes):
    assert [each for each in processes if each.alive] == []
    assert_fit(step, "cleaned")


def assert_spared(step, *processes):
    assert [each for each in processes if not each.alive] == []
    assert step.outputs["killed"] == "0"


def junit(step):
    return ElementTree.parse(step.out / "junit.xml").getroot()


def junit_failures(step):
    return [*junit(step).iter("failure"), *junit(step).iter("error")]


def alerts(step):
    """The errors and warnings, as one text."""
    return "\n".join(step.annotations("error") + step.annotations("warning"))
