"""Containers that GitHub's real runner and its jobs start in a real Docker Engine."""

import os

import pytest

from tests.real.support import assert_linked, assert_passed, begin_job_with_worker
from tests.sim import CI, until
from tests.sim.engines import IMAGE, Docker
from tests.sim.node import SYSTEM_FOLDERS, python_folders
from tests.sim.stand_in import StandIn
from tests.sim.workflow import hygiene, shell

CHECKOUT = "--volume $GITHUB_WORKSPACE:/src"
QUICK_STOP = {"term_grace": 1}  # a container's first process ignores SIGTERM, unless it has a handler


@pytest.fixture
def docker(node):
    if reason := Docker.why_unavailable():
        pytest.skip(reason)
    engine = Docker(node)
    with engine.void_driver():
        yield engine


def given(gpu):
    """Options that give a container this GPU, and the node's programs to use it with."""
    folders = sorted({*filter(os.path.exists, SYSTEM_FOLDERS), *map(str, python_folders()), "/sim"})
    volumes = [f"--volume {path}:{path}" for path in folders]
    return " ".join(volumes + [f"--device {path}" for path in gpu.device_files])


def docker_run(name, gpu, options, program):
    return f"docker run --name {name} --network none {given(gpu)} {options} {IMAGE} {program}"


def test_job_and_service_containers_are_spared_until_their_worker_is_killed(node, docker, runner, neighbour):
    gpus = node.nvidia(3)
    server = StandIn(node, "tritonserver")
    worker, _ = begin_job_with_worker(
        neighbour,
        gpus[0],
        workflow="Nightly",
        name="serving",
        container={"image": IMAGE, "options": given(gpus[0])},
        services={"triton": {"image": IMAGE, "options": f"{given(gpus[1])} --entrypoint {server}"}},
    )
    server.process.use(gpus[1])
    containers = docker.running()
    assert len(containers) == 2

    assert_passed(runner.run(hygiene(min_gpus=1, scope="all")), "degraded")
    assert (docker.running(), worker.alive, server.process.alive) == (containers, True, True)

    neighbour.kill_worker()
    job = runner.run(hygiene(**QUICK_STOP))

    assert docker.running() == set()
    assert_passed(job, "cleaned")
    assert_linked(job.log, neighbour.job)


def test_the_label_that_the_runner_gives_its_containers_is_proof_enough(node, docker, runner):
    (gpu,) = node.nvidia(1)
    _, pause = begin_job_with_worker(runner, gpu, container={"image": IMAGE, "options": given(gpu)})
    label = docker("ps --format {{.Labels}}")
    # The runner's own containers have its network and its folders too, which would hide a wrongly computed label.
    docker.run(node.init, "labelled", f"--label {label}", gpu=gpu)
    docker.run(node.init, "labelled-otherwise", "--label 000000", gpu=gpu)
    pause.exit()
    runner.wait()
    assert docker.running() == {"labelled", "labelled-otherwise"}

    assert_passed(runner.run(hygiene()), "cleaned")
    assert docker.running() == {"labelled-otherwise"}


def test_cleaning_after_the_job_inside_its_container_ends_its_retitled_leak(node, docker, runner):
    (gpu,) = node.nvidia(1)
    last_step = StandIn(node)
    cleaning = hygiene(command="clean", after_job="true")
    container = {"image": IMAGE, "options": given(gpu)}
    leak, pause = begin_job_with_worker(runner, gpu, cleaning, shell(last_step), container=container)

    pause.exit()
    waiting = last_step.process
    survived = leak.alive  # the runner is about to remove the container, and the leak with it
    waiting.exit()
    job = runner.wait()

    assert not survived
    assert (job.conclusion, job.step(2)["outputs"]["killed"]) == ("succeeded", "1")


def test_a_cancelled_docker_run_is_stopped_and_linked_to_its_run_and_its_name_can_be_freed(node, docker, runner):
    (gpu,) = node.nvidia(1)
    trainer = StandIn(node, "python3 train.py")
    runner.begin(shell(docker_run("ci", gpu, f"-t {CHECKOUT}", trainer)), workflow="Nightly", name="long-context")
    trainer.process.use(gpu)
    culprit = runner.cancel()
    until(lambda: not any("docker run" in line for line in node.command_lines()), "the runner to end Docker's client")
    assert docker.running() == {"ci"}

    job = runner.run(hygiene(**QUICK_STOP))

    assert_passed(job, "cleaned")
    assert docker("ps --all --format '{{.Names}} {{.State}}'") == "ci exited"
    assert_linked(job.log, culprit)

    again = runner.run(hygiene(remove_containers="true"), shell(docker_run("ci", gpu, "", "true")))
    assert again.conclusion == "succeeded"


def test_a_deployed_container_and_a_persons_on_a_failed_jobs_checkout_are_spared(node, docker, runner):
    gpus = node.nvidia(3)
    api, debugger = StandIn(node, "python3 api.py"), StandIn(node, "python3 debug.py")
    deploy = shell(docker_run("api", gpus[0], f"--detach --restart always {CHECKOUT}", api))
    assert runner.run(deploy, shell("false")).conclusion == "failed"
    debug = docker_run("debug", gpus[1], f"--detach --rm --volume {runner.checkout}:/src", debugger)
    assert node.login(CI).step(debug).code == 0
    wanted = [api.process.use(gpus[0]), debugger.process.use(gpus[1])]

    job = runner.run(hygiene(min_gpus=1, remove_containers="true", **QUICK_STOP))

    assert (docker.running(), [each.alive for each in wanted]) == ({"api", "debug"}, [True, True])
    assert docker("inspect --format {{.HostConfig.RestartPolicy.Name}} api") == "always"
    assert_passed(job, "degraded")
