"""What people, services and other hosts' jobs run beside an agent, looking as much like its leftovers as they can."""

from __future__ import annotations

import uuid

from tests.sim import ALICE, CI, ROOT
from tests.stress.job_scenes import PROGRAMS, start_worker
from tests.stress.truth import FOREIGN, MONITOR, PROTECTED, Job


def _anyone(story) -> int:
    return story.dice.choice((CI, ALICE, ROOT))


def gpu_daemon(story, _) -> None:
    daemon = story.node.service(story.dice.choice(("nvidia-persistenced", "dcgm-exporter", "Xorg")))
    story.cast(story.use(daemon), PROTECTED)


def monitor(story, _) -> None:
    process = story.node.service("nvitop", uid=_anyone(story))
    story.cast(process.watch(story.dice.choice(story.gpus)), MONITOR, mortal=True)


def inference_service(story, agent) -> None:
    server = story.node.service("vllm serve", uid=_anyone(story), cwd=agent.checkout)
    story.cast(server, FOREIGN)
    story.cast(start_worker(story, server), FOREIGN, mortal=True)


def sidecar_of_the_agent(story, agent) -> None:
    """It shares the agent's login, container or supervisor, and comes from no job."""
    if agent.host:
        story.cast(story.use(agent.host.start("python3 sidecar.py")), FOREIGN)


def _run_as_a_person(story, uid: int, start) -> None:
    """`start` is given a login's shell, and how to start the work from it."""
    shell, logs_out = story.login(uid), story.choose("logged in", "logged out") == "logged out"
    story.cast(start(shell, session=logs_out), FOREIGN, mortal=True)
    if logs_out:
        shell.exit()
    else:
        story.cast(shell, FOREIGN)


def person_in_the_work_folder(story, agent) -> None:
    def start(shell, **how):
        if story.choose("plain", "retitled") == "retitled":
            return start_worker(story, shell, cwd=agent.checkout, **how)
        return story.use(shell.start(story.dice.choice(PROGRAMS), cwd=agent.checkout, **how))

    _run_as_a_person(story, story.dice.choice((agent.uid, ALICE)), start)


def person_with_ci_variables(story, agent) -> None:
    typed = {"CI": "true", "GITHUB_ACTIONS": "true", "RUNNER_NAME": agent.name}
    env = typed if story.choose("typed", "copied from a job") == "typed" else agent.job.worker.env
    _run_as_a_person(story, agent.uid, lambda shell, **how: story.use(shell.start("pytest tests", env=env, **how)))


def debug_container_on_the_checkout(story, agent) -> None:
    # Left out: one that is detached and begins during a job of that agent. It looks just like that job's own.
    attached = agent.job.running or story.choose("attached", "detached") == "attached"
    if attached:
        story.start_client(_anyone(story), f"docker run -it --gpus all -v {agent.checkout}:/src trainer bash")
    story.use(
        story.container(
            "bash", FOREIGN, mounts={"/src": agent.checkout}, terminal=attached, interactive=attached
        ).process
    )


def notebook_container(story, _) -> None:
    story.use(story.container("python3 notebook.py", FOREIGN).process)


def _run_a_job_of_elsewhere(story, job, parent, env, **how) -> None:
    """`parent` runs the work itself, or runs Docker's client, or starts it and goes."""
    story.cast(parent, FOREIGN, job)
    form = story.choose("as a child", "in the background", "in a container", "in a detached container")
    if form == "in a container":
        story.cast(parent.start("docker run --gpus all trainer torchrun fit.py", env=env), FOREIGN, job)
    if "container" in form:
        top = story.container("torchrun fit.py", FOREIGN, job, env=env)
    else:
        shell = parent.start("sh -c", env=env, **how)
        top = story.cast(shell.start("torchrun fit.py", session=form == "in the background"), FOREIGN, job)
        if form == "in the background":
            shell.exit()
        else:
            story.cast(shell, FOREIGN, job)
    if story.choose("plain", "with workers") == "plain":
        story.use(top.process)
    else:
        story.cast(start_worker(story, top.process), FOREIGN, job, container=top.container)


def rank_of_another_hosts_job(story, agent) -> None:
    # Left out: a rank that is sent none of its job's variables. It looks just like a person's command over ssh.
    env = {"CI": "true", "GITHUB_ACTIONS": "true", "GITHUB_RUN_ID": "7700000", "RUNNER_NAME": "head-1"}
    if story.choose("some variables", "the tracking id too") == "the tracking id too":
        env.update(RUNNER_TRACKING_ID=f"github_{uuid.uuid4()}", RUNNER_TEMP="/home/ci/head-1/_work/_temp")
    scope = f"user.slice/user-{agent.uid}.slice/session-{next(story.node.numbers)}.scope"
    sshd = story.node.init.start("sshd", uid=agent.uid, cgroup=scope, session=True)
    sshd.env.update(story.ssh_variables())
    _run_a_job_of_elsewhere(story, Job(), sshd, env, terminal=story.choose("ssh -t", "ssh -T") == "ssh -t")


def job_of_an_unknown_ci_system(story, _) -> None:
    agent = story.node.service("woodpecker-agent", uid=_anyone(story))
    job, env = Job(), {"CI": "woodpecker", "CI_PIPELINE_NUMBER": "12"}
    _run_a_job_of_elsewhere(story, job, agent, env)
    story.node.tick()
    story.cast(agent.start("make test", env=env), FOREIGN, job)  # its next step


BYSTANDING = (
    *(gpu_daemon, monitor, inference_service, sidecar_of_the_agent, notebook_container),
    *(person_in_the_work_folder, person_with_ci_variables, debug_container_on_the_checkout),
    *(rank_of_another_hosts_job, job_of_an_unknown_ci_system),
)
