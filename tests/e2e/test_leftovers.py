"""What ended jobs left is found and ended."""

import pytest

from tests.e2e.checks import FOREVER, assert_ended, assert_fit, assert_unfit
from tests.sim import CI, ROOT
from tests.sim.nvidia import DRIVER_NOT_LOADED, HANG, VERSION_MISMATCH


def test_a_clean_node_passes_quietly(gpus, runner):
    step = runner.job().tool("run")
    assert_fit(step, gpus="0,1")
    assert (step.outputs["killed"], step.outputs["freed-mib"], step.outputs["reason"]) == ("0", "0", "")
    assert step.annotations("warning") == []
    assert step.exported == {}


@pytest.mark.parametrize("command", ["run", "clean"])
def test_leftovers_are_ended_and_counted(gpus, runner, command):
    left = [runner.leftover(gpus[0], 20_000), runner.leftover(gpus[1], 1_000)]
    step = runner.job().tool(command)
    assert_ended(step, *left)
    assert (step.outputs["killed"], step.outputs["freed-mib"]) == ("2", "21000")


@pytest.mark.parametrize("command", ["status", "preflight", "run --dry-run", "clean --dry-run"])
def test_commands_that_change_nothing_send_no_signal(gpu, runner, command):
    left = runner.leftover(gpu).catch_term()
    step = runner.job().tool(f"{command} --release-timeout {FOREVER}" if "dry" in command else command)
    assert step.code == (1 if command in ("preflight", "run --dry-run") else 0)
    assert (left.alive, left.terms) == (True, 0)
    assert str(left.pid) in step.log


def test_a_wiped_environment_in_the_runners_cgroup(gpus, runner):
    job = runner.job()
    left = job.start("VLLM::EngineCore", cwd="/", session=True).use(gpus[0]).wipe_environment()
    job.exit()
    assert_ended(runner.job().tool("run"), left)


@pytest.mark.parametrize("where", ["a login", "a container"])
@pytest.mark.parametrize("mark", ["its id", "a worker's title"])
def test_a_runner_that_is_no_service(node, gpu, where, mark):
    runner = node.runner(parent=node.login(CI) if where == "a login" else node.container("tini", uid=CI).init)
    job = runner.job()
    left = job.start("python3 serve.py" if mark == "its id" else "VLLM::EngineCore", cwd="/").use(gpu)
    if mark != "its id":
        left.wipe_environment()
    job.exit()
    assert_ended(runner.job().tool("run"), left)


@pytest.mark.parametrize("now", ["idle", "in its next job", "gone"])
def test_a_neighbour_runners_leftover(node, gpu, runner, now):
    neighbour = node.runner("runner-b")
    left = neighbour.leftover(gpu)
    if now == "in its next job":
        neighbour.job()
    if now == "gone":
        neighbour.stop()
    assert_ended(runner.job().tool("run"), left)


def test_leftovers_from_before_the_runner_restarted(node, gpu, runner):
    node.runners_keep_logs = True
    job = runner.job()
    worker = job.start("VLLM::EngineCore").use(gpu).wipe_environment()
    without_variables = job.start("python3 train.py", env=dict.fromkeys(job.env)).use(gpu)
    job.exit()
    runner.stop()
    assert_ended(node.runner(runner.name).job().tool("run"), worker, without_variables)


def test_an_earlier_matrix_job_of_the_same_run(gpu, runner):
    earlier = runner.job(run_id=555)
    left = earlier.start("python3 train.py").use(gpu)
    earlier.exit()
    assert_ended(runner.job(run_id=555).tool("run"), left)


def test_an_operator_can_clean_from_a_shell(node, gpu, runner):
    left = runner.leftover(gpu)
    step = node.login(ROOT).tool("run")
    assert (step.code, left.alive, step.commands) == (0, False, [])


def test_the_whole_tree_goes_with_its_holder(gpu, runner):
    job = runner.job()
    launcher = job.start("torchrun train.py")
    tree = [launcher, launcher.start("python3 train.py").use(gpu), launcher.start("python3 feed.py")]
    bystander = job.start("redis-server")
    job.exit()
    assert_ended(runner.job().tool("run"), *tree)
    assert bystander.alive


def test_a_child_born_during_this_job_belongs_to_its_old_tree(gpu, runner):
    old = runner.job()
    launcher = old.start("torchrun train.py")
    old.exit()
    job = runner.job()
    late = launcher.start("python3 train.py").use(gpu)
    assert_ended(job.tool("run"), launcher, late)


@pytest.mark.parametrize("manner", ["ignore_term", "catch_term"])
def test_a_supervisor_does_not_get_to_respawn(gpus, runner, manner):
    job = runner.job()
    supervisor = getattr(job.start("python3 agent.py"), manner)()
    workers = supervisor.supervise(lambda parent: parent.start("python3 worker.py").use(gpus[0]))
    job.exit()
    assert_ended(runner.job().tool("run --term-grace 0.3"), supervisor, *workers)


def test_a_fork_keeps_the_memory_after_the_listed_parent_died(gpus, runner):
    parent = runner.leftover(gpus[0])
    child = parent.fork()
    parent.exit()
    assert_ended(runner.job().tool("run"), child)


def test_a_holder_with_only_a_mapping(node, gpus, runner):
    job = runner.job()
    left = job.start("python3 train.py").map(*gpus[0].device_files)
    node.memory.allocate(gpus[0], 9_000, left, ids=[])
    job.exit()
    assert_ended(runner.job().tool("run"), left)


def test_a_holder_whose_main_thread_has_exited(gpus, runner):
    left = runner.leftover(gpus[0]).end_main_thread()
    assert_ended(runner.job().tool("run"), left)


@pytest.mark.parametrize("listed", ["thread id", "nothing", "Graphics", "MPSCompute"])
def test_however_the_driver_lists_it(gpu, runner, listed):
    job = runner.job()
    left = job.start("python3 train.py")
    left.use(gpu, **{"thread id": {"ids": left.thread()}, "nothing": {"ids": []}}.get(listed, {"kind": listed}))
    job.exit()
    assert_ended(runner.job().tool("run"), left)


@pytest.mark.parametrize("error", [HANG, DRIVER_NOT_LOADED, VERSION_MISMATCH])
def test_leftovers_are_ended_though_the_driver_is_broken(node, gpu, runner, error):
    left = runner.leftover(gpu)
    node.driver.fail(error)
    assert_unfit(runner.job().tool("run --driver-timeout 2"), "driver")
    assert not left.alive


@pytest.mark.parametrize(("command", "options"), [("raylet --port=1", ""), ("tritonserver", "--leftover ^triton")])
def test_a_named_leftover_needs_no_gpu(node, gpu, runner, command, options):
    old = runner.job()
    left, persons = old.start(command), node.login(CI).start(command)
    old.exit()
    job = runner.job()
    ours = job.start(command)
    assert_ended(job.tool(f"run --scope all {options}"), left)
    assert (persons.alive, ours.alive) == (True, True)


def test_after_the_job_its_own_processes_are_leaks(node, gpus, runner):
    job = runner.job()
    leak = job.start("python3 serve.py").use(gpus[0])
    neighbours = node.runner("runner-b").job().start("python3 train.py").use(gpus[1])
    step = job.tool("clean --after-job")
    assert (step.code, leak.alive, neighbours.alive, job.alive) == (0, False, True, True)
    assert "leak" in step.log.lower()


def test_only_gpus_in_scope_are_cleaned(gpus, runner):
    inside, outside = runner.leftover(gpus[0]), runner.leftover(gpus[1])
    outside.open(gpus[0].file)  # a CUDA process may open every GPU's file
    assert_ended(runner.job().tool("run --devices 0"), inside)
    assert outside.alive


@pytest.mark.parametrize("repository", ["octo/trainer", "octo/secret"])
def test_the_runners_logs_link_a_retitled_worker_to_its_run(node, gpu, runner, repository):
    node.runners_keep_logs = True
    old = runner.job(run_id=7001234, repository=repository, env={"GITHUB_WORKFLOW": "Nightly"})
    left = old.start("tokenspeed::scheduler").use(gpu).wipe_environment()
    old.exit()
    runner.job().exit()
    step = runner.job().tool("run")
    assert_ended(step, left)
    assert f"tokenspeed::scheduler (pid {left.pid}), left by run 7001234" in step.log
    shown = ("(Nightly / test)" in step.written, f"{repository}/actions/runs/7001234" in step.written)
    assert shown == (repository == "octo/trainer",) * 2


def test_the_remedy_for_a_server_that_has_overwritten_its_environment_ends_it(gpu, runner):
    left = runner.leftover(gpu, command="gunicorn").wipe_environment()
    job = runner.job()
    step = job.tool("run")
    assert_unfit(step, "busy")
    assert "name it in --leftover" in step.log
    assert_ended(job.tool("run --leftover gunicorn"), left)
