"""Where the evidence is thin, nothing is ended and nothing is passed."""

import shutil
import signal

import pytest

from tests.e2e.checks import NO_WAIT, assert_ended, assert_fit, assert_spared, assert_unfit
from tests.sim import ALICE, ROOT, until
from tests.sim.nvidia import VERSION_MISMATCH


def test_a_monitor_stays_one_while_memory_drains(node, gpu):
    runner = node.runner(uid=ROOT)
    monitor = node.login().start("nvitop").open(*gpu.device_files)
    leftover = runner.leftover(gpu, linger=0.3)
    assert_ended(runner.job().tool("run --scope all"), leftover)
    assert monitor.alive
    gpu.leak()
    assert_unfit(runner.job().tool(f"run {NO_WAIT}"), "stranded")


def test_a_parent_whose_variables_we_cannot_read_may_have_kept_it(node, gpu, runner):
    node.files.write("/sim/keeper", node.files("/sim/puppet").read_bytes(), 0o711)  # makes it undumpable
    job = runner.job()
    keeper = job.fork(env={"RUNNER_TRACKING_ID": "0"}).exec("/sim/keeper", ["keeper"])
    engine = keeper.start("VLLM::EngineCore").use(gpu).wipe_environment()
    job.exit()
    assert_spared(runner.job().tool("run"), keeper, engine)


@pytest.mark.parametrize("uid", [None, ALICE])
def test_an_old_server_with_a_child_of_a_neighbours_job_is_spared(node, gpu, runner, uid):
    old = runner.job()
    server = old.start("tmux")
    old.exit()
    theirs = node.runner("runner-b", uid=uid or runner.uid).job()
    child = server.start("pytest", env={"RUNNER_TRACKING_ID": theirs.env["RUNNER_TRACKING_ID"]}).use(gpu)
    assert_spared(runner.job().tool("run"), server, child)


def test_a_service_that_works_for_this_job_is_spared(node):
    gpus, job = node.nvidia(2), node.runner(uid=ROOT).job()
    head = node.service("ray-head").use(gpus[0])
    worker = head.start("python3 task.py", env=job.env).use(gpus[1])
    assert_spared(job.tool("run --scope all"), head, worker)


def test_a_dead_driver_does_not_widen_a_mask(node):
    gpus, runner = node.nvidia(2), node.runner(uid=ROOT)
    thesis = node.login().start("python3 thesis.py").use(gpus[0])
    node.driver.fail(VERSION_MISMATCH)
    shutil.rmtree(node.files("/proc/driver/nvidia/gpus"))
    job = runner.job()
    assert_spared(job.tool("run --scope all", env={"CUDA_VISIBLE_DEVICES": gpus[1].uuid}), thesis)
    assert job.tool("run --devices 7").code == 2


@pytest.mark.parametrize("has_context", [False, True])
def test_a_neighbour_pods_memory_is_not_taken_for_this_jobs(node, gpus, has_context):
    node.driver.host_pids = True
    node.service("python3 other_pod.py").use(gpus[0])
    job = node.runner(parent=node.container("tini").init).job()
    mine = job.start("python3 mine.py")
    if has_context:
        mine.use(gpus[0], 100)
    else:  # it maps all but the file that shows a context
        mine.open(*gpus[0].device_files).map(*(path for path in gpus[0].device_files if not path.endswith("-uvm")))
    assert_unfit(job.tool(f"run {NO_WAIT}"), "busy")


@pytest.mark.parametrize("mask", [None, "0,1", "1"])
def test_a_gpu_that_the_driver_has_dropped_is_unfit(node, gpus, runner, mask):
    if hasattr(gpus[1], "topology"):
        shutil.rmtree(node.files(gpus[1].topology))
    else:
        node.driver.answer("DeviceGetCount_v2", 1)
    job = runner.job()
    assert_unfit(job.tool("run", env={"CUDA_VISIBLE_DEVICES": mask}), "hardware")
    assert_fit(job.tool("run", env={"CUDA_VISIBLE_DEVICES": "0"}), gpus="0")


def test_a_card_with_no_total_still_counts_what_it_says_is_used(node, runner):
    gpu = node.amd(1)[0]
    gpu.leak()
    node.files(f"{gpu.sysfs}/mem_info_vram_total").unlink()
    assert_unfit(runner.job().tool(f"run {NO_WAIT}"))


def test_what_a_dying_leftover_starts_is_not_taken_for_this_jobs(node, gpu, runner):
    supervisor = runner.leftover(gpu, 100).catch_term()
    step = runner.job().begin("exec gpu-hygiene run --term-grace 60")
    until(lambda: supervisor.terms, "its SIGTERM")
    supervisor.start("VLLM::EngineCore").use(gpu).wipe_environment()
    supervisor.exit()
    assert_unfit(step.wait(), "busy")


def test_the_supervisor_of_a_stuck_worker_is_ended(gpu, runner):
    job = runner.job()
    supervisor = job.start("torchrun train.py")
    worker = supervisor.start("python3 train.py").use(gpu).wedge_on_exit()
    job.exit()
    worker.signal(signal.SIGKILL)
    until(lambda: worker.state == "D", "state D")
    assert_unfit(runner.job().tool("run --release-timeout 3600"), "stranded")
    assert not supervisor.alive


def test_the_pipe_that_we_write_to_is_no_leak(gpu, runner):
    step = runner.job().step("gpu-hygiene clean --after-job | tee $OUT/vllm.log")
    assert step.code == 0
    assert "CLEAN " in (step.out / "vllm.log").read_text()


def test_protect_adds_to_the_runners_own(gpu, runner):
    cache = runner.leftover(gpu, command="cache-server")
    assert_spared(runner.job().tool("run --protect other", env={"GPU_HYGIENE_PROTECT": "cache"}), cache)


def test_a_neighbours_broken_registration_stops_nothing(node, gpu, runner):
    node.files.write(f"{node.runner('runner-b').folder}/.runner", '{"workFolder": "a\\u0000b"}')
    leftover = runner.leftover(gpu)
    assert_ended(runner.job().tool("run"), leftover)


@pytest.mark.parametrize("during", [False, True])
@pytest.mark.parametrize("launcher", ["sshd", "sshd, detached", "pbs_mom"])
def test_another_hosts_rank_is_not_taken_for_that_of_a_runner_with_the_same_folder(node, gpu, runner, launcher, during):
    earlier = runner.job()
    env = {**earlier.env, "RUNNER_NAME": "on-another-host", "RUNNER_TRACKING_ID": None}
    env["SSH_CONNECTION"] = "10.0.0.1 5000 10.0.0.2 22" if "sshd" in launcher else None
    earlier.exit()
    job = runner.job() if during else None
    node.tick()
    parent = node.init.start(launcher, uid=runner.uid, cgroup="user.slice/session-9.scope")
    rank = parent.start("python3 rank.py", env=env).use(gpu)
    if "detached" in launcher:
        parent.exit()
    step = (job or runner.job()).tool("run --scope all")
    assert_spared(step, rank)
    assert_unfit(step, "busy")


def test_a_launcher_that_also_serves_another_gpu_is_spared(node):
    gpus, runner = node.nvidia(2), node.runner(uid=ROOT)
    server = node.service("ollama serve").open(*gpus[0].device_files, *gpus[1].device_files)
    ours, other = (server.start("ollama-runner").use(gpu) for gpu in gpus)
    assert_ended(runner.job().tool("run --scope all", env={"CUDA_VISIBLE_DEVICES": "0"}), ours)
    assert (server.alive, other.alive) == (True, True)


def test_memory_that_another_users_forked_child_keeps_is_not_stranded(node, gpu, runner):
    parent = node.login().start("python3 train.py", session=True).use(gpu)
    worker = parent.fork()
    parent.exit()
    step = runner.job().tool(f"run {NO_WAIT} --scope all --on-unhealthy 'touch $OUT/reset'")
    assert_unfit(step, "busy")
    assert (worker.alive, str(worker.pid) in step.log, (step.out / "reset").exists()) == (True, True, False)
