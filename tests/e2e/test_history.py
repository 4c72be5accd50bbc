"""What runs add to the history, and what `history` makes of it."""

import json
import os
import stat

import pytest

from tests.e2e.hooks import COMPLETED, STARTED
from tests.e2e.test_health import log, xid
from tests.e2e.test_python_api import python
from tests.e2e.test_remedies import Smi, sicken
from tests.sim import CI, HOSTNAME, ROOT
from tests.sim.fleet import fleet, why_no_fleet
from tests.sim.nvidia import DRIVER_NOT_LOADED, GPU_IS_LOST

STATE = "/home/ci/.local/state/gpu-hygiene"
FOLDER = f"{STATE}/history/{HOSTNAME}"
HOME = {"HOME": "/home/ci"}


def history(parent, words="", code=0, env=HOME):
    step = parent.tool(f"history {words} --json $OUT/history.json", env=env)
    assert step.code == code
    step.found = json.loads((step.out / "history.json").read_text())
    return step


def leak(runner, gpu, workflow, mib=30_720, command="python3 train.py", **how):
    job = runner.job(env={"GITHUB_WORKFLOW": workflow}, **how)
    job.start(command).use(gpu, mib)
    job.exit()


def one_job(runner, words="run", **how):
    job = runner.job(**how)
    step = job.tool(words)
    job.exit()
    return step


def passed(step):
    assert (step.code, "Traceback" in step.log) == (0, False)


def gpu_counts(step):
    return [(each["id"], each["faults"], each["resets"], each["failed_jobs"]) for each in step.found["gpus"]]


@pytest.fixture
def operator(node):
    return node.login(CI)


def test_workflows_are_ranked_with_counts_sizes_and_the_last_run(gpus, runner, operator):
    for run_id, workflow in enumerate(("Pull request", "Nightly", "Nightly"), 71):
        leak(runner, gpus[0], workflow, run_id=run_id)
        one_job(runner)
    step = history(operator)
    rows = [line.split() for line in step.log.splitlines() if "octo/trainer" in line]
    assert [row[:3] for row in rows] == [["2", "60.0", "Nightly"], ["1", "30.0", "Pull"]]
    assert rows[0][-1] == "https://github.com/octo/trainer/actions/runs/73"
    assert step.log.rstrip().endswith(" ###")
    assert (step.found["version"], step.found["total"]["runs"], step.found["total"]["mib"]) == (1, 3, 92_160)
    assert "no records" in history(operator, "--since 2999-01-01").log
    assert history(operator, "--since 12h").found["total"]["leaks"] == 3


def test_a_job_sees_only_its_own_repositorys_names(node, gpus, runner, operator):
    leak(runner, gpus[0], "Skunkworks", repository="octo/secret", command="python3 train.py --key opensesame")
    leak(runner, gpus[1], "Nightly")
    one_job(runner, "run --protect hunter2")
    assert "Skunkworks" in history(operator).log
    in_a_job = history(runner.job())
    assert [name in in_a_job.written for name in ("Nightly", "Skunkworks", "secret")] == [True, False, False]
    assert "(other repositories)" in in_a_job.log
    assert "Nightly" not in history(operator, env={**HOME, "CI": "true"}).written
    stored = b"".join(each.read_bytes() for each in node.files(FOLDER).iterdir())
    assert [word for word in (b"opensesame", b"hunter2") if word in stored] == []
    modes = {stat.S_IMODE(each.stat().st_mode) for each in (node.files(STATE), *node.files(STATE).rglob("*"))}
    assert modes == {0o600, 0o700}


def test_only_run_and_clean_are_recorded_and_only_leftovers_that_they_ended(node, gpu, runner, operator):
    runner.leftover(gpu)
    for words in ("status", "preflight", "demo", "clean --dry-run --no-history"):
        one_job(runner, words)
    assert not node.files(FOLDER).exists()
    one_job(runner, "clean --dry-run")
    assert history(operator).found["workflows"] == []
    persons = node.login(CI).start("python3 thesis.py").use(gpu)
    python(runner.job(), "ci_gpu.clean(scope='all')")
    found = history(operator).found
    assert (persons.alive, found["total"]["runs"], [each["processes"] for each in found["workflows"]]) == (
        False,
        2,
        [1],
    )


def test_a_leak_that_the_completed_hook_ends_counts_for_its_job(gpu, runner, hooks, operator):
    hooks.tool("install")
    job = runner.job(run_id=55, env={"GITHUB_WORKFLOW": "Serving"})
    hooks.call(job, STARTED)
    for _ in range(2):
        job.start("vllm serve").use(gpu, 1024)
    hooks.call(job, COMPLETED)
    (workflow,) = history(operator).found["workflows"]
    assert [workflow[name] for name in ("name", "leaks", "processes", "mib")] == ["Serving", 1, 2, 2048]
    assert workflow["last_run"]["label"] == "run 55"


def test_a_container_counts_with_its_memory(gpu, runner, docker, operator):
    old = runner.job()
    docker.run(old, "left", f"--label {runner.label}", gpu=gpu, mib=2048)
    old.exit()
    one_job(runner)
    (workflow,) = history(operator).found["workflows"]
    assert [workflow[name] for name in ("name", "leaks", "containers", "mib")] == ["GPU tests", 1, 1, 2048]


def test_a_fault_counts_once_until_it_is_over_and_names_the_jobs_that_it_failed(node, runner, operator):
    _, gpu = node.nvidia(2)
    sicken(gpu)
    for _ in range(2):
        operator.tool("run", env=HOME)
    one_job(runner, run_id=41)
    one_job(runner, repository="octo/secret", run_id=42)
    one_job(runner, "run --min-gpus 1")
    one_job(runner, "run --warn-only")
    one_job(runner, "clean")
    step = history(operator)
    assert gpu_counts(step) == [("1", 1, 0, 2)]
    assert [name in step.log for name in ("trainer/actions/runs/41", "secret/actions/runs/42", gpu.uuid)] == [True] * 3
    in_a_job = history(job := runner.job()).written
    job.exit()
    assert ("run 42" in in_a_job, "secret" in in_a_job) == (True, False)
    check = step.found["gpus"][0]["check"]
    passed(operator.tool(f"run --skip-check {check}", env=HOME))
    operator.tool("run", env=HOME)
    assert gpu_counts(history(operator)) == [("1", 1, 0, 2)]
    gpu.be_healthy()
    operator.tool("run", env=HOME)
    sicken(gpu)
    operator.tool("run", env=HOME)
    assert gpu_counts(history(operator)) == [("1", 2, 0, 2)]


def test_a_hardware_fault_during_a_job_fails_that_job_and_its_own_fault_does_not(node, gpu, runner, operator):
    for code in (31, 94):
        (job := runner.job()).tool("run")
        log(node, xid(gpu, code))
        for _ in range(2):
            job.tool("clean --after-job")
        job.exit()
    assert gpu_counts(history(operator)) == [("0", 1, 0, 1)]


def test_a_driver_that_is_down_is_a_fault(node, gpu, runner, operator):
    node.driver.fail(DRIVER_NOT_LOADED, "Init_v2", "InitWithFlags")
    for _ in range(2):
        one_job(runner)
    assert [each[1:] for each in gpu_counts(history(operator))] == [(1, 0, 2)]


def test_stranded_memory_and_a_lost_gpu_are_one_fault_each_whichever_command_sees_them(node, operator):
    stranded, lost = node.nvidia(2)
    stranded.leak(3000)
    lost.fail(GPU_IS_LOST)
    for words in ("run", "clean --dry-run", "clean", "run"):
        operator.tool(f"{words} --release-timeout 0.1", env=HOME)
    assert sorted(gpu_counts(history(operator))) == [("0", 1, 0, 0), ("1", 1, 0, 0)]


def test_a_reset_counts_with_the_fault_that_it_cured(node, gpu):
    Smi(node)
    root, env = node.login(ROOT), {"XDG_STATE_HOME": "/tmp/state"}
    sicken(gpu)
    passed(root.tool("run --reset", env=env))
    assert gpu_counts(history(root, env=env)) == [("0", 1, 1, 0)]


def test_root_makes_nothing_in_a_users_home(node, gpu):
    passed(node.login(ROOT).tool("run", env=HOME))
    assert not node.files(STATE).exists()


def test_a_full_disk_costs_only_the_record(node, gpu, operator):
    node.files.folder("/state", 0o777)
    node.limit_space("/state", "16k")
    env = {"XDG_STATE_HOME": "/state"}
    operator.step("cat /dev/zero >/state/ballast || :")
    passed(operator.tool("run", env=env))
    operator.step("rm /state/ballast")
    operator.tool("run", env=env)
    assert history(operator, env=env).found["total"]["runs"] == 1


def test_what_cannot_be_read_or_written_is_said(node, gpu, operator):
    operator.tool("run", env=HOME)
    with node.files(f"{FOLDER}/runs-1").open("ab") as file:
        file.write(b"2\trun\t1\tnew\n\xff\x00\n1\trun\t17")
    operator.tool("run", env=HOME)
    step = history(operator)
    assert [words in step.log for words in ("2 runs", "2 damaged lines", "1 line in a newer")] == [True] * 3
    step = operator.tool("history --json /nowhere/history.json", env=HOME)
    assert (step.code, "Could not write" in step.log) == (1, True)
    os.chmod(node.files(FOLDER), 0)
    assert "Permission denied" in history(operator, code=1).log
    passed(operator.tool("run", env=HOME))
    assert [operator.tool(f"history {words}").code for words in ("--since 7", "''")] == [2, 2]


def test_counters_keep_what_the_started_hook_ended_and_each_users_own(node, gpu, runner, hooks):
    node.files.folder("/metrics", 0o777)
    hooks.tool("install --metrics /metrics/gpu.prom")
    runner.leftover(gpu, 1024)
    job = runner.job()
    for hook in (STARTED, COMPLETED):
        hooks.call(job, hook)
    node.login(ROOT).tool("clean --metrics /metrics/gpu.prom", env={"XDG_STATE_HOME": "/tmp/state"})
    job.tool("status --metrics /metrics/gpu.prom")
    lines = node.files("/metrics/gpu.prom").read_text().splitlines()
    values = {
        name.removeprefix("gpu_hygiene_"): float(value) for name, value in (x.split() for x in lines if x[0] != "#")
    }
    names = ("runs", "leaks", "killed_processes", "freed_bytes")
    assert [values[f'{name}_total{{user="ci"}}'] for name in names] == [2, 1, 1, 1 << 30]
    assert (values['runs_total{user="root"}'], values["killed_processes"]) == (1, 0)


@pytest.mark.skipif(bool(why_no_fleet()), reason=str(why_no_fleet()))
def test_hosts_are_summed_and_a_fleet_check_leaves_nothing(node, gpu, runner, operator):
    places = {"gpu01": "/tmp/one", "gpu02": "/tmp/two", "alias": "/tmp/one", "new": "/tmp/three"}
    fleet(node, {host: f"SetEnv XDG_STATE_HOME={place}" for host, place in places.items()})
    for host, repository in (("gpu01", "octo/trainer"), ("gpu02", "octo/trainer"), ("gpu02", "octo/secret")):
        leak(runner, gpu, f"Nightly {repository[5:]}", repository=repository)
        operator.tool("clean", env={"XDG_STATE_HOME": places[host]})
    assert operator.tool("clean new", env=HOME).code == 0
    assert [each for each in (places["new"], FOLDER) if node.files(each).exists()] == []
    step = history(operator, "'gpu[01-02]' --hosts alias,new,refused", code=1)
    ranking = [(each["name"], each["leaks"], each["hosts"]) for each in step.found["workflows"]]
    assert ranking == [("Nightly trainer", 2, ["gpu01", "gpu02"]), ("Nightly secret", 1, ["gpu02"])]
    assert [words in step.log for words in ("gpu[01-02],new", "alias: It has the same", "refused: It")] == [True] * 3
    in_a_job = history(runner.job(), "gpu01 gpu02").written
    assert ("Nightly trainer" in in_a_job, "secret" in in_a_job) == (True, False)
