"""Claims beside the probe, the burn and --expect, and when a run is killed or the disk is full."""

import signal
import sys
from types import SimpleNamespace

import pytest

from ci_gpu.claims import ledger
from ci_gpu.config.commands import COMMANDS
from ci_gpu.config.settings import Settings
from ci_gpu.model.claim import NO_RUN, Claim, Tenant
from ci_gpu.pipeline.claims import Claims
from ci_gpu.state import shared
from tests.claims.support import (
    AT_ONCE,
    CUDA,
    SHARED,
    begin_claim,
    claim,
    denied,
    files,
    granted,
    queue_up,
    report,
    shown,
)
from tests.sim import CHECKOUT, ROOT, until
from tests.sim.cuda import HANG, Cuda, why_no_cuda

FILL = "head -c 99999 /dev/zero >/run/lock/filler || true"


@pytest.fixture
def cuda(node, gpus):
    return pytest.skip(why_no_cuda()) if why_no_cuda() else Cuda(node)


def held_at_the_probe(node, cuda, job):
    """Gives a step that has made its claim, and has yet to pass its gate."""
    cuda.fail("cuLaunchKernel", HANG)
    step = begin_claim(job, 2, "--probe full")
    until(lambda: len(cuda.callers("cuLaunchKernel")) == 2, "the probe")
    assert shown(node) == ["0,1"]
    return step


def test_a_run_that_is_killed_leaves_no_claim_and_no_probe(node, cuda, new_job):
    held_at_the_probe(node, cuda, new_job()).process.signal(signal.SIGKILL)
    until(lambda: not cuda.survivors, "the probe's end")
    assert claim(new_job(), 2, AT_ONCE) == "0,1"
    assert len(files(node)) == 1


@pytest.mark.parametrize("looks_before", [0, 1])
def test_a_claim_stands_if_its_run_confirms_it_and_ends_while_we_look(tmp_path, looks_before):
    looks = iter(range(looks_before))

    def current(_, process):
        """The tenant lives, but is younger than our scan."""
        if process.key != made.waiter or next(looks, None) is not None:
            return process
        ledger.write(made._replace(waiter=NO_RUN))
        return None

    node, state = SimpleNamespace(call=current), SimpleNamespace(command=COMMANDS["run"])
    claims = Claims(SimpleNamespace(node=node, settings=Settings(keeps_state=True), state=state))
    with shared.moved_to(str(tmp_path)):
        made = ledger.write(Claim(Tenant("a shell", 7, 1), 1, 1.0, ("GPU-a",), waiter=(8, 1)))
        claims._read(SimpleNamespace(table=SimpleNamespace(by_pid={})))
        assert [len(each) for each in (claims.seen, ledger.read().claims)] == [1, 1]


def test_no_mask_is_exported_for_a_claim_that_the_disk_has_no_room_to_confirm(node, cuda, new_job):
    node.limit_space("/run/lock", "16k")
    step = held_at_the_probe(node, cuda, new_job())
    node.login(ROOT).step(FILL)
    cuda.fail("cuLaunchKernel", 0)
    assert (step.wait().code, step.exported, shown(node)) == (1, {}, [])
    assert "Make room" in step.log
    assert "tmpfiles" not in step.log


def test_a_run_that_is_cancelled_after_its_last_stage_exports_no_mask(node, gpus, new_job):
    code = (
        "import signal; from ci_gpu import cli; from ci_gpu.pipeline import job_start; "
        "job_start.remember = lambda *_: signal.raise_signal(signal.SIGTERM); cli.main()"
    )
    step = new_job().step(f"{sys.executable} -c '{code}' run --claim 1", env={"PYTHONPATH": str(CHECKOUT)})
    assert (step.code, step.exported, files(node)) == (130, {}, [])


def test_an_env_file_that_cannot_be_written_is_reported_once(gpus, new_job):
    step = begin_claim(new_job(), 1, "--env-file /tmp").wait()
    assert (step.code, len(step.annotations("error")), step.annotations("warning")) == (1, 1, [])


def test_a_job_whose_claim_is_refused_loads_no_gpu(node, cuda, new_job):
    node.files.write(SHARED, "")
    assert "it cannot be recorded" in denied(new_job(), 1, "--probe deep --burn 1")
    assert (cuda.contexts, report(node.steps[-1])["burns"]) == (set(), [])


def test_claim_0_spares_a_gpu_that_is_taken_while_cuda_starts(node, gpus, cuda, new_job):
    cuda.fail("cuInit", HANG)
    step = begin_claim(new_job(), 0, "--probe full")
    until(lambda: "Waiting for the probe" in step.log, "the first scan")
    new_job().start("python3 train.py").use(gpus[0])
    cuda.fail("cuInit", 0)
    assert (step.wait().code, cuda.contexts) == (0, {gpus[1]})


def test_expect_counts_the_selected_gpus_whatever_is_claimed(node, new_job):
    node.nvidia(3)
    claim(new_job(), 1, "--expect gpus=3")
    claim(new_job(), 2)
    assert begin_claim(new_job({CUDA: "0,1"}), 0, "--expect 'gpus=2, driver>=570, model=A100'").wait().code == 0


@pytest.fixture
def mixed(node):
    """GPUs 0 to 2 are A100s, and 3 and 4 are H100s."""
    gpus = node.nvidia(5)
    for gpu in gpus[3:]:
        gpu.answer("DeviceGetName", "NVIDIA H100 80GB HBM3")
    return gpus


def test_a_claim_takes_the_expected_model_and_waits_for_it(node, mixed, new_job):
    first = new_job()
    assert claim(first, 2, "--expect model=H100") == "3,4"
    waiter = queue_up(new_job(), 1, "--expect model=H100")
    assert claim(new_job(), 3, f"--expect model=A100 {AT_ONCE}") == "0,1,2"
    first.exit()
    assert granted(waiter) in ("3", "4")


def test_a_job_that_asks_for_more_gets_the_expected_model(node, mixed, new_job):
    job = new_job()
    claim(job, 1, "--expect model=A100")
    assert claim(job, 2, "--expect model=H100") == "3,4"
    assert shown(node) == ["3,4"]


def test_a_claim_that_timed_out_blames_no_expectation(node, mixed, new_job):
    claim(new_job(), 2, "--expect model=H100")
    assert "The job expects" not in denied(new_job(), 1, f"--expect model=H100 {AT_ONCE}")


@pytest.mark.parametrize("expectation", ["model=h100", "driver>=999", "gpus=8"])
def test_a_claim_that_cannot_meet_an_expectation_neither_queues_nor_gives_anything_up(
    node, mixed, new_job, expectation
):
    job = new_job()
    ours = claim(job, 1)
    assert f"The job expects {expectation}" in denied(job, 3, f"--expect '{expectation}'")
    theirs = claim(new_job(), 4)
    assert f"The job expects {expectation}" in denied(new_job(), 3, f"--expect '{expectation}'")
    assert shown(node) == [ours, theirs]


def test_under_warn_only_a_claim_waits_although_an_expectation_is_unmet(node, mixed, new_job):
    first = new_job()
    claim(first, 5)
    waiter = queue_up(new_job(), 1, "--expect 'driver>=999' --warn-only")
    assert shown(node) == ["0,1,2,3,4", 1]
    first.exit()
    assert waiter.wait().code == 0
