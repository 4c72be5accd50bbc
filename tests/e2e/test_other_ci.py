"""Azure Pipelines, GitLab, Buildkite, Jenkins and Slurm: an ended job's process goes, and a running job's stays."""

import json
import time
import uuid

import pytest

from tests.sim import CI, ROOT
from tests.sim.github import TICK
from tests.sim.nvidia import HANG


class Agent:
    def __init__(self, node, command, variables):
        self.process, self.variables = node.service(command, uid=CI), variables

    def job(self, number, **more):
        """Its top shell, which lacks the job's variables itself, as GitLab's does."""
        time.sleep(TICK)
        shell = self.process.start("bash")
        shell.env.update(self.variables(number), **more)
        return shell


def gitlab(node):
    project = "https://gitlab.example/octo/trainer"
    return Agent(
        node,
        "gitlab-runner run",
        lambda n: {"CI_JOB_ID": str(n), "CI_PROJECT_URL": project, "CI_JOB_URL": f"{project}/-/jobs/{n}"},
    )


def buildkite(node):
    return Agent(
        node,
        "buildkite-agent start",
        lambda n: {
            "BUILDKITE_JOB_ID": str(uuid.uuid4()),
            "BUILDKITE_BUILD_NUMBER": str(n),
            "BUILDKITE_PIPELINE_SLUG": "trainer",
            "BUILDKITE_BUILD_URL": f"https://buildkite.example/octo/trainer/builds/{n}",
        },
    )


def jenkins(node):
    return Agent(
        node,
        "java -jar /opt/agent.jar",
        lambda n: {
            "JENKINS_NODE_COOKIE": str(uuid.uuid4()),
            "JENKINS_URL": "https://jenkins.example/",
            "NODE_NAME": "gpu",
            "EXECUTOR_NUMBER": "0",
            "JOB_NAME": "trainer",
            "BUILD_NUMBER": str(n),
            "BUILD_URL": f"https://jenkins.example/job/trainer/{n}/",
        },
    )


def left_by(job, gpu, command="python3 train.py"):
    process = job.start(command).use(gpu)
    job.exit()
    return process


def detached(job, gpu):
    starter = job.start("sh")
    process = starter.start("python3 serve.py", session=True).use(gpu)
    starter.exit()
    return process


@pytest.mark.parametrize("system", [gitlab, buildkite, jenkins])
def test_an_ended_jobs_process_is_ended_and_a_running_jobs_is_not(node, system):
    gpus, agent = node.nvidia(2), system(node)
    neighbour = agent.job(4100, EXECUTOR_NUMBER="1")
    neighbour.start("pytest")
    live = detached(neighbour, gpus[1])
    old = agent.job(4101)
    link = next(value for value in old.env.values() if "/4101" in value)
    stale = left_by(old, gpus[0])
    step = agent.job(4102).tool("run --scope all")
    assert (step.code, stale.alive, live.alive) == (1, False, True)
    assert link in step.log


@pytest.mark.parametrize("system", [gitlab, buildkite, jenkins])
def test_this_jobs_process_does_not_count_until_the_job_is_over(node, gpu, system):
    job = system(node).job(1)
    server = detached(job, gpu)
    assert (job.tool("run").code, server.alive) == (0, True)
    assert (job.tool("clean --after-job").code, server.alive) == (0, False)


def test_a_gitlab_job_whose_shell_has_no_child_just_now_is_still_running(node, gpu):
    agent = gitlab(node)
    first_stage = agent.job(1)
    server = detached(first_stage, gpu)
    job = agent.job(2)
    assert (job.tool("run --scope all").code, server.alive) == (1, True)
    first_stage.exit()
    agent.job(1)
    assert (job.tool("run --scope all").code, server.alive) == (1, True)


def test_a_job_of_gitlabs_docker_executor_descends_from_no_agent_and_is_spared(node, gpu):
    gitlab(node)
    training = node.container(env={"CI_JOB_ID": "7"}).init.start("python3 train.py").use(gpu)
    assert (node.login(ROOT).tool("run --scope all").code, training.alive) == (1, True)


def test_an_engine_that_wiped_its_variables_is_known_by_the_agents_service(node, gpu):
    agent = buildkite(node)
    engine = left_by(agent.job(1), gpu, "VLLM::EngineCore").wipe_environment()
    assert (agent.job(2).tool("run").code, engine.alive) == (0, False)


@pytest.mark.parametrize("more", [{"EXECUTOR_NUMBER": "1"}, {"BUILD_ID": "dontKillMe"}])
def test_jenkins_spares_another_executors_process_and_a_kept_one(node, gpu, more):
    agent = jenkins(node)
    process = left_by(agent.job(1, **more), gpu)
    assert (agent.job(2).tool("run").code, process.alive) == (1, True)


@pytest.mark.parametrize("more", [{"EXECUTOR_NUMBER": "-1"}, {"JENKINS_NODE_COOKIE": "dontKillMe"}, {"BUILD_URL": "x"}])
def test_what_jenkins_builds_can_share_proves_nothing(node, gpu, more):
    agent = jenkins(node)
    process = left_by(agent.job(1, **more), gpu)
    assert (agent.job(2, **more).tool("run").code, process.alive) == (1, True)


@pytest.fixture(params=["system.slice/slurmstepd.scope/job_{}", "slurm/uid_1500/job_{}"])
def slurm_job(node, request):
    def start(number, **env):
        place = request.param.format(number)
        daemon = node.init.start("slurmstepd", cgroup=f"{place}/step_0/slurm")
        return daemon.start("bash", uid=CI, cgroup=f"{place}/step_0/user", env={"SLURM_JOB_ID": number, **env})

    return start


def test_a_slurm_job_lives_while_its_step_daemon_does(node, slurm_job):
    gpus, ended = node.nvidia(2), slurm_job(11)
    stale, live = (
        left_by(ended, gpus[0], "ray::Trainer").wipe_environment(),
        detached(slurm_job(12), gpus[1]).wipe_environment(),
    )
    ended.parent.exit()
    step = node.login(ROOT).tool("run --scope all")
    assert (step.code, stale.alive, live.alive) == (1, False, True)


def test_a_slurm_job_outlives_the_ci_job_that_submitted_it(node, gpu, runner, slurm_job):
    job = runner.job()
    live = detached(slurm_job(12, **job.env), gpu)
    job.exit()
    assert (runner.job().tool("run --scope all").code, live.alive) == (1, True)


def test_a_runner_inside_an_allocation_still_has_leftovers(node, gpu, slurm_job):
    runner = node.runner(parent=slurm_job(12))
    stale = runner.leftover(gpu)
    assert (runner.job().tool("run").code, stale.alive) == (0, False)


def test_what_a_cancelled_gitlab_job_leaves_under_its_subshell(node, gpu):
    agent = gitlab(node)
    stage = agent.job(1)
    subshell = stage.start("bash", env=dict.fromkeys(stage.env))
    left = subshell.start("python3 train.py", env=stage.env).use(gpu)
    stage.exit()
    assert (agent.job(2).tool("run").code, subshell.alive, left.alive) == (0, False, False)


def test_azure_pipelines(node):
    gpus = node.nvidia(2)

    def agent(name):
        node.files.write(f"/home/ci/{name}/.agent", json.dumps({"agentName": name}))
        unit = f"system.slice/vsts.agent.octo.gpu.{name}.service"
        return name, node.init.start(f"/home/ci/{name}/bin/Agent.Listener run", uid=CI, cgroup=unit)

    def job(name, listener, number):
        node.tick()
        worker = listener.start(f"/home/ci/{name}/bin/Agent.Worker")
        worker.env.update(AGENT_NAME=name, BUILD_BUILDID=str(number), VSTS_PROCESS_LOOKUP_ID=f"vsts_{uuid.uuid4()}")
        worker.env.update(SYSTEM_COLLECTIONURI="https://dev.azure.com/octo/", SYSTEM_TEAMPROJECTID="p1")
        return worker

    mine, theirs = agent("one"), agent("two")
    live, stale = detached(job(*theirs, 40), gpus[1]).wipe_environment(), left_by(job(*mine, 41), gpus[0])
    step = job(*mine, 42).tool("run --scope all")
    assert (step.code, stale.alive, live.alive) == (1, False, True)
    assert "https://dev.azure.com/octo/p1/_build/results?buildId=41" in step.log
    assert "the job that is running on runner two" in step.log


def test_slurms_health_check_drains_for_a_hung_driver_and_says_so(node, gpu):
    node.driver.fail(HANG)
    step = node.service("slurmd").tool(
        "run --driver-timeout 1 --on-fault 'touch $OUT/drained'", env={"SLURMD_NODENAME": "n"}
    )
    assert (step.code, (step.out / "drained").exists(), "the GPU driver" in step.log) == (1, True, True)


def test_slurms_epilog_judges_the_node_though_its_masks_together_name_no_amd_gpu(node):
    node.amd(2)[1].leak()
    masks = dict.fromkeys(("ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "SLURM_JOB_GPUS"), "1")
    env = {"SLURM_SCRIPT_CONTEXT": "epilog_slurmd", "SLURM_JOB_ID": "7", **masks}
    assert node.service("slurmd").tool("run --release-timeout 0", env=env).code == 1


def test_slurms_epilog_does_not_widen_scope_all_beyond_its_jobs_gpus(node):
    persons = node.login().start("python3 thesis.py").use(node.nvidia(2)[1])
    env = {"SLURM_SCRIPT_CONTEXT": "epilog_slurmd", "SLURM_JOB_ID": "7", "CUDA_VISIBLE_DEVICES": "0"}
    assert (node.service("slurmd").tool("run --scope all", env=env).code, persons.alive) == (0, True)
