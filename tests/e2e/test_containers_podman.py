"""Root's Podman, for real. Whose a container is does not depend on the engine."""

from tests.e2e.checks import alerts, assert_fit
from tests.sim import ROOT

WORK = "-v $GITHUB_WORKSPACE:/src"


def test_an_ended_jobs_container_stays_stopped_and_no_other_is_touched(node, gpu, podman):
    runner = node.runner(uid=ROOT)
    old = runner.job()
    left = podman.run(old, "left", f"{WORK} --restart on-failure", gpu=gpu, mib=30_000)
    podman.run(old, "compiling", WORK, gpu=gpu)
    podman.run(old, "kept", f"{WORK} --label gpu-hygiene.keep", gpu=gpu)
    podman.run(old, "entered", WORK, gpu=gpu)
    old.exit()
    busy = node.runner("runner-b", uid=ROOT).job()
    podman.run(busy, "neighbours", WORK, gpu=gpu, mib=100)
    podman("exec -d entered sleep 1001", busy)
    podman.run(node.login(ROOT), "persons", gpu=gpu, mib=100)
    step = runner.job().tool("run")
    assert_fit(step, "cleaned")
    assert (alerts(step), podman.running()) == ("", {"kept", "entered", "neighbours", "persons"})
    assert left.id[:12] in step.log


def test_roots_containers_are_reached_through_sudo(node, gpu, runner, podman, sudoers):
    old = runner.job()
    podman.run(node.init, "left", f"-v {runner.work}:/src --restart on-failure", gpu=gpu, mib=30_000)
    old.exit()
    step = runner.job().tool("run --sudo --remove-containers")
    assert_fit(step, "cleaned")
    assert (alerts(step), podman("ps -aq")) == ("", "")
