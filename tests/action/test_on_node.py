"""The action and the demo script with the real tool, as an unprivileged user on the simulated node.

The node has no network, which `act` needs to be kept from: it contacts a public address at every start.
"""

import json
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from tests.action.support import ACTION, ROOT, commit_project, program
from tests.sim import ALICE

ACT = """
/sim/act push --directory /sim/action --workflows /sim/workflow.yml --platform self-hosted=-self-hosted \\
    --local-repository org/gpu-hygiene@v1=/sim/action --action-offline-mode \\
    --no-cache-server --container-daemon-socket -
"""


@pytest.fixture
def offline_pip(node, wheels):
    """Variables that let pip install on the node."""
    shutil.copytree(wheels, node.files("/sim/wheels")).chmod(0o755)
    return {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "/sim/wheels", "PIP_CONFIG_FILE": "/dev/null"}


@pytest.fixture
def act(node, offline_pip):
    """Runs uses of the action in a job. Returns act's step, and what a later step learns of each use."""
    node.files.write("/sim/act", Path(program("act")).read_bytes(), 0o755)
    commit_project(node.files("/sim/action"))

    def run(job, *uses, env=()):
        steps = [
            {"id": f"use{number}", "uses": "org/gpu-hygiene@v1", "with": {"python": sys.executable, **inputs}}
            for number, inputs in enumerate(uses)
        ]
        keep = 'printf %s "$STEPS" >"$OUT/steps"; printf %s "$CUDA_VISIBLE_DEVICES" >"$OUT/mask"'
        keep += '; cp "$RUNNER_TEMP"/gpu-hygiene-*.* "$OUT"'
        steps.append({"if": "always()", "shell": "sh", "run": keep, "env": {"STEPS": "${{ toJSON(steps) }}"}})
        jobs = {"test": {"runs-on": "self-hosted", "env": {**offline_pip, **dict(env)}, "steps": steps}}
        node.files.write("/sim/workflow.yml", yaml.safe_dump({"on": "push", "jobs": jobs}))
        step = job.step(ACT, limit=180)
        results = json.loads((step.out / "steps").read_text())
        return step, [results[f"use{number}"] for number in range(len(uses))]

    return run


def test_the_action_ends_a_leftover_and_a_second_use_finds_nothing(node, act):
    gpus, runner = node.nvidia(2), node.runner()
    leftover = runner.leftover(gpus[1], 30_000)

    step, uses = act(runner.job(), {}, {"command": " Preflight "})

    first, second = (use["outputs"] for use in uses)
    assert (step.code, leftover.alive) == (0, False)
    assert set(first) == set(ACTION["outputs"])
    assert (first["status"], first["killed"], first["clean-gpus"]) == ("cleaned", "1", "0,1")
    assert (second["status"], second["killed"]) == ("clean", "0")
    reports = {Path(outputs[name]).name for outputs in (first, second) for name in ("junit-path", "json-path")}
    assert reports == {path.name for path in step.out.glob("gpu-hygiene-*")}
    assert len(reports) == 4


def test_a_busy_gpu_is_dropped_by_the_jobs_variable_and_fails_by_an_input(node, act):
    gpus, runner = node.nvidia(2), node.runner()
    persons = node.login().start("python3 notebook.py").use(gpus[0], 30_000)
    both = {"min-gpus": 2, "devices": "0,1"}

    step, (dropped, failed) = act(runner.job(), {}, both, env={"GPU_HYGIENE_MIN_GPUS": 1})

    assert (step.code, persons.alive) == (1, True)
    assert (dropped["outcome"], dropped["outputs"]["status"]) == ("success", "degraded")
    assert (step.out / "mask").read_text() == dropped["outputs"]["visible-devices"] != ""
    assert (failed["outcome"], failed["outputs"]["reason"]) == ("failure", "busy")


def test_anyone_can_run_the_demo_script_from_a_read_only_checkout(node, offline_pip):
    demo = shlex.quote(str(ROOT / "scripts/demo"))
    step = node.login(ALICE).step(f"TMPDIR=$OUT {demo}", env={**offline_pip, "PYTHON": sys.executable})
    assert step.code == 0
    assert "CLEANED" in step.log
    assert list(step.out.iterdir()) == []
