"""The files that release 1.0.0 left on a runner keep working after an upgrade."""

import shlex
import sys

import pytest

from tests.e2e.checks import NO_WAIT, assert_unfit
from tests.sim import CHECKOUT, CI
from tests.sim.web import HOOK_PATH, Web

FIXTURES = CHECKOUT / "tests/fixtures/release-1.0.0"
STARTED, COMPLETED = "job-started.sh", "job-completed.sh"
SITE_HOOK = "/home/ci/site.sh"
ENV_BEFORE = f"LANG=C.UTF-8\nACTIONS_RUNNER_HOOK_JOB_STARTED={SITE_HOOK}\nTZ=UTC".encode()
WEBHOOK_PORT = 8099  # the names of the announced-faults files depend on the webhook's URL


@pytest.fixture
def call_hook(node, runner):
    """Installs the old hooks, with the present code where the old release was, and gives a way to call one."""
    folders = repr([str(CHECKOUT), *filter(None, sys.path)]).replace("'", "'\"'\"'")  # it stands in single quotes
    for name in (STARTED, COMPLETED):
        script = (FIXTURES / name).read_text()
        script = script.replace("@PYTHON@", shlex.quote(sys.executable)).replace("@SYS_PATH@", folders)
        node.files.write(f"{runner.folder}/gpu-hygiene/{name}", script, 0o755, owner=CI)
    node.files.write(f"{runner.folder}/.env", (FIXTURES / ".env").read_bytes(), owner=CI)
    node.files.write(SITE_HOOK, "echo site-hook")
    return lambda job, name: job.step(f"exec bash -e {runner.folder}/gpu-hygiene/{name}")


@pytest.fixture
def web(node):
    web = Web(node, WEBHOOK_PORT)
    yield web
    web.close()


def test_the_started_hook_cleans_with_its_options(node, gpu, runner, call_hook):
    left, protected = runner.leftover(gpu), runner.leftover(gpu, command="model-cache")
    person = node.login().start("python3 notebook.py").use(gpu, 1000)  # within --max-used-mib, but not its default
    step = call_hook(runner.job(), STARTED)
    assert (step.code, left.alive, protected.alive, person.alive) == (0, False, True, True)
    assert step.log.count("site-hook") == 1
    assert "gpu_hygiene_killed_processes 1" in node.files("/home/ci/gpu.prom").read_text()


def test_the_started_hook_fails_a_job_on_an_unfit_gpu(gpu, runner, call_hook):
    gpu.leak()
    assert_unfit(call_hook(runner.job(), STARTED), "stranded")


def test_the_completed_hook_ends_and_reports_the_jobs_own_leak(gpu, runner, call_hook):
    job = runner.job()
    leak = job.start("vllm serve").use(gpu)
    step = call_hook(job, COMPLETED)
    assert (step.code, leak.alive) == (0, False)
    assert ["leaked" in line for line in step.annotations("warning")] == [True]


def test_uninstalling_restores_env(node, runner, call_hook):
    step = node.login(CI).tool(f"hook uninstall --runner-dir {runner.folder}")
    assert (step.code, node.files(f"{runner.folder}/.env").read_bytes()) == (0, ENV_BEFORE)


def test_status_shows_the_hooks_and_installing_again_upgrades_them(node, gpu, runner, call_hook):
    def hook(command):
        return node.login(CI).tool(f"hook {command} --runner-dir {runner.folder}").log

    log = hook("status")
    for shown in ("run --protect=model-cache '--protect=dcgm.*'", "clean --after-job --protect=", SITE_HOOK, "older"):
        assert shown in log
    assert log.count("--metrics=/home/ci/gpu.prom\n") == 2
    hook("install")
    assert "older" not in hook("status")
    assert call_hook(runner.job(), STARTED).log.count("site-hook") == 1
    hook("uninstall")
    assert node.files(f"{runner.folder}/.env").read_bytes() == ENV_BEFORE


@pytest.mark.parametrize(
    ("folder", "pattern"),
    [("/home/ci/.local/state/gpu-hygiene", "announced-*"), ("/home/ci/runner-a/_work/_tool", "gpu-hygiene-*")],
    ids=["state folder", "tool cache"],
)
def test_an_announced_fault_is_not_announced_again(node, runner, web, folder, pattern):
    (announced,) = FIXTURES.glob(pattern)
    node.files.write(f"{folder}/{announced.name}", announced.read_bytes(), owner=CI)
    gpus, env = node.nvidia(2), {"GPU_HYGIENE_WEBHOOK_URL": web.url + HOOK_PATH}
    gpus[1].leak()
    assert_unfit(runner.job().tool(f"run {NO_WAIT}", env=env), "stranded")
    assert web.messages == []

    gpus[0].leak()  # a new fault shows that the webhook can be reached
    assert_unfit(runner.job().tool(f"run {NO_WAIT}", env=env), "stranded")
    assert len(web.messages) == 1
