"""The parts of the report. Each gives its outcome and the reason, and leaves the rest in the trial's details."""

from __future__ import annotations

import importlib.util
import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from ci_gpu.model.findings import Code, Level, Status
from ci_gpu.model.gpu import NVIDIA
from ci_gpu.vendors import PROBE_CHECKS
from scripts.hardware_report import leak
from scripts.hardware_report.isolation import CANNOT_RUN, OWN_MOUNTS, OWN_PROCESSES, isolated
from scripts.hardware_report.trial import FAILED, NOT_RUN, PASSED, PartEndedError, Trial

Outcome = tuple[str, str]
BURN_SECONDS = "10"
CHECK_TORCH = """
try:
    import torch
except ImportError:
    raise SystemExit("PyTorch is not installed") from None
if not torch.cuda.is_available():
    raise SystemExit(f"PyTorch {torch.__version__} can use no GPU")
print(torch.__version__)
"""


def raw_answers(trial: Trial) -> Outcome:
    path = trial.new_path()
    try:
        result = trial.run([sys.executable, "-m", "scripts.hardware_report.recorder", path])
    finally:  # After a hang, the answers up to it are the ones that matter most.
        _read_recording(trial, path)
    return (FAILED, result.complaint) if result.code else (PASSED, "")


def _read_recording(trial: Trial, path: Path) -> None:
    for line in path.read_text().split("\n")[:-1] if path.exists() else ():
        section, key, value = json.loads(line)
        if section == "private":
            trial.scrubber.learn(value, key)
        else:
            trial.raw.setdefault(section, {})[key] = value
    trial.raw["nvml"] = [*trial.raw.get("nvml", {}).values()]
    trial.scrubber.learn_identifiers(trial.raw)


def runtime(trial: Trial) -> Outcome:
    """Records what CUDA or HIP shows within the mask. That makes no context."""
    result = trial.run([sys.executable, "-m", "scripts.hardware_report.runtimes"])
    if result.code:
        return FAILED, result.complaint
    trial.raw["runtimes"] = found = json.loads(result.out.splitlines()[-1])
    for key, outcome in (("error", FAILED), ("gpus", PASSED), ("missing", NOT_RUN)):
        if having := [each for each in found.values() if key in each]:
            return outcome, "" if outcome == PASSED else having[0][key]
    return NOT_RUN, "no GPU driver has its device files here"


def probe(level: str, trial: Trial) -> Outcome:
    """`preflight` ends nothing, and its probe keeps by itself within the mask and off GPUs in use."""
    report = trial.tool("preflight", "--probe", level)
    if level == "off":
        return _verdict(report)
    results = [each for each in _findings(report) if each["name"].partition(" ")[0] in PROBE_CHECKS]
    for code, outcome in ((Code.CHECK_FAILED, FAILED), (Code.CHECK_WARNED, FAILED), (Code.CHECK_PASSED, PASSED)):
        if found := [each["message"] for each in results if each["code"] == code]:
            return outcome, " ".join(found if outcome == FAILED else (each["message"] for each in results))
    return NOT_RUN, " ".join(each["message"] for each in results) or "the tool probed no GPU at this level"


def _findings(report: dict[str, Any]) -> list[dict[str, Any]]:
    return [finding for stage in report["stages"] for finding in stage["findings"]]


def _verdict(report: dict[str, Any]) -> Outcome:
    if report["status"] != Status.FAILED:
        return PASSED, ""
    errors = [each.get("message", each["code"]) for each in _findings(report) if each["level"] == Level.ERROR]
    return FAILED, f"the verdict is not fit: {'; '.join(dict.fromkeys(errors))}"


def leaked_process(trial: Trial, holder: str = "-m scripts.hardware_report.holder") -> Outcome:
    (gpu,), environ = trial.idle_gpus(most=1)
    if (result := trial.run([*isolated(OWN_PROCESSES), "true"])).code:
        return NOT_RUN, f"it needs namespaces of its own: {result.complaint}"
    (folder := trial.new_path()).mkdir()
    play = [sys.executable, "-m", leak.__name__, folder, gpu.id, f"{trial.driver_timeout:.3f}", holder]
    result = trial.run([*isolated(OWN_PROCESSES), *play], environ)
    if result.code == CANNOT_RUN:
        return NOT_RUN, result.complaint
    if result.code:
        return FAILED, result.complaint
    report = trial.load(folder / leak.REPORT, result)
    if (folder / leak.SURVIVED).exists() or report["killed"] != 1:
        return FAILED, "the tool did not end the leaked process, or not it alone"
    return _verdict(report)


def burn(trial: Trial) -> Outcome:
    _, environ = trial.idle_gpus()
    if (result := trial.run([trial.python, "-c", CHECK_TORCH], environ)).code:
        return NOT_RUN, result.complaint
    trial.details["torch"] = result.out.strip()
    gpus, _ = trial.idle_gpus()  # again, since PyTorch is slow to load
    devices = ",".join(gpu.id for gpu in gpus)
    return _verdict(trial.tool("burn", "-t", BURN_SECONDS, "--python", trial.python, "--devices", devices))


def gpu_tests(trial: Trial, folder: str = "tests") -> Outcome:
    if not importlib.util.find_spec("pytest"):
        return NOT_RUN, "pytest is not installed"
    _, environ = trial.idle_gpus()
    if missing := trial.raw.get("runtimes", {}).get(NVIDIA, {}).get("missing"):
        return NOT_RUN, missing
    path, progress = trial.new_path(), trial.new_path()
    # Short tracebacks show no variables, and captured output stays out of the XML.
    options = ["-m", "gpu", "-v", "--tb=short", "--show-capture=no", "-p", "no:cacheprovider", "--junit-xml", path]
    options.append("--continue-on-collection-errors")
    command = [sys.executable, "-u", "-m", "pytest", folder, *options, "--basetemp", trial.new_path()]
    if not trial.run([*OWN_MOUNTS, "true"]).code:  # Without namespaces, the tests that end processes skip.
        command = [*isolated(OWN_MOUNTS), *command]
    try:
        result = trial.run(["sh", "-c", 'exec "$@" >"$0"', progress, *command], environ)
    except PartEndedError:  # pytest has written no XML, but its lines say how far it came
        trial.details["progress"] = [line for line in progress.read_text(errors="replace").splitlines() if "::" in line]
        raise
    if not path.exists():
        return NOT_RUN if result.code == CANNOT_RUN else FAILED, result.complaint
    trial.details["tests"] = tests = [_test(case) for case in ElementTree.parse(path).iter("testcase")]
    outcomes = [test["outcome"] for test in tests]
    counts = ", ".join(f"{outcomes.count(each)} {each}" for each in (PASSED, FAILED, NOT_RUN))
    if FAILED in outcomes or result.code not in (0, 5):  # 5 means that no test was selected
        return FAILED, counts
    return PASSED if PASSED in outcomes else NOT_RUN, counts


def _test(case: ElementTree.Element) -> dict[str, Any]:
    test = {"name": f"{case.get('classname')}::{case.get('name')}", "seconds": float(case.get("time", 0))}
    for tag, outcome in (("failure", FAILED), ("error", FAILED), ("skipped", NOT_RUN)):
        if (found := case.find(tag)) is not None:
            return {**test, "outcome": outcome, "reason": found.text or found.get("message", "")}
    return {**test, "outcome": PASSED}


# Each has its longest time in seconds. The quick and harmless ones come first, and the tests get what is left.
PARTS: dict[str, tuple[Callable[[Trial], Outcome], float]] = {
    "raw-answers": (raw_answers, 60),
    "probe-off": (partial(probe, "off"), 60),
    "runtime": (runtime, 45),
    "probe-auto": (partial(probe, "auto"), 60),
    "probe-full": (partial(probe, "full"), 100),
    "probe-deep": (partial(probe, "deep"), 150),
    "leak": (leaked_process, 100),
    "burn": (burn, 120),
    "gpu-tests": (gpu_tests, 420),
}
