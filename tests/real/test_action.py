"""`uses: org/gpu-hygiene@v1` on GitHub's real runner."""

from pathlib import Path

from tests.action.support import ACTION
from tests.real.support import WORKER_TITLE, assert_linked, assert_passed, begin_job_with_worker, leave_worker
from tests.sim import CI
from tests.sim.stand_in import JOB_PATIENCE, StandIn
from tests.sim.workflow import hygiene, shell

FOREVER = 3600  # seconds


def test_it_ends_what_a_cancelled_job_left_and_spares_wanted_work(node, runner, neighbour):
    ours, theirs = node.nvidia(2)
    wanted = [node.login(CI).start("python3 notebook.py").use(theirs, 10_000)]
    wanted += begin_job_with_worker(neighbour, theirs)
    kept, unset = StandIn(node, "vllm serve kept"), StandIn(node, "vllm serve unset")
    worker, scrubbed = StandIn(node, WORKER_TITLE), StandIn(node, "python3 evaluate.py")
    launcher = StandIn(node, "python3 train.py")
    runner.begin(
        shell(f"RUNNER_TRACKING_ID=keep {kept} & env -u RUNNER_TRACKING_ID {unset} &"),
        shell(f"{worker} & env -i {scrubbed} & exec {launcher}"),
    )
    wanted += [server.process.use(theirs, 10_000) for server in (kept, unset)]
    left = [worker.process.use(ours).wipe_environment(), scrubbed.process.use(ours)]
    launcher.process.use(ours, 1_000)
    assert runner.cancel().conclusion == "canceled"
    assert all(each.alive for each in left), "the runner's own sweep should miss these"

    job = runner.run(hygiene(min_gpus=1))

    assert [each for each in wanted if not each.alive] == []
    assert [each for each in left if each.alive] == []
    assert_passed(job, "degraded")
    assert job.step(0)["outputs"]["clean-gpus"] == "0"


def test_a_retitled_leftover_is_linked_to_its_run_and_a_second_use_finds_nothing(node, runner):
    worker = leave_worker(runner, node.nvidia(2)[1], workflow="Nightly", name="long-context")
    culprit, bystander = runner.job, runner.run(shell("true"), workflow="Lint")

    job = runner.run(hygiene(), hygiene(command=" Preflight "), shell('cp "$RUNNER_TEMP"/gpu-hygiene-*.* "$OUT"'))

    first, second = (job.step(number)["outputs"] for number in (0, 1))
    assert (job.conclusion, worker.alive) == ("succeeded", False)
    assert set(first) == set(ACTION["outputs"])
    assert (first["status"], first["killed"], first["clean-gpus"]) == ("cleaned", "1", "0,1")
    assert (second["status"], second["killed"]) == ("clean", "0")
    reports = {Path(outputs[name]).name for outputs in (first, second) for name in ("junit-path", "json-path")}
    assert reports == {path.name for path in job.out.glob("gpu-hygiene-*")}
    assert len(reports) == 4
    assert_linked(job.log, culprit)
    assert WORKER_TITLE in job.log
    assert bystander.url not in job.log


def test_a_busy_gpu_is_dropped_by_the_jobs_variable_and_fails_by_an_input(node, runner):
    busy, free = node.nvidia(2)
    persons = node.login().start("python3 notebook.py").use(busy)
    keep_mask = shell('printf %s "$CUDA_VISIBLE_DEVICES" >"$OUT/mask"')

    job = runner.run(hygiene(), keep_mask, hygiene(min_gpus=2, devices="0,1"), env={"GPU_HYGIENE_MIN_GPUS": 1})

    dropped, failed = job.step(0), job.step(2)
    assert (job.conclusion, persons.alive) == ("failed", True)
    assert (dropped["outcome"], dropped["outputs"]["status"]) == ("success", "degraded")
    assert (job.out / "mask").read_text() == dropped["outputs"]["visible-devices"] == free.uuid
    assert (failed["outcome"], failed["outputs"]["reason"]) == ("failure", "busy")


def test_cancelling_it_while_it_waits_takes_one_signal_and_leaves_nothing(node, runner):
    (gpu,) = node.nvidia(1)
    worker = leave_worker(runner, gpu)
    gpu.allocations[0].linger = FOREVER
    before = set(node.command_lines())
    runner.begin(hygiene(release_timeout=FOREVER))
    assert worker.ends_within(JOB_PATIENCE)  # from here on, the action waits for the memory

    job = runner.cancel()

    assert job.conclusion == "canceled"
    assert "Process cancelled successfully through Ctrl+C/SIGINT" in runner.worker_log
    assert [words for words in ("Traceback", "Terminate orphan process") if words in job.log] == []
    assert set(node.command_lines()) - before <= {""}  # a zombie has no command line
