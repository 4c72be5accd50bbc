"""Work that someone still wants is never ended."""

import pytest

from tests.e2e.checks import FOREVER, NO_WAIT, alerts, assert_ended, assert_fit, assert_spared, assert_unfit
from tests.sim import ALICE, CI, ROOT

EITHER_SCOPE = pytest.mark.parametrize("scope", ["stale", "all"])


@pytest.fixture
def runner(node):
    """Root's, so that only the rules stand between the tool and a process."""
    return node.runner(uid=ROOT)


def run(runner, scope="stale"):
    return runner.job().tool(f"run --scope {scope} {NO_WAIT}")


@EITHER_SCOPE
def test_this_jobs_own_process_is_neither_ended_nor_counted(gpus, runner, scope):
    job = runner.job()
    shell = job.start("bash")
    server = shell.start("vllm serve", session=True).use(gpus[0]).wipe_environment()
    shell.exit()
    step = job.tool(f"run --scope {scope} {NO_WAIT}")
    assert_spared(step, server)
    assert_fit(step, gpus="0,1")


@EITHER_SCOPE
@pytest.mark.parametrize("shape", ["child", "orphan", "wiped orphan"])
@pytest.mark.parametrize("installed", ["service", "by hand"])
def test_a_neighbours_running_job(node, gpu, runner, scope, shape, installed):
    neighbour = node.runner("runner-b", parent=node.login(CI) if installed == "by hand" else None)
    shell = neighbour.job().start("bash")
    theirs = shell.start("python3 train.py", session=True).use(gpu)
    if "wiped" in shape:
        theirs.wipe_environment()
    if "orphan" in shape:
        shell.exit()
    step = run(runner, scope)
    assert_spared(step, theirs)
    assert_unfit(step, "busy")


@EITHER_SCOPE
@pytest.mark.parametrize("wiped", [False, True])
def test_a_neighbours_container_job(node, gpus, runner, scope, wiped):
    neighbour = node.runner("runner-b")
    shell = neighbour.container_step(neighbour.job())
    theirs = shell.start("python3 train.py").use(gpus[0])
    if wiped:
        theirs.wipe_environment()
        shell.exit()
    assert_spared(run(runner, scope), theirs)


@EITHER_SCOPE
def test_a_job_of_a_runner_in_another_container(node, gpu, runner, scope):
    neighbour = node.runner("runner-b", parent=node.container("tini", uid=CI).init)
    theirs = neighbour.job().start("python3 train.py").use(gpu)
    assert_spared(run(runner, scope), theirs)


def test_a_container_job_spares_its_own_earlier_step(gpu, runner):
    shell = runner.container_step(runner.job())
    server = shell.start("python3 serve.py").use(gpu)
    step = shell.tool(f"run --scope all {NO_WAIT}")
    assert_spared(step, server)
    assert_fit(step)


def test_a_member_with_a_running_jobs_id_spares_its_tree(gpu, runner):
    daemon = runner.leftover(gpu, command="python3 daemon.py")
    job = runner.job()
    task = daemon.start("python3 task.py", env=job.env)
    assert_spared(job.tool(f"run {NO_WAIT}"), daemon, task)


def test_a_neighbour_whose_worker_is_hidden_by_hidepid(node, gpu):
    job = node.runner("runner-b", uid=ALICE).job()
    theirs = node.init.start("python3 train.py", uid=CI, env=job.env).use(gpu)
    node.mount_proc(node.init, options="hidepid=2")
    assert_spared(run(node.runner()), theirs)


def persons(node, runner):
    return node.login().start("python3 notebook.py")


def persons_in_the_work_folder(node, runner):
    shell = node.login(ROOT)
    orphan = shell.start("python3 debug.py", cwd=runner.work, session=True)
    shell.exit()
    return orphan


def services(node, runner):
    return node.service("ollama serve")


def unknown_origin(node, runner):
    return node.init.start("python3 mystery.py", session=True).wipe_environment()


def another_users_in_the_work_folder(node, runner):
    return node.init.start("python3 look.py", uid=ALICE, cwd=runner.work).wipe_environment()


def in_a_folder_with_a_similar_name(node, runner):
    node.files.folder(f"{runner.work}bench")
    return node.init.start("python3 bench.py", cwd=f"{runner.work}bench").wipe_environment()


def kept_on_purpose(node, runner, value="keep"):
    job = runner.job()
    kept = job.start("python3 serve.py", env={"RUNNER_TRACKING_ID": value})
    job.exit()
    return kept


def kept_with_an_empty_id(node, runner):
    return kept_on_purpose(node, runner, "")


def child_of_one_kept_on_purpose(node, runner):
    return kept_on_purpose(node, runner).start("python3 engine.py").wipe_environment()


FOREIGN = pytest.mark.parametrize(
    "make",
    [
        persons,
        persons_in_the_work_folder,
        services,
        unknown_origin,
        another_users_in_the_work_folder,
        in_a_folder_with_a_similar_name,
        kept_on_purpose,
        kept_with_an_empty_id,
        child_of_one_kept_on_purpose,
    ],
)


@FOREIGN
def test_foreign_work_is_spared_with_the_option_that_would_end_it(node, gpu, runner, make):
    foreign = make(node, runner).use(gpu).catch_term()
    step = runner.job().tool(f"run --release-timeout {FOREVER}")
    assert_spared(step, foreign)
    assert_unfit(step, "busy")
    assert foreign.terms == 0
    assert str(foreign.pid) in alerts(step)
    assert "scope" in alerts(step)


@FOREIGN
def test_scope_all_ends_foreign_work_with_its_descendants(node, gpu, runner, make):
    foreign = make(node, runner).use(gpu)
    child = foreign.start("python3 feed.py")
    parent_lived = foreign.parent.alive
    assert_ended(runner.job().tool("run --scope all"), foreign, child)
    assert foreign.parent.alive == parent_lived


def test_sharing_a_login_with_the_runner_proves_nothing(node, gpu):
    shell = node.login(CI)
    runner = node.runner(parent=shell)
    sibling = shell.start("python3 notebook.py", cwd=runner.work).use(gpu).wipe_environment()
    assert_spared(run(runner), sibling)


def test_sharing_a_container_with_the_runner_proves_nothing(node, gpu):
    init = node.container("tini", uid=CI).init
    sidecar = init.start("python3 sidecar.py").use(gpu).wipe_environment()
    assert_spared(run(node.runner(parent=init)), sidecar)


@EITHER_SCOPE
def test_a_monitor(node, gpus, runner, scope):
    monitor = node.login().start("nvtop").watch(gpus[0])
    step = run(runner, scope)
    assert_spared(step, monitor)
    assert_fit(step)


def test_a_monitor_with_an_empty_kfd_entry(node, runner):
    agent = node.service("watcher").use(node.amd(1)[0], 0)
    assert_spared(run(runner, "all"), agent)


def test_a_monitor_that_an_ended_job_left_is_a_leftover(gpu, runner):
    job = runner.job()
    left = job.start("nvidia-smi -l 1").watch(gpu)
    job.exit()
    assert_ended(run(runner), left)


@pytest.mark.parametrize("name", ["nvidia-persistenced", "nv-fabricmanager", "nvidia-cuda-mps-server", "Xorg"])
def test_daemons_are_protected_and_not_counted(node, gpu, runner, name):
    daemon = node.service(name).use(gpu, 300)  # an MPS server with much more has its clients' memory
    step = runner.job().tool(f"run --scope all --max-used-mib 100 {NO_WAIT}")
    assert_spared(step, daemon)
    assert_fit(step)


def test_pid_1_and_the_tools_ancestors_are_protected(node, gpu):
    shell = node.login(ROOT)
    holders = [node.init.use(gpu, 10), shell.use(gpu, 10).catch_term()]
    step = shell.tool(f"run --scope all {NO_WAIT}")
    assert (step.code, [each.alive for each in holders], shell.terms) == (0, [True, True], 0)


def test_protect_covers_descendants_and_nothing_else(gpu, runner):
    job = runner.job()
    server = job.start("python3 cache_server.py")
    engine, other = server.start("python3 engine.py").use(gpu), job.start("python3 train.py").use(gpu)
    job.exit()
    assert_ended(runner.job().tool("run --scope all --protect nothing --protect 'cache_.*py'"), other)
    assert (server.alive, engine.alive) == (True, True)


def test_a_protected_member_outlives_its_tree(gpu, runner):
    left = runner.leftover(gpu)
    kept = left.start("python3 uploader.py")
    assert_ended(runner.job().tool("run --protect uploader"), left)
    assert kept.alive


@EITHER_SCOPE
def test_a_listed_number_alone_never_ends_a_process(gpus, runner, scope):
    job = runner.job()
    namesake = job.start("redis-server")
    job.exit()
    gpus[0].leak(pid=namesake.pid)
    assert_spared(run(runner, scope), namesake)


def test_scope_all_stops_short_of_a_running_job_below_a_foreign_holder(node, gpu, runner):
    foreign = node.login(CI).start("python3 manager.py")
    neighbour = node.runner("runner-b", parent=foreign)
    job = neighbour.job()
    work = job.start("make test")
    foreign.use(gpu)
    run(runner, "all")
    assert [each for each in (neighbour.listener, job, work) if not each.alive] == []


def test_a_host_pid_is_not_taken_for_a_containers_own(node):
    gpus = node.nvidia(2, host_pids=True)
    runner = node.runner(parent=node.container("tini").init)
    namesake = runner.leftover(gpus[1], 100)
    gpus[0].leak(pid=namesake.pids[-1])
    step = runner.job().tool(f"run --devices 0 {NO_WAIT}")
    assert_spared(step, namesake)
    assert_unfit(step, "busy")


def test_a_jobs_process_whose_runner_is_out_of_sight(node, gpu):
    container = node.container(uid=CI)
    variables = node.runner("runner-b").job().env
    unsure = container.enter("python3 train.py", env=variables).use(gpu)
    step = container.enter(env=node.runner().job().env).tool(f"run {NO_WAIT}")
    assert_spared(step, unsure)
