"""What a job gets, and what the others then see."""

import shlex
import sys

import pytest

from tests.claims.support import AT_ONCE, CUDA, SHARED, begin_claim, claim, denied, files, granted, report, shown
from tests.e2e.checks import NO_WAIT, alerts, assert_fit, assert_unfit
from tests.e2e.test_remedies import COMMAND, FAILED, Smi, ran, sicken
from tests.sim import ALICE, CHECKOUT, ROOT
from tests.sim.cuda import Cuda, why_no_cuda
from tests.sim.nvidia import GPU_IS_LOST

MACHINES = {
    "nvidia": lambda node: node.nvidia(4),
    "amd": lambda node: node.amd(4),
    "mig": lambda node: node.nvidia(1)[0].split(4),
    "partitions": lambda node: node.amd(1, partitions=4),
}


def sees(job):
    """Gives the GPUs that the job's mask now selects."""
    step = job.tool("run --json $OUT/report.json")
    assert_fit(step)
    return step.outputs["clean-gpus"]


@pytest.mark.parametrize("machine", MACHINES)
def test_jobs_of_two_users_get_different_gpus_and_masks_that_select_them(node, new_job, machine):
    MACHINES[machine](node)
    jobs = new_job(), new_job(uid=ALICE)
    steps = [begin_claim(job, 2) for job in jobs]
    first, second = map(granted, steps)
    assert len({*first.split(","), *second.split(",")}) == 4
    assert [sees(job) for job in jobs] == [first, second]
    assert all(step.outputs["visible-devices"] in step.exported.values() for step in steps)
    assert f"run {jobs[1].env['GITHUB_RUN_ID']} on runner gpu-2 has claimed it" in denied(new_job(), 1, AT_ONCE)


@pytest.mark.parametrize(
    ("vendor", "variable", "by_uuid"),
    [
        ("nvidia", CUDA, False),
        ("nvidia", CUDA, True),
        ("amd", "ROCR_VISIBLE_DEVICES", True),
        ("amd", "ROCR_VISIBLE_DEVICES", False),
        ("amd", "HIP_VISIBLE_DEVICES", False),
    ],
)
def test_a_claim_keeps_within_the_jobs_own_mask_even_when_it_grows(node, new_job, vendor, variable, by_uuid):
    gpus = getattr(node, vendor)(4)
    job = new_job({variable: ",".join(gpu.uuid if by_uuid else str(gpu.index) for gpu in gpus[1:3])})
    assert claim(job, 1) in ("1", "2")
    assert claim(job, 2) == sees(job) == "1,2"
    assert "only 2" in denied(job, 3)
    assert claim(new_job(), 2) == "0,3"


@pytest.mark.parametrize("vendor", ["nvidia", "amd"])
def test_asking_again_gets_the_same_gpus_and_asking_for_more_replaces_them(node, new_job, vendor):
    getattr(node, vendor)(4)
    neighbour, job = new_job(), new_job()
    claim(neighbour, 2)
    ours = claim(job, 2)
    neighbour.exit()
    assert claim(job, 2) == ours
    assert claim(job, 1) == sees(job) == ours[0]
    assert claim(job, 2) == sees(job) == ours
    more = claim(job, 3)
    assert (len(more.split(",")), sees(job), shown(node)) == (3, more, [more])


def test_a_job_that_asks_for_more_in_vain_has_given_its_gpus_up(node, gpus, new_job):
    job, theirs = new_job(), claim(new_job(), 1)
    claim(job, 1)
    denied(job, 2, AT_ONCE)
    assert shown(node) == [theirs]


def test_two_steps_of_one_job_that_ask_at_once_share_a_claim(node, gpus, new_job):
    job = new_job()
    first, second = map(granted, [begin_claim(job, 1) for _ in range(2)])
    assert [first] == [second] == shown(node)


def test_it_cleans_first_and_passes_over_what_is_faulty_or_in_use(node, new_job):
    faulty, used, left_on = node.nvidia(3)
    sicken(faulty, how=FAILED)
    person, leftover = node.login().start("python3 a.py").use(used), node.runner().leftover(left_on)
    step = begin_claim(new_job(), 1)
    assert (granted(step), leftover.alive, person.alive) == ("2", False, True)
    assert "GPU 0" in alerts(step)


def test_an_idle_gpu_comes_before_a_fit_one_that_someone_has_a_little_on(node, gpus, new_job):
    node.login().start("python3 a.py").use(gpus[0], 100)
    assert [claim(new_job(), 1) for _ in gpus] == ["1", "0"]


def test_a_request_that_no_wait_could_meet_fails_at_once(node, gpus, new_job):
    claim(new_job({CUDA: "0"}), 1)
    assert "--claim asks for 3 GPUs, but the job has only 2" in denied(new_job(), 3)
    sicken(gpus[1], how=FAILED)
    assert "remap" in denied(new_job(), 2)
    assert len(files(node)) == 1


@pytest.mark.parametrize("options", ["--expect gpus=8", "--env-file /nowhere/gpus.env"])
def test_a_run_that_fails_keeps_no_claim_of_its_own_making(node, gpus, new_job, options):
    job = new_job()
    assert "is claimed" not in denied(job, 1, options)
    assert files(node) == []
    ours = claim(job, 1)
    denied(job, 1, options)
    assert shown(node) == [ours]


def test_a_dry_run_records_nothing_and_gives_nothing_up(node, gpus, new_job):
    job = new_job()
    step = begin_claim(job, 1, "--dry-run").wait()
    assert (step.code, step.exported, node.files(SHARED).exists()) == (0, {}, False)
    assert "would be claimed" in step.log
    ours = claim(job, 1)
    assert "Would claim GPU 0,1" in begin_claim(job, 2, "--dry-run").wait().log
    assert "has claimed it" in begin_claim(new_job(), 2, "--dry-run").wait().log
    assert shown(node) == [ours]


def test_for_a_job_with_no_claim_a_claimed_gpu_is_busy(gpus, new_job):
    claim(new_job({CUDA: "0"}), 1)
    job = new_job()
    assert_unfit(job.tool("run"), "busy")
    assert_fit(job.tool("run --min-gpus 1"), "degraded", gpus="1")


def test_claim_0_cleans_and_fails_on_a_fault_but_on_no_busy_gpu(node, gpus, new_job):
    claim(new_job({CUDA: "0"}), 1)
    person, leftover = node.login().start("python3 a.py").use(gpus[1]), node.runner().leftover(gpus[1])
    job = new_job()
    step = job.tool("run --claim 0")
    assert_fit(step, "cleaned")
    assert (step.exported, person.alive, leftover.alive, len(files(node))) == ({}, True, False, 1)
    sicken(gpus[0], how=FAILED)
    assert_unfit(job.tool("run --claim 0"), "hardware")


def test_a_job_that_uses_a_gpu_outside_its_claim_is_named_and_not_ended(node, new_job):
    gpus, job = node.nvidia(3), new_job({CUDA: "0"})
    claim(job, 1)
    inside, outside = (job.start("python3 train.py").use(gpu) for gpu in gpus[:2])
    step = begin_claim(new_job(), 1)
    assert (granted(step), inside.alive, outside.alive) == ("2", True, True)
    (warning,) = (line for line in step.annotations("warning") if "outside its claim" in line)
    assert str(outside.pid) in warning
    assert "on runner gpu-1, uses GPU 1" in warning


def test_a_claimed_gpu_that_fails_the_probe_is_replaced(node, gpus, new_job):
    if reason := why_no_cuda():
        pytest.skip(reason)
    cuda = Cuda(node)
    cuda.fail("cuLaunchKernel", 214, gpus[0])
    assert [claim(new_job(), 1, "--probe full")] == shown(node) == ["1"]
    probed = cuda.callers("context", gpus[1])
    denied(new_job(), 1, f"--probe full {AT_ONCE}")
    assert (shown(node), cuda.callers("context", gpus[1])) == (["1"], probed)


def test_another_jobs_idle_gpu_gets_no_reset_and_no_command_until_that_job_ends(node, gpus, new_job):
    smi, theirs = Smi(node), new_job({CUDA: "0"})
    for gpu in gpus:
        gpu.be_healthy()
    claim(theirs, 1)
    sicken(gpus[0])
    step = node.login(ROOT).tool(f"run --reset {COMMAND} {NO_WAIT}")
    assert (smi.calls, ran(step)) == ([], None)
    assert "has claimed GPU 0" in step.log
    theirs.exit()
    assert claim(new_job(uid=ROOT), 2, "--reset") == "0,1"
    assert len(smi.calls) == 1


def test_a_claimed_gpu_that_no_longer_answers_is_still_its_jobs(node, gpus, new_job):
    claim(new_job({CUDA: "0"}), 1)
    gpus[0].fail(GPU_IS_LOST)
    step = node.login(ROOT).tool(f"run {COMMAND} {NO_WAIT}")
    assert (step.code, ran(step), "has claimed GPU 0" in step.log) == (1, None, True)


def test_the_env_file_gives_a_shell_its_mask_and_is_emptied_by_a_failure(node, gpus):
    ask = "gpu-hygiene run --env-file $OUT/env --claim"
    step = node.login().step(f"{ask} 1; . $OUT/env; printenv {CUDA} >$OUT/mask; {ask} 3 || test ! -s $OUT/env")
    assert (step.code, (step.out / "mask").read_text()) == (0, f"{gpus[0].uuid}\n")


def test_the_api_claims_for_the_program_that_calls_it(node, gpus):
    program = """
import os, subprocess, ci_gpu
report = ci_gpu.run(claim=1, env_file=os.environ["OUT"] + "/env")
assert (report.ok, report.clean_gpus) == (True, ("0",)), report
subprocess.run("gpu-hygiene status --json $OUT/report.json", shell=True)
"""
    step = node.login().step(shlex.join([sys.executable, "-c", program]), env={"PYTHONPATH": CHECKOUT})
    assert step.code == 0
    assert "alice's python" in report(step)["claims"][0]["job"]
    assert gpus[0].uuid in (step.out / "env").read_text()
    assert shown(node) == []


def test_scope_all_spares_a_persons_work_on_a_gpu_that_they_have_claimed(node):
    gpus, shell = node.nvidia(2), node.login()
    assert claim(shell, 1) == "0"
    claimed, unclaimed = shell.start("python3 thesis.py").use(gpus[0]), node.login().start("python3 x.py").use(gpus[1])
    step = node.runner("root", uid=0).job().tool("run --scope all --min-gpus 1")
    assert (claimed.alive, unclaimed.alive, step.outputs["clean-gpus"]) == (True, False, "1")
